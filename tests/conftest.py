import os
import shutil
import tempfile

import jax
import pytest

# Tests spend most of their time compiling tiny programs.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    os.environ["NNR_JAX_CACHE"] = cache = tempfile.mkdtemp(prefix="nnr-jax-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache))


@pytest.fixture
def command(capsys):
    """Runs `nnr-jax` in this process, and gives its exit status, output and errors."""
    from nnr_jax.cli import main

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
