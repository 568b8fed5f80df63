"""The folds on which step 5 is checked. They fix the stub ranker's NDCG after each epoch.

Feature e, counted from 0, is the stub's score after epoch e. Each query has one relevant document.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.data.folds import ROLES

FOLD_COUNT, QUERY_LENGTH, TRAINING_QUERY_COUNT = 5, 12, 3
MAX_EPOCH = 9  # Later epochs have the scores of this one.
FEATURE_UNIT = 1 / 16  # Its multiples are exact in float32 and in text.
# As in the course's data, there are 64 features. The last two identify the query and the file.
QUERY_FEATURE, FILE_FEATURE = 62, 63
_QUERY_COUNTS = {  # For each fold.
    "train": (TRAINING_QUERY_COUNT,) * FOLD_COUNT,
    "vali": (2, 4, 3, 5, 2),
    "test": (2, 3, 5, 7, 11),
}


class FoldFile(NamedTuple):
    """One file of a data set."""

    fold_index: int
    role: str


FILES = [FoldFile(fold_index, role) for fold_index in range(FOLD_COUNT) for role in ROLES]


class Fixture(NamedTuple):
    """One data set of five folds.

    Attributes:
        name: The name of its directory.
        epoch_limit: The stub's `ranker.epochs`.
        ranks: By file, the (queries, MAX_EPOCH + 1) ranks of the relevant documents by epoch.
    """

    name: str
    epoch_limit: int
    ranks: Mapping[FoldFile, np.ndarray]

    def compute_ndcg(self, file: FoldFile) -> np.ndarray:
        """Return the (queries, MAX_EPOCH + 1) NDCG@10. The ideal DCG is 1."""
        return (self.ranks[file] <= 10) / np.log2(1 + self.ranks[file])


@cache
def create_fixtures(seed: int | None) -> list[Fixture]:
    """Return four data sets with different results. A `seed` of None gives the public ones.

    The best epoch on validation is odd, even, the first, and beyond the limit, in that order.
    """
    rng = np.random.RandomState(0 if seed is None else [seed, 2])
    best_epochs_and_limits = [
        (rng.choice([3, 5]), MAX_EPOCH - 1),
        (4, MAX_EPOCH - 1),
        (1, rng.randint(5, MAX_EPOCH - 1)),
        (MAX_EPOCH, rng.randint(5, MAX_EPOCH - 1)),
    ]
    return [
        Fixture(f"data{number}", limit, _draw_ranks(rng, best_epoch, limit))
        for number, (best_epoch, limit) in enumerate(best_epochs_and_limits, 1)
    ]


def _draw_ranks(
    rng: np.random.RandomState, best_epoch: int, limit: int
) -> dict[FoldFile, np.ndarray]:
    """Each role has its best NDCG at a different epoch. Each query adds 0, 1 or 2 to the ranks."""
    epochs = np.arange(MAX_EPOCH + 1)
    curves = {"vali": 1 + np.abs(epochs - best_epoch)}
    if best_epoch + 3 <= limit:
        curves["vali"][best_epoch + 3] = (
            2  # It improves on the previous epoch, but not on the best.
        )
    other_epochs = np.setdiff1d(np.arange(2, limit), best_epoch)
    for role, peak in zip(("train", "test"), rng.permutation(other_epochs), strict=False):
        curves[role] = 1 + np.abs(epochs - peak - 0.25).argsort().argsort()  # No two are equal.
    return {
        file: curves[file.role][None]
        + rng.randint(0, 3, (_QUERY_COUNTS[file.role][file.fold_index], 1))
        for file in FILES
    }


def write_fixtures(directory: Path, seed: int | None) -> None:
    """Write each of `create_fixtures(seed)` to its subdirectory of `directory`."""
    for relative_path, text in _format_fixtures(seed).items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(text, "utf-8")


@cache
def _format_fixtures(seed: int | None) -> dict[str, str]:
    return {
        f"{fixture.name}/Fold{file.fold_index + 1}/{file.role}.txt": "".join(
            _format_query(ranks, query_index, file_index)
            for query_index, ranks in enumerate(fixture.ranks[file])
        )
        for fixture in create_fixtures(seed)
        for file_index, file in enumerate(FILES)
    }


def _format_query(ranks: np.ndarray, query_index: int, file_index: int) -> str:
    """Return LETOR lines in which row 0, the relevant one, has rank `ranks[e]` by feature e."""
    lines = []
    for row in range(QUERY_LENGTH):
        values = dict(enumerate(16 - (row + ranks - 1) % QUERY_LENGTH))
        values |= {QUERY_FEATURE: query_index, FILE_FEATURE: file_index + 1}
        features = " ".join(f"{k + 1}:{value * FEATURE_UNIT:g}" for k, value in values.items())
        lines.append(f"{int(row == 0)} qid:{100 * file_index + query_index} {features}\n")
    return "".join(lines)
