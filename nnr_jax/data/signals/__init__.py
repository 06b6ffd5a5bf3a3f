"""Signals: numbers about a candidate at an impression's time, counted from the log before then."""
