"""The options of training. They import no JAX, so that `--help` is immediate."""
