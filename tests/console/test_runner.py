"""Exceptions become one-line messages and exit statuses."""

import errno
import os
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import hw3
from experiments.console.runner import run_command
from experiments.errors import InputError

HUGE_SIZE = 2**50  # A process cannot address this many bytes, so the allocation fails immediately.


def raise_os_error():
    raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM), "data.npy")


def raise_input_error_from_allocation():
    try:
        np.empty(HUGE_SIZE, np.uint8)
    except Exception:
        raise InputError("corrupt file") from None


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(HUGE_SIZE, np.uint8),
        lambda: jnp.zeros(HUGE_SIZE, jnp.uint8).block_until_ready(),
        raise_os_error,
        raise_input_error_from_allocation,
    ],
    ids=["numpy", "xla", "os", "wrapped"],
)
def test_out_of_memory_names_options_to_lower(run_cli, folds, allocate):
    workbench = replace(hw3.WORKBENCH, run_fold=lambda learner, fold: allocate())
    error = run_cli("--data", folds, "--fold", 1, status=2, program=workbench).err
    assert error.startswith("error: out of memory")
    assert "lower one of --hidden, --batch-queries" in error and "corrupt" not in error


def test_out_of_memory_without_size_options_names_the_input(capsys):
    with pytest.raises(SystemExit, match="2"):
        run_command(lambda: bytearray(HUGE_SIZE), option_names=["json"])
    expected = "error: out of memory; lower the number of rows or features in the input\n"
    assert capsys.readouterr().err == expected


def test_other_exceptions_propagate():
    with pytest.raises(ZeroDivisionError):
        run_command(lambda: 1 / 0)
