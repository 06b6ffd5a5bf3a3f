"""Neural news recommendation in JAX and Flax."""
