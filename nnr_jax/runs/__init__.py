"""From a config to a trained run, and what can be done with one."""
