"""Trains LightGBM forests one epoch at a time, so that they share the networks' early stopping."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from experiments.errors import InputError
from experiments.rankers.trees.model_text import concatenate_forests
from experiments.rankers.trees.scorer import (
    QueryTransform,
    build_matrix,
    import_lightgbm,
    load_booster,
)
from experiments.training import BestSoFar, Part, Stage, select_best_stage

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

type LightGbmParameters = dict[str, object]

TREES_PER_EPOCH = 5  # A single tree changes the ranking too little for early stopping.
MAX_DOCUMENTS = 10_000  # LightGBM's limit for a training query.
MAX_XENDCG_LABEL = 30
BASE_PARAMETERS: LightGbmParameters = {
    "metric": "None",
    "num_threads": 1,  # Folds already run in parallel.
    "force_col_wise": True,
    "deterministic": True,
    "verbose": -1,
}
SUBSAMPLING: LightGbmParameters = {
    "feature_fraction": 0.5,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
}


def limit_leaf_rows(leaf_rows: int, train: Part) -> int:
    """Return `leaf_rows`, or a tenth of the training rows if that is less, so that trees split."""
    return int(np.clip(len(train.labels) // 10, 1, leaf_rows))


class Forest(NamedTuple):
    """A LightGBM model in training."""

    booster: Booster
    add_tree: Callable[[], object]

    @property
    def has_splits(self) -> bool:
        """Whether any tree has more than one leaf."""
        return bool(self.booster.feature_importance().any())


class BoostingData:
    """One fold in LightGBM's representation, which all forests on that fold share.

    Args:
        train: The training queries.
        vali: The validation queries. It may be empty.
        rng: Shuffles the rows of each query, so that file order breaks no ties, and seeds LightGBM.
        leaf_rows: The minimum number of rows in a leaf.
        transform: Applied to each query's scaled features.
        monotone: Each input's direction: 1, -1 or 0. If it is empty, there is no constraint.
        initial_forest: A serialized forest that new trees are added to, if any.

    Attributes:
        dataset: The binned, shuffled training rows.
        labels: (rows,), in the order of `dataset`.
        query_indices: (rows,): the index of each row's query, ascending.
        row_weights: (rows,): the weight of each row's query.
        initial_tree_count: The number of trees in `initial_forest`.
        supports_xendcg: Whether all labels are integers up to `MAX_XENDCG_LABEL`.
    """

    def __init__(
        self,
        train: Part,
        vali: Part,
        rng: np.random.RandomState,
        leaf_rows: int,
        transform: QueryTransform | None = None,
        *,
        monotone: Sequence[int] = (),
        initial_forest: np.ndarray | None = None,
    ) -> None:
        self._train, self._vali, self._initial_forest = train, vali, initial_forest
        self._vali_matrix = build_matrix(vali, transform) if len(vali) else None
        self.query_indices = np.repeat(np.arange(len(train)), train.lengths)
        order = np.argsort(self.query_indices + rng.rand(len(self.query_indices)))
        self.labels, self.row_weights = train.labels[order], train.weights[self.query_indices]
        distinct_labels, grades = np.unique(self.labels.astype(np.float64), return_inverse=True)
        max_label = distinct_labels[-1]
        # `lambdarank` looks up a grade's gain in `label_gain`, but `rank_xendcg` uses 2^int(grade).
        self.supports_xendcg = max_label <= MAX_XENDCG_LABEL and not (distinct_labels % 1).any()
        if self.supports_xendcg:
            distinct_labels, grades = np.arange(max_label + 1), self.labels
        self._parameters = BASE_PARAMETERS | {
            "label_gain": (np.exp2(distinct_labels - max_label) - np.exp2(-max_label)).tolist(),
            "min_data_in_leaf": leaf_rows,
            "min_data_in_bin": min(3, leaf_rows),
            "min_data_per_group": leaf_rows,
            "seed": int(rng.randint(2**31)),
        }
        if any(monotone):
            self._parameters["monotone_constraints"] = list(monotone)
        matrix, initial_scores = build_matrix(train, transform)[order], None
        self.initial_tree_count, self._initial_vali_scores = 0, np.zeros(len(vali.labels))
        if initial_forest is not None:
            initial = load_booster(initial_forest)
            self.initial_tree_count = initial.num_trees()
            initial_scores = initial.predict(matrix, num_threads=1)
            if len(vali):
                self._initial_vali_scores = initial.predict(self._vali_matrix, num_threads=1)
        self.dataset: Dataset = import_lightgbm().Dataset(
            matrix,
            grades,
            init_score=initial_scores,
            weight=None if train.dataset.weights is None else self.row_weights,
            group=train.lengths,
            categorical_feature=[] if transform else train.scaling.categorical_columns,
            params=self._parameters,
        )

    def has_splittable_feature(self) -> bool:
        """Return whether some feature can divide the rows into two sufficiently large leaves."""
        dataset = self.dataset.construct()
        return any(map(dataset.feature_num_bin, range(dataset.num_feature())))

    def create_booster(self, parameters: LightGbmParameters) -> Booster:
        """Return a booster without trees, with the additional `parameters`."""
        return import_lightgbm().Booster(self._parameters | parameters, self.dataset)

    def create_ranking_forest(self, parameters: LightGbmParameters) -> Forest:
        """Return an empty forest for the objective in `parameters`.

        Unless `supports_xendcg`, the objective must not be `rank_xendcg`, and `regression` fits
        each label's index among the distinct labels.
        """
        if (max_length := self._train.lengths.max()) > MAX_DOCUMENTS:
            raise InputError(
                f"LightGBM trains on at most {MAX_DOCUMENTS:,} documents a query, "
                f"got {max_length:,}"
            )
        booster = self.create_booster(parameters)
        return Forest(booster, booster.update)

    def iter_stages(self, forest: Forest) -> Iterator[Stage]:
        """Yield a stage after every `TREES_PER_EPOCH` trees. Existing trees are reused."""
        booster, scores, start = forest.booster, self._initial_vali_scores.copy(), 0
        for target_count in count(TREES_PER_EPOCH, TREES_PER_EPOCH):
            # LightGBM discards a tree without a split, so the booster may stay below the target.
            for _ in range(min(target_count - booster.current_iteration(), TREES_PER_EPOCH)):
                forest.add_tree()
            stop = min(booster.current_iteration(), target_count)
            if self._vali_matrix is not None and stop > start:
                scores += booster.predict(self._vali_matrix, start, stop - start, num_threads=1)
            start = stop
            params = _LazyForestParams(booster, stop, self._initial_forest)
            yield Stage(params, vali_scores=scores.astype(np.float32))

    def select_best_stage(
        self, stages: Iterator[Stage], epochs: int, patience: int, smoothing: int = 0
    ) -> BestSoFar[Stage]:
        """Run early stopping over at most `epochs` of `stages`; see `BestSoFar`."""

        def compute_vali_metric(stage: Stage) -> float | None:
            self._train.on_epoch_end()
            if not len(self._vali) or stage.vali_scores is None:
                return None
            return self._vali.compute_query_metrics(stage.vali_scores).mean()

        return select_best_stage(stages, compute_vali_metric, epochs, patience, smoothing)


@dataclass(frozen=True, eq=False)
class _LazyForestParams(Mapping[str, np.ndarray]):
    """`initial_forest` and the first `tree_count` trees of `booster`, serialized when read."""

    booster: Booster
    tree_count: int
    initial_forest: np.ndarray | None

    @cached_property
    def _params(self) -> dict[str, np.ndarray]:
        text = self.booster.model_to_string(num_iteration=self.tree_count)
        forest = np.frombuffer(text.encode(), np.uint8)
        if self.initial_forest is not None:
            forest = concatenate_forests(self.initial_forest, forest)
        return {"trees": forest}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._params[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return 1
