from nnr_jax.cli import launch

raise SystemExit(launch())
