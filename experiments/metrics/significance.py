"""Paired randomisation tests over queries, with Holm's correction. NumPy only."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

ALPHA = 0.05  # The significance level.
RESAMPLE_COUNT = 9999


@dataclass(frozen=True)
class PairedTest:
    """The comparison of two rankers.

    Attributes:
        first: The ranker with the higher mean.
        second: The other one.
        difference: The first's mean minus the second's.
        wins: The number of queries on which the first is better.
        ties: The number on which they are equal.
        losses: The number on which the second is better.
        p_uncorrected: The two-sided p-value.
        p: The same, after Holm's correction for the number of pairs.
    """

    first: str
    second: str
    difference: float
    wins: int
    ties: int
    losses: int
    p_uncorrected: float
    p: float

    @property
    def significant(self) -> bool:
        """Whether `p` is below `ALPHA`."""
        return self.p < ALPHA

    def to_dict(self) -> dict[str, object]:
        """Return the attributes and `significant`, for JSON."""
        return asdict(self) | {"significant": self.significant}


def randomisation_test(
    differences: ArrayLike, resamples: int = RESAMPLE_COUNT, seed: int = 0
) -> float:
    """Test the null hypothesis that each query's difference is equally likely to have either sign.

    Args:
        differences: (queries,): one ranker's metric minus another's.
        resamples: The number of random sign assignments. If there are no more than this in total,
            all are enumerated, and the test is exact.
        seed: For the random signs.

    Returns:
        The two-sided p-value: how often the sum is at least as extreme as the observed one.
    """
    values = np.asarray(differences, np.float64)
    values = values[values != 0]
    if len(values) < 2:
        return 1.0
    threshold = abs(values.sum()) - 1e-11 * np.abs(values).sum()  # Allows for rounding errors.
    if len(values) < 63 and 2 ** len(values) <= resamples:
        return float(np.mean(np.abs(_enumerate_signed_sums(values)) >= threshold))
    # One random byte selects the signs of eight queries, from a lookup table of their 256 sums.
    rng, sums = np.random.default_rng(seed), np.zeros(resamples)
    for table in _enumerate_signed_sums(np.pad(values, (0, -len(values) % 8)).reshape(-1, 8)):
        sums += table.take(np.frombuffer(rng.bytes(resamples), np.uint8))
    return (int(np.count_nonzero(np.abs(sums) >= threshold)) + 1) / (resamples + 1)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Multiply the smallest of m `p_values` by m, the next by m - 1, ..., keeping their order."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1).tolist()


def run_paired_tests(
    values: Mapping[str, np.ndarray], weights: np.ndarray | None = None
) -> list[PairedTest]:
    """Test every pair of rankers.

    Args:
        values: Each ranker's (queries,) metric values, by name.
        weights: (queries,), with a sum of 1. By default, they are equal.

    Returns:
        One test for each pair, ordered by descending means.
    """
    query_count = len(next(iter(values.values())))
    query_weights = np.full(query_count, 1 / query_count) if weights is None else weights
    names, tests = sorted(values, key=lambda name: -values[name] @ query_weights), []
    for first, second in combinations(names, 2):
        differences = (values[first] - values[second]).round(12)
        wins, ties, losses = (int((np.sign(differences) == sign).sum()) for sign in (1, 0, -1))
        p = randomisation_test(
            differences * query_weights, max(RESAMPLE_COUNT, 50 * len(names) ** 2)
        )
        tests.append((first, second, float(differences @ query_weights), wins, ties, losses, p))
    corrected = apply_holm_correction([test[-1] for test in tests])
    return [PairedTest(*test, p) for test, p in zip(tests, corrected, strict=True)]


def _enumerate_signed_sums(values: np.ndarray) -> np.ndarray:
    """Map (..., n) to (..., 2^n): the sum under every assignment of signs."""
    sums = np.zeros((*values.shape[:-1], 1))
    for value in np.moveaxis(values, -1, 0):
        sums = np.concatenate([sums + value[..., None], sums - value[..., None]], axis=-1)
    return sums
