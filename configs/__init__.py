"""The shipped configs: `base.py` and a few lines on top of it."""
