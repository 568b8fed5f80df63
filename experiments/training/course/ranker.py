"""The methods of the course's class. `hw3.LambdaRankHW` inherits them, and may override any."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from experiments.console.log import log_warning
from experiments.data.dataset import QueryDataset
from experiments.data.fitting import ScalingParameters
from experiments.data.scaling import Scaling
from experiments.data.validation import as_labels, as_vector
from experiments.errors import InputError
from experiments.metrics.ranking import ndcg
from experiments.settings.training import LearnerSettings
from experiments.storage.atomic import FilePath
from experiments.training.batch import Batch
from experiments.training.batching import QuerySource
from experiments.training.course.padding import strip_padding
from experiments.training.course.weights import QueryWeighting
from experiments.training.early_stopping import raise_if_diverged
from experiments.training.model import Model
from experiments.training.part import Part, validate_training_data
from experiments.training.ranker import Ranker
from experiments.training.registry import LearnerRegistry, select_learner
from query import Queries, Query

LAMBDA_HOOKS = ("lambda_function", "compute_lambdas_theano", "score")
THEANO_METHOD_REPLACEMENTS = {
    "build_model": "`init_network` and `network` in hw3.py",
    "create_functions": "`gradients` and `update` in hw3.py",
}


class ScaledQuery(Query):
    """A query whose features are already scaled."""


def create_scaled_queries(part: Part) -> Queries:
    """Return copies of a part's queries with scaled features."""
    dataset = part.materialize().dataset
    queries = [ScaledQuery.from_dataset(dataset, index) for index in range(len(dataset))]
    for query, labels in zip(queries, part.split_by_query(part.labels), strict=True):
        query.set_labels(labels)
    return Queries.of(queries)


