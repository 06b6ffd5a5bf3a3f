"""From scores to metrics, results and submissions."""
