"""The user's own modules, objectives, metrics and optimisers."""
