"""From impressions to index arrays of fixed shapes."""
