"""From files to tables of integers. The only stage that knows a file format."""
