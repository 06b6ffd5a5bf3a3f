"""From workdirs to tables, comparisons and plots."""
