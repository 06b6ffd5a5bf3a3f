"""What benchmark.py and accelerator_check.py time."""
