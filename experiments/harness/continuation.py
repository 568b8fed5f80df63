"""Continued training: the data of an initial model, and the queries that it was trained on.

A model records hashes of its training queries, so that a cross-validation that starts from it can
reject test queries that it has seen.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from experiments.console.options import OptionValues
from experiments.data.folds import FoldedDataset, Split
from experiments.errors import InputError
from experiments.harness.overlaps import OverlapFinder
from experiments.io.converted import is_converted
from experiments.io.sources import DataSource
from experiments.io.tabular.reader import is_table
from experiments.storage.atomic import is_path
from experiments.training import Learner, Model
from experiments.training.device_rows import compute_has_pairs

MAX_RECORDED_QUERIES = 4096  # Above this, the smallest hashes form a random sample.


def get_initial_model(learners: Sequence[Learner]) -> Model | None:
    """Return the model that `learners` continue from, if any."""
    models = {learner.initial_model for learner in learners} - {None}
    if len(models) > 1:
        raise InputError(f"an experiment takes one initial model, got {len(models)}")
    return next(iter(models), None)


def inherit_read_options(
    options: OptionValues, model: Model | None, data: DataSource
) -> OptionValues:
    """Return `options`, with the feature numbering of the initial `model` for LETOR files."""
    if model and model.settings.get("zero_based") and is_path(data):
        is_letor = not (is_converted(data) or is_table(data, bool(options.get("qid"))))
        return options | {"zero_based": True} if is_letor else options
    return options


def align_folds(folds: FoldedDataset, model: Model | None) -> FoldedDataset:
    """Return `folds` with the column order and the category codes of `model`, if it is given."""
    if model is None:
        return folds
    layout: OptionValues = {"schema": None, "feature_count": model.feature_count}
    splits = {
        number: {role: split._replace(**layout) for role, split in roles.items()}
        for number, roles in folds.splits.items()
    }
    return replace(folds, dataset=model.scaling.align(folds.dataset), splits=splits)


class TrainingQueries:
    """Compares the queries of one dataset with those that an initial model was trained on.

    Args:
        finder: Has the dataset and its queries' hashes.
        initial_model: None if training starts from new parameters.
    """

    def __init__(self, finder: OverlapFinder, initial_model: Model | None) -> None:
        self._finder, self._initial_model = finder, initial_model

    def record_queries(self, *splits: Split) -> np.ndarray:
        """Return `Model.training_queries` for a model that is trained on `splits`."""
        hashes = self._hashes[np.concatenate(list(map(self._select_informative, splits)))]
        if self._initial_model and self._initial_model.training_queries is not None:
            hashes = np.concatenate([hashes, self._initial_model.training_queries])
        return np.unique(hashes, axis=0)[:MAX_RECORDED_QUERIES]

    def validate_splits(self, splits: Mapping[str, Split], has_holdout: bool) -> list[str]:
        """Return warnings about one fold. `has_holdout` is whether it validates on "train".

        Raises:
            InputError: The initial model was trained on a test query.
        """
        if not self._initial_model:
            return []
        if (recorded := self._initial_model.training_queries) is None:
            warning = (
                "the initial model does not record its training queries; if they include test "
                "queries, the result is too high"
            )
            return [warning] if "test" in splits else []

        def find_matches(role: str, column: int) -> list[str]:
            indices = self._select_informative(splits[role]) if role in splits else np.zeros(0, int)
            is_recorded = np.isin(self._hashes[indices, column], recorded[:, column])
            return [self._finder.dataset.qids[index] for index in indices[is_recorded].tolist()]

        if qids := find_matches("test", 0):
            raise InputError(
                f"{splits['test'].name}: the initial model was trained on at least {len(qids):,} "
                f"of these test queries (the first has qid {qids[0]}), so the result would be too "
                "high; start from a model of other queries, or use the train command"
            )
        warnings = []
        if self._finder.dataset.qid_origin == "data" and find_matches("test", 1):
            warnings.append(
                "some test queries have the qid of a training query of the initial model, but "
                "other rows; if they are the same queries, the result is too high"
            )
        if find_matches("train" if has_holdout else "vali", 0):
            warnings.append(
                "the initial model was trained on some of the queries that select the epoch, so "
                "the validation value is too high; validate on new queries, or pass --epochs"
            )
        return warnings

    @cached_property
    def _hashes(self) -> np.ndarray:
        """(queries, 2): the uint64 hashes of each query's rows, and of its qid."""
        digests = b"".join(
            hashlib.blake2b(qid.encode(errors="replace"), digest_size=8).digest()
            for qid in self._finder.dataset.qids
        )
        return np.stack([self._finder.query_hashes, np.frombuffer(digests, "<u8")], axis=1)

    def _select_informative(self, split: Split) -> np.ndarray:
        """Return the queries with two different labels. Trivial ones may be equal by chance."""
        dataset = self._finder.dataset
        return split.indices[compute_has_pairs(dataset.labels, dataset.offsets[:-1])[split.indices]]
