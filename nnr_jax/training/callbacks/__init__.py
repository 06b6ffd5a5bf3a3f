"""What happens beside the steps: saving, logging and showing progress."""
