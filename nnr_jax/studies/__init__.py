"""A grid of runs that share their data and one folder."""
