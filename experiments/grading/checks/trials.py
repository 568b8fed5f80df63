"""Calls a student's lambda function on the test cases, and compares the outputs up to a factor."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from experiments.grading.checks.cases import MAX_SHORT_LENGTH, Case
from experiments.grading.errors import Unfinished, describe_exception
from experiments.training.course.instances import LambdaFunction

type Output = np.ndarray | str  # The (n,) lambdas, or an error message.


class Trial(NamedTuple):
    """A function's output for every case.

    Attributes:
        sigma: The cases' scores were divided by it, which cancels that sigma in the function.
        cases: The short cases.
        outputs: One for each case.
    """

    sigma: float
    cases: list[Case]
    outputs: list[Output]

    def select_outputs(self, is_binary: bool = True) -> list[tuple[Case, Output]]:
        """Return the cases that have binary labels, or the others, each with its output."""
        pairs = zip(self.cases, self.outputs, strict=True)
        return [(case, output) for case, output in pairs if case.is_binary == is_binary]

    def match_error(self, algorithm: str, error: str, is_binary: bool = True) -> float | None:
        """Return the constant factor from the lambdas with `error` to the outputs, or None."""
        pairs = [
            (case.get_lambdas(algorithm, error), output)
            for case, output in self.select_outputs(is_binary)
            if not isinstance(output, str)
        ]
        # On queries of two documents, too many different formulas agree.
        return fit_factor(pairs) if sum(len(output) > 2 for _, output in pairs) > 1 else None


def run_trials(function: LambdaFunction, cases: list[Case]) -> list[Trial]:
    """Return a trial with sigma = 1, and another if `function` seems to use a different sigma."""
    trials = []
    for sigma in dict.fromkeys((1, _estimate_sigma(function))):
        outputs = [call_function(function, case.labels, case.scores / sigma) for case in cases]
        trials.append(Trial(sigma, cases, outputs))
    return trials


def call_function(function: LambdaFunction, labels: ArrayLike, scores: ArrayLike) -> Output:
    """Call `function` on float32 copies of (n,) `labels` and `scores`, and validate its result."""
    label_vector = np.array(labels, np.float32)
    try:
        with np.errstate(all="ignore"):
            result = function(label_vector.copy(), np.array(scores, np.float32))
        if result is None:
            return "it returned None; expected the lambdas"
        lambdas = np.asarray(result, np.float64)
    except Unfinished, MemoryError:
        raise
    except (Exception, SystemExit) as error:
        return describe_exception(error)
    if lambdas.shape not in (label_vector.shape, (*label_vector.shape, 1)):
        return f"it returned shape {lambdas.shape}; expected {label_vector.shape}"
    if not np.isfinite(lambdas).all():
        reason = "a division by an ideal DCG of 0"
        if label_vector.any():
            reason = (
                "an overflow, or a division by log2(1) if the ranks start at 0, as argsort's do"
            )
        return f"it returned NaN or infinity, probably from {reason}"
    return lambdas.reshape(-1)


def fit_factor(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Return the nonzero c with actual = c * expected in all (expected, actual) pairs, or None."""
    all_expected, all_actual = map(np.concatenate, zip(*pairs, strict=True))
    factor = float(all_expected @ all_actual / (all_expected @ all_expected or 1))
    if factor and all(is_close(actual / factor, expected) for expected, actual in pairs):
        return factor
    return None


def is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether two (n,) arrays agree in every entry."""
    return not find_mismatches(actual, expected).size


def find_mismatches(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the indices at which two (n,) arrays differ by more than rounding errors."""
    scale = np.abs(expected).max()
    if len(expected) > MAX_SHORT_LENGTH:  # One lambda may be a thousand times as large as the rest.
        scale = np.maximum(3 * np.abs(expected), scale / 100)
    return np.flatnonzero(np.abs(actual - expected) > 1e-3 * scale + 1e-5)


def format_table(rows: Mapping[str, np.ndarray]) -> list[str]:
    """Return a line for each named (n,) array, with aligned columns."""
    return [
        f"{name:9}" + " ".join(f"{value + 0.0:11.6g}" for value in values)  # -0.0 prints as 0.
        for name, values in rows.items()
    ]


def _estimate_sigma(function: LambdaFunction) -> float:
    """A pair's lambda is exp(sigma * margin) times as large if it is misordered by that margin."""
    for margin in (1, 0.02, 50):
        misordered = call_function(function, [1, 0], [0, margin])
        ordered = call_function(function, [1, 0], [margin, 0])
        if isinstance(misordered, str) or isinstance(ordered, str):
            continue
        if misordered[0] * ordered[0] <= 0:
            continue
        exponent = abs(float(np.log(misordered[0] / ordered[0])))
        if 0.05 < exponent < 5:  # Outside this range, rounding errors dominate.
            return 1 if abs(exponent / margin - 1) < 1e-3 else exponent / margin
    return 1
