"""Test cases for the lambdas: computed by the answer key, or recorded in a starter directory."""

import json
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from experiments.grading.checks.known_errors import KNOWN_ERRORS, NO_ERROR
from experiments.grading.paths import RECORDED_CASES_PATH, is_starter_directory

ALGORITHM_TITLES = {"ranknet": "RankNet", "lambdarank": "LambdaRank"}
MAX_SHORT_LENGTH = 32


class Case(NamedTuple):
    """One query, with its correct lambdas and those that each known error gives.

    Attributes:
        labels: (n,).
        scores: (n,).
        get_lambdas: Maps an algorithm, and an error's name or `NO_ERROR`, to (n,) lambdas. For a
            long list, only `NO_ERROR` is available.
    """

    labels: np.ndarray
    scores: np.ndarray
    get_lambdas: Callable[[str, str], np.ndarray]

    @property
    def is_binary(self) -> bool:
        """Whether all labels are 0 or 1."""
        return bool(self.labels.max() <= 1)


class CaseSet(NamedTuple):
    """The cases of one run, shortest first.

    Attributes:
        short: They identify the formula, or its known error.
        long: Three lists that detect a cutoff. The last has the length of the course's lists, and
            the second replaces it for slow code.
    """

    short: list[Case]
    long: list[Case]


@cache
def load_cases(seed: int | None = None) -> CaseSet:
    """Return the public cases if `seed` is None, and otherwise also those that `seed` draws."""
    if is_starter_directory():
        cases = [_parse_case(**record) for record in json.loads(RECORDED_CASES_PATH.read_bytes())]
    else:
        cases = _create_cases(seed)
    return CaseSet(
        [case for case in cases if len(case.labels) <= MAX_SHORT_LENGTH],
        [case for case in cases if len(case.labels) > MAX_SHORT_LENGTH],
    )


@cache
def serialize_public_cases() -> str:
    """Return the JSON that `load_cases` reads in a starter directory."""
    records = []
    for labels, scores, get_lambdas in _create_cases(seed=None):
        errors = [NO_ERROR, *(KNOWN_ERRORS if len(labels) <= MAX_SHORT_LENGTH else ())]
        lambdas = {
            algorithm: {error: get_lambdas(algorithm, error) for error in errors}
            for algorithm in ALGORITHM_TITLES
        }
        records.append({"labels": labels, "scores": scores, "lambdas": lambdas})
    return json.dumps(records, default=lambda array: array.astype(float).round(9).tolist())


def _parse_case(
    labels: list[float], scores: list[float], lambdas: dict[str, dict[str, list[float]]]
) -> Case:
    return Case(
        np.array(labels, np.float32),
        np.array(scores, np.float32),
        lambda algorithm, error: np.array(lambdas[algorithm][error]),
    )


def _create_cases(seed: int | None) -> list[Case]:
    from experiments.grading.checks import answer_key  # A starter directory does not have it.

    def create_case(labels: np.ndarray, scores: np.ndarray) -> Case:
        @cache  # On demand, because a correct submission needs none of the known errors.
        def get_lambdas(algorithm: str, error: str) -> np.ndarray:
            return answer_key.compute_lambdas(algorithm, labels, scores, error)

        return Case(labels, scores, get_lambdas)

    return [create_case(*query) for query in answer_key.iter_queries(seed)]
