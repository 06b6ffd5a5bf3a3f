"""The calls that `nnr_jax` exports, and that the command uses too."""
