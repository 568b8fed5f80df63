"""The base class of the learners that train one forest."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Self

import numpy as np

from experiments.console.options import OptionValues
from experiments.data.dataset import QueryDataset
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.rankers.trees.boosting import BoostingData, Forest, limit_leaf_rows
from experiments.rankers.trees.monotone import resolve_constraints
from experiments.rankers.trees.scorer import TreeScorer, import_lightgbm
from experiments.settings.rankers import TreeSettings
from experiments.training import Learner, Model, Part, Stage

DEFAULT_LEAF_ROWS = 20


@dataclass(frozen=True)
class TreeLearner(Learner, TreeSettings):
    """Validation selects one of several candidate forests, and then its number of trees.

    Attributes:
        candidate: The index of the only candidate to train, if an earlier run has selected it.
        zero_based: Whether `monotone` numbers unnamed features from 0.
    """

    candidate: int | None = field(default=None, kw_only=True)
    zero_based: bool = field(default=False, kw_only=True)

    scorer = TreeScorer()
    unused_options = ("scale",)

    def iter_candidates(self, data: BoostingData) -> Iterator[Forest]:
        """Yield the empty candidate forests. Without validation queries, the first is used."""
        raise NotImplementedError

    def fit_scaling(
        self, dataset: QueryDataset, indices: np.ndarray, feature_count: int
    ) -> Scaling:
        return Scaling.fit("raw", dataset, indices, feature_count)

    def with_feature_numbering(self, zero_based: bool) -> Self:
        return replace(self, zero_based=zero_based)

    def get_inherited_options(self, model: Model) -> OptionValues:
        if model.algo != self.name or model.scorer != self.scorer:
            raise InputError(f"{self.name} continues only a {self.name} model, got {model.algo}")
        return {"monotone": model.settings.get("monotone", ())}  # Old trees cannot gain any.

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        import_lightgbm()

    def compute_fingerprint(self) -> str:
        return f"{super().compute_fingerprint()} {import_lightgbm().__version__}"

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        leaf_rows = self.leaf_rows or limit_leaf_rows(DEFAULT_LEAF_ROWS, train)
        data = BoostingData(
            train,
            vali,
            rng,
            leaf_rows,
            monotone=resolve_constraints(self.monotone, train.scaling, self.zero_based),
            initial_forest=self.initial_model.params["trees"] if self.initial_model else None,
        )
        candidates = islice(enumerate(self.iter_candidates(data)), self.candidate, None)
        compares_candidates = self.candidate is None and len(vali) > 0

        def evaluate_candidate(entry: tuple[int, Forest]) -> float:
            _, forest = entry
            best = data.select_best_stage(data.iter_stages(forest), self.epochs, self.patience)
            return best.value if best.value is not None and forest.has_splits else -np.inf

        if data.has_splittable_feature():
            index, forest = (
                max(candidates, key=evaluate_candidate) if compares_candidates else next(candidates)
            )
            stages = (s._replace(choices={"candidate": index}) for s in data.iter_stages(forest))
            first_stage = next(stages)
            if forest.has_splits:
                return chain([first_stage], stages)
        raise InputError(
            f"{self.name} found no split of the {len(train.labels):,} training rows that reduces "
            f"the loss with {leaf_rows:,} rows on each side; lower leaf_rows, or add data"
        )
