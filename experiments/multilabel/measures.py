"""Metrics of how well scores rank each item's labels. NumPy only."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from experiments.errors import InputError

MAX_BLOCK_CELLS = 2**18  # Limits the temporary (items, m) arrays.


class ItemMetrics(NamedTuple):
    """Four (items,) arrays. P is an item's true labels, and N the others.

    Attributes:
        ranking_loss: The fraction of P x N whose true label does not score higher; 0 with no pair.
        average_precision: The mean over P of the precision at that label's rank; 1 if P is empty.
        coverage: The rank, from 1, of the true label with the lowest score; 0 if P is empty.
        one_error: 1 if any label with the highest score is false, and otherwise 0.
    """

    ranking_loss: np.ndarray
    average_precision: np.ndarray
    coverage: np.ndarray
    one_error: np.ndarray


class Trial(NamedTuple):
    """A loss, its best number of epochs (0 for ridge), and the ranking loss on held-out items."""

    loss: str
    epochs: int
    ranking_loss: float


class LabelRanking:
    """The metrics of Schapire and Singer (2000).

    As in scikit-learn, tied labels all get the worst of their ranks.

    Args:
        labels: (items, m), of 0 and 1.
        scores: (items, m), finite.

    Attributes:
        by_item: The metrics of each item.
    """

    def __init__(self, labels: ArrayLike, scores: ArrayLike) -> None:
        labels, scores = np.asarray(labels), np.asarray(scores)
        if labels.ndim != 2 or labels.shape != scores.shape or not labels.size:
            raise InputError(
                "labels and scores must have the same shape (items, labels), got "
                f"{labels.shape} and {scores.shape}"
            )
        if not np.isfinite(scores).all() or not ((labels == 0) | (labels == 1)).all():
            raise InputError("scores must be finite, and labels must be 0 or 1")
        block_size = max(1, MAX_BLOCK_CELLS // labels.shape[1])
        blocks = [
            _measure_block(labels[start : start + block_size], scores[start : start + block_size])
            for start in range(0, len(labels), block_size)
        ]
        self.by_item = ItemMetrics(*map(np.concatenate, zip(*blocks, strict=True)))

    def means(self) -> dict[str, float]:
        """Return the mean of each metric over the items, by name."""
        return {name: float(values.mean()) for name, values in self.by_item._asdict().items()}


def _measure_block(labels: np.ndarray, scores: np.ndarray) -> ItemMetrics:
    item_count, label_count = labels.shape
    order = np.argsort(scores, axis=1)[:, ::-1]
    sorted_scores = np.take_along_axis(scores, order, axis=1)
    positions = np.tile(np.arange(1, label_count + 1), (item_count, 1))
    positions[:, :-1][sorted_scores[:, :-1] == sorted_scores[:, 1:]] = label_count
    # In these three arrays, each item's labels are sorted by descending score.
    is_true = np.take_along_axis(labels, order, axis=1).astype(bool)
    ranks = np.minimum.accumulate(positions[:, ::-1], axis=1)[:, ::-1]
    hit_counts = np.take_along_axis(is_true.cumsum(axis=1), ranks - 1, axis=1)
    true_counts = hit_counts[:, -1]
    pair_counts = true_counts * (label_count - true_counts)
    precision_sums = (hit_counts / ranks).sum(axis=1, where=is_true)
    return ItemMetrics(
        ranking_loss=(ranks - hit_counts).sum(axis=1, where=is_true) / np.maximum(pair_counts, 1),
        average_precision=np.where(true_counts, precision_sums / np.maximum(true_counts, 1), 1.0),
        coverage=ranks.max(axis=1, where=is_true, initial=0),
        one_error=(hit_counts[:, 0] < ranks[:, 0]).astype(int),
    )


def describe_items_without_pairs(labels: np.ndarray) -> list[str]:
    """Return warnings that count the test items, (items, m), whose labels are all equal."""
    counts = {
        "no label, which counts as ranking loss 0, average precision 1, coverage 0 and "
        "one-error 1": np.count_nonzero(~labels.any(axis=1)),
        "every label, which counts as a perfect ranking": np.count_nonzero(labels.all(axis=1)),
    }
    return [
        f"{count:,} of {len(labels):,} test items have {description}"
        for description, count in counts.items()
        if count
    ]
