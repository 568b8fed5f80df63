"""Diagnoses lambdas that match no known error exactly, from the invariants that they violate."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from experiments.grading.checks import known_errors
from experiments.grading.checks.known_errors import KNOWN_ERRORS, NO_ERROR
from experiments.grading.checks.trials import (
    Trial,
    call_function,
    fit_factor,
    is_close,
)
from experiments.training.course.instances import LambdaFunction


def diagnose_lambdas(function: LambdaFunction, algorithm: str, trial: Trial) -> str | None:
    """Return the likely error of `function`, or None if there is no evidence for any.

    Args:
        function: It returned valid lambdas for all cases with binary labels, but not the expected.
        algorithm: "ranknet" or "lambdarank".
        trial: Its outputs.
    """
    labels, scores = np.array([0, 1, 0, 0, 1]), np.array([0.6, -0.2, 0.9, 0.1, 0.4])
    queries: list[tuple[ArrayLike, ArrayLike]] = [
        (labels, scores),
        (labels, scores + 1),
        (labels, scores * 2),
        (labels[::-1], scores[::-1]),
        ([1, 0], [0, 1]),
        ([0, 1], [1, 0]),
        (labels, scores / 1e5),  # With margins this small, only the ranks affect the lambdas.
        (labels, np.roll(scores, 1) / 1e5),
    ]
    outputs = [call_function(function, *query) for query in queries]
    if any(isinstance(output, str) for output in outputs):
        return None
    original, shifted, scaled, reversed_list, pair, reversed_pair, ranked, reranked = map(
        np.asarray, outputs
    )
    magnitude = max(np.abs(original).max(), np.abs(reversed_list).max())
    if not magnitude:
        return "the lambdas are all 0"

    def equals_original(lambdas: np.ndarray) -> bool:
        return is_close(lambdas / magnitude, original / magnitude)

    if not equals_original(shifted) or equals_original(scaled):
        likely_error = known_errors.LABEL_IN_SIGMOID
        return f"the lambdas are not a function of the score differences; likely {likely_error}"
    if pair.prod() > 0:
        return known_errors.WORSE_DOCUMENT_SIGN
    order_dependence = "the lambdas change with the order of the list"
    if pair.any() != reversed_pair.any():
        return f"{known_errors.HALF_OF_PAIRS}: {order_dependence}"
    if not equals_original(reversed_list[::-1]):
        if algorithm == "lambdarank":
            if is_close(ranked / magnitude, reranked / magnitude):
                return f"{order_dependence}; likely {known_errors.LIST_INDEX_AS_RANK}"
            return f"{order_dependence}; likely {known_errors.ARGSORT_AS_RANK}"
        return f"{order_dependence}; likely {known_errors.HALF_OF_PAIRS}"
    return _diagnose_per_query_factor(algorithm, trial)


def _diagnose_per_query_factor(algorithm: str, trial: Trial) -> str | None:
    """Recognize lambdas that are correct, or have one known error, up to a factor per query."""
    pairs = [
        (partial(case.get_lambdas, algorithm), np.asarray(output))
        for case, output in trial.select_outputs()
        if np.abs(case.get_lambdas(algorithm, NO_ERROR)).max() > 1e-3
    ]
    ideal_dcgs = np.array(
        [
            fit_factor([(get_lambdas(NO_ERROR), get_lambdas("unnormalized"))])
            for get_lambdas, _ in pairs
        ]
    )
    has_several_relevant = ideal_dcgs > 1.1
    for error in (NO_ERROR, *KNOWN_ERRORS):
        factors = np.abs(
            [fit_factor([(get_lambdas(error), output)]) or 0 for get_lambdas, output in pairs]
        )
        if not factors.all():
            continue
        message = "the lambdas are off by a factor that changes from query to query"
        residuals = factors / ideal_dcgs  # They are constant if the ideal DCG is only omitted.
        if (
            has_several_relevant.any()
            and residuals[has_several_relevant].min() > 1.1 * residuals[~has_several_relevant].max()
        ):
            message += f"; likely {known_errors.TIMES_IDEAL_DCG}"
        return message if error == NO_ERROR else f"{message}; also, {KNOWN_ERRORS[error]}"
    return None
