"""Checks the starter's `lambda_loss` by its derivative, which must equal the lambdas."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from experiments.grading.checks.trials import fit_factor, format_table
from experiments.grading.errors import Unfinished, describe_exception
from experiments.grading.grades import StepResult

OUTPUT = np.float32([0.5, -1.2, 2.5, 0.1, -0.4, 7.0])
LAMBDAS = np.float32([-0.75, 0.25, 3.5, 0.5, -3.5, 0.0])  # A query's lambdas sum to 0.


def check_lambda_loss(lambda_loss: Callable[[Array, Array], Array], sign: int) -> StepResult:
    """Pass if the derivative of the summed loss by the output is a multiple of the lambdas.

    Args:
        lambda_loss: Maps the (n,) output and the (n,) lambdas to the loss.
        sign: 1 if the multiple must be positive, and 0 if it may have either sign.

    Returns:
        The result.
    """
    differentiate = jax.grad(lambda output, lambdas: lambda_loss(output, lambdas).sum())
    try:
        derivative = np.asarray(jax.jit(differentiate)(OUTPUT, LAMBDAS))
    except Unfinished as error:
        return StepResult(False, f"the lambdas are implemented, but {error}")
    except jax.errors.JAXTypeError as error:
        return StepResult(False, describe_exception(error), error_name="numpy_in_loss")
    except Exception as error:
        return StepResult(False, f"`lambda_loss` fails: {describe_exception(error)}")
    factor = fit_factor([(LAMBDAS, derivative)]) if np.isfinite(derivative).all() else None
    if factor and factor * sign >= 0:
        return StepResult(True)
    problem = "increases the loss" if factor else "does not follow them"
    rows = {"output": OUTPUT, "lambdas": LAMBDAS, "actual": derivative}
    return StepResult(
        False,
        f"the lambdas are correct, but the update {problem}: the derivative of the sum of "
        "`lambda_loss` by output[i] must be lambdas[i]",
        format_table(rows),
        error_name="wrong_update",
    )
