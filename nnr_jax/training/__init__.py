"""One replica's step, and the loop that runs many replicas at once."""