class CourseRanker(QueryWeighting):
    """One network and its optimizer, trained query by query.

    If a method is overridden, in a subclass or by assignment, training calls it from a Python loop.
    Otherwise each epoch runs as compiled code.

    Args:
        feature_count: The number of features.
        algorithm: "pointwise", "ranknet", "lambdarank", or another network ranker's name.
        seed: With None, the weights and the shuffling use NumPy's global generator, as in Lasagne.
        scale: How features are scaled; see docs/formats.md.
    """

    rankers: ClassVar[LearnerRegistry]
    _configured_ranker: Ranker | None = None  # The command line's ranker, with its settings.
    _receives_scaled_rows = False  # `train` is calling `train_once`.
    # An incomplete batch, with each query's weight; see `_accumulate_batches`.
    _pending_queries: list[tuple[Batch, float]] | None = None

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        for name, replacement in THEANO_METHOD_REPLACEMENTS.items():
            if hasattr(cls, name):
                raise InputError(
                    f"{cls.__name__}.{name} builds a Theano graph, and would never run. Delete it: "
                    f"{replacement} replace it (see docs/porting.md)"
                )
        return super().__new__(cls)

    def __init__(
        self,
        feature_count: int,
        algorithm: str = "lambdarank",
        *,
        seed: int | None = None,
        scale: str = "auto",
    ) -> None:
        self.feature_count, self.algorithm = feature_count, algorithm
        learner = select_learner(self.rankers, str(algorithm))
        if not isinstance(learner, Ranker) or type(learner).learn is not Ranker.learn:
            raise InputError(f"{learner.name} trains through hw3.train or hw3.cross_validate")
        self._ranker_name, self._scale = learner.name, LearnerSettings(scale=scale).scale
        self._seeded_rng = None if seed is None else np.random.RandomState(seed)
        self._initial_rng = copy.deepcopy(self._rng)
        self._train_state = learner.init_state(self._rng, feature_count)
        self._fitted_scaling: Scaling | None = None  # The first update determines it.
        self.iter_funcs: dict[str, Callable] = {
            "train": self._train_on_rows,
            "out": self._score_rows,
        }

    def __getattr__(self, name: str) -> NoReturn:
        set_by_init = ("iter_funcs", "_ranker", "_scaling", "_train_state", "_fitted_scaling")
        hint = ""
        if name in (*THEANO_METHOD_REPLACEMENTS, *set_by_init):
            hint = (
                ": build_model and create_functions are gone; in __init__, call "
                "super().__init__(feature_count, algorithm) instead"
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")

    def lambda_function(self, labels: ArrayLike, scores: ArrayLike) -> np.ndarray:
        """Return the (n,) lambdas for (n,) `labels` and `scores`; for pointwise, dloss/dscores."""
        return self._ranker.compute_score_gradient(scores, labels)

    def compute_lambdas_theano(self, query: Query, labels: ArrayLike) -> np.ndarray:
        """Return the (n,) lambdas of the network's current scores for `query`."""

        def compute_lambdas(scores: np.ndarray) -> np.ndarray:
            lambdas = self.lambda_function(labels, scores)
            return as_vector(lambdas, "lambdas", scores).astype(np.float32)

        average = self._ranker.stochastic_scores.average_in_python
        return average(compute_lambdas, self.score(query).flatten(), self._train_state)

    def train_once(self, X_train: ArrayLike, query: Query, labels: ArrayLike) -> float:
        """Take one update on one query.

        Args:
            X_train: Its (n, d) features. Trailing rows of zeros are ignored.
            query: The query.
            labels: Its (n,) labels.

        Returns:
            The loss before the update.
        """
        self._fitted_scaling = scaling = self._scaling
        length = len(query) if isinstance(query, Query) else np.size(labels)
        label_vector = strip_padding(as_labels(labels), length)
        x = strip_padding(Query("", X_train).get_feature_vectors(), len(label_vector))
        if len(x) != len(label_vector):
            raise InputError(f"features have shape {x.shape}, but labels {label_vector.shape}")
        if not (self._receives_scaled_rows or isinstance(query, ScaledQuery)):
            # Unlike `x`, `query` has the feature names and the float64 values.
            is_unchanged = isinstance(query, Query) and _are_arrays_equal(
                x, query.get_feature_vectors()
            )
            x = scaling.apply(query if is_unchanged else Query("", np.asarray(X_train)[: len(x)]))
        if self._overrides_lambdas():
            return self.iter_funcs["train"](x, self.compute_lambdas_theano(query, label_vector))
        batch = Batch.from_query(label_vector, x)
        return self._train_on_query(self._ranker.attach_lambdas(self._train_state, batch))

    def train(self, train_queries: Iterable[Query]) -> Iterator[dict[str, float]]:
        """Step 3.2: train indefinitely, and yield {"number", "train_loss"} after each epoch."""
        queries = Queries.of(train_queries)
        part, network_inputs = self._create_training_part(queries), None
        for number in count(1):
            if self._is_overridden("train_once") or self._overrides_lambdas():
                network_inputs = network_inputs or _scale_if_needed(queries, part)
                loss = self._run_python_epoch(network_inputs, part)
            else:
                self._train_state, metrics = next(
                    self._ranker.fit(self._train_state, part, self._rng)
                )
                loss = float(np.mean(list(metrics.values())))
            raise_if_diverged(f"epoch {number}", loss, *self._train_state.params.values())
            yield {"number": number, "train_loss": loss}

    def train_with_queries(self, train_queries: Iterable[Query], num_epochs: int) -> None:
        """Train for `num_epochs` epochs, and print the loss every ten."""
        queries = Queries.of([])
        if self._is_overridden("train"):
            queries = Queries.of(train_queries)
            train_queries = _scale_if_needed(queries, self._create_training_part(queries))
        with self._apply_weights(queries):
            for epoch in islice(self.train(train_queries), num_epochs):
                if (number := epoch["number"]) % 10 == 0:
                    print(f"Epoch {number} of {num_epochs}: loss {epoch['train_loss']:.6g}")

    def score(self, query: Query) -> np.ndarray:
        """Return the (n, 1) float32 scores of a query's documents."""
        is_scaled = isinstance(query, ScaledQuery)
        x = query.get_feature_vectors() if is_scaled else self._scaling.apply(query)
        return self.iter_funcs["out"](x)

    def ndcg(self, queries: Iterable[Query], k: int = 10) -> np.ndarray:
        """Return the (queries,) NDCG@k of the current network."""
        return np.array([ndcg(self.score(q), q.get_labels(), k) for q in Queries.of(queries)])

    def save(self, path: FilePath, *, force: bool = False) -> None:
        """Write a model file for `hw3.load_model` and `python hw3.py predict`."""
        ranker = self._ranker
        params = ranker.get_params(self._train_state)
        Model(ranker.name, ranker.scorer, params, self._scaling, {}).save(path, force=force)

    def _score_rows(self, X: ArrayLike) -> np.ndarray:
        """iter_funcs["out"]: return the (n, 1) scores of rows, without scaling them."""
        params = self._ranker.get_params(self._train_state)
        return self._ranker.scorer.score_query(params, self._validate_rows(X))[:, None].copy()

    def _train_on_rows(self, X: ArrayLike, labels_or_lambdas: ArrayLike) -> float:
        """iter_funcs["train"]: take one update on rows, without scaling them."""
        if self._fitted_scaling is None:  # The network must then also score unscaled rows.
            self._fitted_scaling = Scaling(self.feature_count)
        name = "labels or lambdas"
        targets = as_vector(labels_or_lambdas, name)
        x = strip_padding(self._validate_rows(X), len(targets))
        targets = as_vector(strip_padding(targets, len(x)), name, x).astype(np.float32)
        if self._ranker.objective is self.rankers["pointwise"].objective:  # type: ignore[attr-defined]
            return self._train_on_query(Batch.from_query(targets, x))
        return self._train_on_query(Batch.from_query(np.zeros_like(targets), x, lambdas=targets))

    def _train_on_query(self, query: Batch) -> float:
        """Return the query's loss, and update now, or when its batch is complete."""
        pending, weight = self._pending_queries, self._get_update_weight()
        if pending and pending[0][0].extras.keys() != query.extras.keys():
            self._apply_pending_update()  # One step follows either labels or given lambdas.
        state, loss = self._ranker.train_on_queries(self._train_state, [query], np.array([weight]))
        if pending is None:
            self._train_state = state
        else:
            pending.append((query, weight))
            if len(pending) == self._ranker.batch_queries:
                self._apply_pending_update()
        return loss

    def _apply_pending_update(self) -> None:
        if pending := self._pending_queries:
            queries, weights = zip(*pending, strict=True)
            self._train_state, _ = self._ranker.train_on_queries(
                self._train_state, queries, np.array(weights)
            )
            pending.clear()

    @contextmanager
    def _accumulate_batches(self) -> Iterator[None]:
        """Within one epoch, combine every `batch_queries` updates into one."""
        if self._ranker.batch_queries == 1 or self._pending_queries is not None:
            yield
            return
        self._pending_queries = []
        try:
            yield
            self._apply_pending_update()
        finally:
            self._pending_queries = None

    def _validate_rows(self, X: ArrayLike) -> np.ndarray:
        return Scaling(self._scaling.output_count).apply(Query("", X))

    def _create_training_part(self, queries: Queries) -> Part:
        """The first training set determines the scaling."""
        dataset = QueryDataset.from_queries(queries)
        validate_training_data(dataset, np.arange(len(dataset)))
        if isinstance(queries[0], ScaledQuery):
            return Part.of(dataset, Scaling(self._scaling.output_count))
        if self._fitted_scaling is None:
            # An overridden `score` passes raw rows to iter_funcs, so training must use them too.
            needs_raw_rows = self._is_overridden("score") and self._scale == "auto"
            scale = "none" if needs_raw_rows else self._scale
            scaling = Scaling.fit(scale, dataset, feature_count=self.feature_count)
            for warning in scaling.describe():
                log_warning(warning)
            if scaling.output_count != self.feature_count:
                self._train_state = self._ranker.init_state(self._initial_rng, scaling.output_count)
            self._fitted_scaling = scaling
        return Part.of(dataset, self._fitted_scaling)

    def _run_python_epoch(self, queries: Queries, part: Part) -> float:
        """Call `train_once` on `queries`, in the batches that the compiled epoch has for `part`."""
        batches = QuerySource(part, self._ranker.batch_queries).draw_batches(self._rng)
        losses: list[Any] = []
        self._receives_scaled_rows = True
        try:
            with self._accumulate_batches(), self._apply_weights(queries):
                for indices in batches:
                    for query in (queries[index] for index in indices):
                        x, labels = query.get_feature_vectors(), query.get_labels()
                        losses.append(self.train_once(x, query, labels))
                    self._apply_pending_update()
        finally:
            self._receives_scaled_rows = False
        return float(np.mean([np.mean(0 if loss is None else loss) for loss in losses]))

    @property
    def _ranker(self) -> Ranker:
        # It is looked up by name, so that a pickle contains no functions.
        return self._configured_ranker or self.rankers[self._ranker_name]  # type: ignore[return-value]

    @property
    def _rng(self) -> np.random.RandomState:
        return self._seeded_rng or np.random.RandomState(np.random.get_bit_generator())

    @property
    def _scaling(self) -> Scaling:
        """The fitted scaling or, before any training set is seen, one that needs no fitting."""
        if self._fitted_scaling is not None:
            return self._fitted_scaling
        method = "bounded" if self._scale in ("auto", "standard") else self._scale
        return Scaling.from_parameters(self.feature_count, ScalingParameters(method))

    def _overrides_lambdas(self) -> bool:
        """Only an algorithm that has lambdas uses a student's: pointwise stays pointwise."""
        return self._ranker.objective is None and self._is_overridden(*LAMBDA_HOOKS)

    def _is_overridden(self, *names: str) -> bool:
        return any(
            getattr(getattr(self, name), "__func__", None) is not vars(CourseRanker)[name]
            for name in names
        )


def _scale_if_needed(queries: Queries, part: Part) -> Queries:
    """Return a student's own query objects if scaling leaves them unchanged, else scaled copies."""
    is_unchanged = all(
        x.shape == query.features.shape and np.array_equal(x, query.features)
        for x, query in zip(part.features(), queries, strict=True)
    )
    return queries if is_unchanged else create_scaled_queries(part)


def _are_arrays_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)  # The first is faster.
