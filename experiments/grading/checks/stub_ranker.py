"""A stub ranker, which reveals what an experiment does on the fixture's folds.

It does not learn: after epoch e, its score is feature e. It records what it is trained on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.scaling import Scaling
from experiments.grading.checks.fixture_folds import (
    FEATURE_UNIT,
    FILE_FEATURE,
    FILES,
    MAX_EPOCH,
    QUERY_FEATURE,
    TRAINING_QUERY_COUNT,
    FoldFile,
)
from experiments.training.batch import Batch
from experiments.training.model import Model
from experiments.training.part import Part
from experiments.training.ranker import Ranker
from experiments.training.scorer import Params, Scorer
from experiments.training.step import TrainState

PATIENCE = 20  # It exceeds every epoch limit, so the limit is what ends training.


class EpochLimitError(Exception):
    """An experiment requested more stages than `ranker.epochs`."""


@dataclass
class TrainingLog:
    """What all copies of one stub were asked to do.

    Attributes:
        epoch_limit: The original `ranker.epochs`.
        training_sets: For each state of each model, the files that it has trained on.
        queries: The (file, index) of each query that some model has trained on.
        epochs: The epochs that some model has completed.
        uses_stages: Whether `ranker.stages` was called. A loop over the course's class may instead
            have its own number of epochs.
    """

    epoch_limit: int
    training_sets: set[frozenset[FoldFile]] = field(default_factory=set)
    queries: set[tuple[FoldFile, int]] = field(default_factory=set)
    epochs: set[int] = field(default_factory=set)
    uses_stages: bool = False


def _get_epoch(params: Params) -> int:
    return min(int(np.ceil(params["query_count"][0] / TRAINING_QUERY_COUNT)), MAX_EPOCH)


class _StubScorer(Scorer):
    def score_query(self, params: Params, features: np.ndarray) -> np.ndarray:
        return features[:, _get_epoch(params)].copy()

    def score(self, params: Params, part: Part) -> np.ndarray:
        return np.concatenate([self.score_query(params, features) for features in part.features()])

    def precompile(self, params: Params, part: Part) -> None:
        """Nothing is compiled."""


@dataclass(frozen=True, kw_only=True)
class StubRanker(Ranker):
    """A NumPy ranker whose parameters only count the queries and files that it trained on."""

    log: TrainingLog = field(compare=False)

    @classmethod
    def from_ranker(cls, ranker: Ranker, epoch_limit: int) -> StubRanker:
        """Return a stub that has the name and the functions of `ranker`, but never calls them."""
        return cls(
            ranker.name,
            scorer=_StubScorer("stub", ranker.scorer.init, ranker.scorer.apply),
            objective=ranker.objective,
            gradients=ranker.gradients,
            update=ranker.update,
            make_optimizer=ranker.make_optimizer,
            epochs=epoch_limit,
            patience=PATIENCE,
            log=TrainingLog(epoch_limit),
        )

    def fit_scaling(
        self, dataset: QueryDataset, indices: np.ndarray, feature_count: int
    ) -> Scaling:
        return Scaling.fit("none", dataset, indices, feature_count)

    def init_state(self, rng: np.random.RandomState, input_count: int) -> TrainState:
        params = {"query_count": np.zeros(1), "file_counts": np.zeros(len(FILES))}
        return TrainState(params, (), np.uint32(0), np.uint32(0), {})  # type: ignore[arg-type]

    def stages(self, train: Part, vali: Part) -> Iterator[Model]:
        self.log.uses_stages = True
        for epoch, model in enumerate(super().stages(train, vali), 1):
            if epoch > self.log.epoch_limit + 1:  # A loop may request one stage that it discards.
                raise EpochLimitError
            yield model

    def fit(
        self, state: TrainState, train: Part, rng: np.random.RandomState
    ) -> Iterator[tuple[TrainState, dict[str, float]]]:
        features = np.concatenate(list(train.features()))
        while True:
            state = self._record_training(state, features, TRAINING_QUERY_COUNT)
            yield state, {"loss": 0.0}

    def train_on_queries(
        self, state: TrainState, queries: Sequence[Batch], weights: np.ndarray | None = None
    ) -> tuple[TrainState, float]:
        features = np.concatenate([query.features for query in queries])
        return self._record_training(state, features, len(queries)), 0.0

    def _record_training(
        self, state: TrainState, features: np.ndarray, query_count: int
    ) -> TrainState:
        ids = np.unique((features[:, [FILE_FEATURE, QUERY_FEATURE]] / FEATURE_UNIT).round(), axis=0)
        ids = ids[np.isin(ids[:, 0], np.arange(1, len(FILES) + 1))].astype(int)  # Without padding.
        params = {
            "query_count": state.params["query_count"] + query_count,
            "file_counts": state.params["file_counts"] + np.isin(range(len(FILES)), ids[:, 0] - 1),
        }
        self.log.queries.update((FILES[number - 1], index) for number, index in ids.tolist())
        files = frozenset(FILES[index] for index in np.flatnonzero(params["file_counts"]))
        self.log.training_sets.add(files)
        self.log.epochs.add(_get_epoch(params))
        return state._replace(params=params)
