"""Loading configs, checking them, and turning them into the objects of a run."""
