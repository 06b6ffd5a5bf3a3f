from nnr_jax.cli import main

raise SystemExit(main())
