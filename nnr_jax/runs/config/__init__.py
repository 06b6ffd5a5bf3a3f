"""Loading configs, checking them, and filling in what they leave open."""
