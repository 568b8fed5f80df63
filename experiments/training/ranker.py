"""`Ranker`: an immutable network learner, which trains on the shared step."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike

from experiments.console.options import OptionValues, get_option_values
from experiments.errors import InputError
from experiments.settings.training import NetworkSettings
from experiments.training import lists
from experiments.training.batch import Batch, get_bucket_length
from experiments.training.batching import ArrayChunk, QuerySource
from experiments.training.checkpoint import Checkpointer
from experiments.training.learner import Learner, Stage
from experiments.training.model import Model, validate_params
from experiments.training.part import Part
from experiments.training.partial_steps import count_step_threads, run_epoch_on_threads
from experiments.training.scorer import Params, Scorer
from experiments.training.sharding import Shard, fit_sharded
from experiments.training.stacking import get_stack_size, is_stacked
from experiments.training.step import (
    BatchSource,
    Epochs,
    Hyperparameters,
    LazyChunk,
    State,
    Trainer,
    TrainState,
    create_train_state,
    fit,
    run_chunk,
    run_epoch,
)
from experiments.training.stochastic_scores import StochasticScores

MAX_WEIGHTS = 100_000_000
MAX_ACTIVATIONS = 2**28  # A query's padded rows times a layer's units.

type Objective = Callable[[Array, Batch], Array]  # One query's scores -> its loss.
type Lambdas = Callable[[Array, Batch], Array]  # One query's (n,) scores -> its (n,) lambdas.


@jax.jit
def get_precomputed_lambdas(scores: Array, batch: Batch) -> Array:
    """Return the lambdas that were computed in Python, and passed in `batch.extras`."""
    return batch.extras["lambdas"]


@dataclass(frozen=True, kw_only=True)
class Ranker(Learner, NetworkSettings):
    """A scorer, its objective, and its update rule. Derive others with `dataclasses.replace`.

    Attributes:
        scorer: The network.
        objective: The loss to minimize. If it is None, training follows `lambdas`.
        lambdas: If this is not jitted, it is called from Python with unpadded NumPy arrays.
        gradients: Maps (ranker, params, batch) to one query's loss and gradient.
        update: Maps (ranker, (params, optimizer state), gradient) to the next such pair.
        make_optimizer: Maps a learning rate to an optimizer.
        get_scoring_params: Maps (params, optimizer state) to the parameters to score with, such as
            a running average. By default, the latest are used.
        metric_names: The names of the loss's entries, if it is a vector.
        stochastic_scores: The noise on the scores that `objective` or `lambdas` receives in
            training. By default there is none.
        hyperparameter_names: The settings that compiled code receives as data, if they are not 0.
    """

    scorer: Scorer
    objective: Objective | None = None
    lambdas: Lambdas = get_precomputed_lambdas
    gradients: Callable[[Ranker, Params, Batch], tuple[Array, Params]]
    update: Callable[[Ranker, State, Params], State]
    make_optimizer: Callable[[float], optax.GradientTransformation]
    get_scoring_params: Callable[[State], Params] | None = None
    metric_names: tuple[str, ...] = ("loss",)
    stochastic_scores: StochasticScores = field(default_factory=StochasticScores)

    hyperparameter_names: ClassVar[tuple[str, ...]] = ("learning_rate", "l1", "l2")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective is None and self.lambdas is get_precomputed_lambdas and self.name:
            raise InputError(f"the ranker {self.name} needs an objective or lambdas")

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached trainers, which refer back to this ranker and cannot be unpickled."""
        return {name: v for name, v in vars(self).items() if not isinstance(v, RankerTrainer)}

    @property
    def unused_options(self) -> tuple[str, ...]:
        return () if self.hidden else ("hidden",)  # A linear scorer stays linear.

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """The optimizer, after the gradient of l1 sum(|w|) + l2 sum(w^2) over the matrices."""
        optimizer = self.make_optimizer(self.learning_rate)
        if not any(isinstance(penalty, Array) or penalty for penalty in (self.l1, self.l2)):
            return optimizer

        def add_penalty(grad: Array, w: Array | None) -> Array:
            assert w is not None
            return grad + self.l1 * jnp.sign(w) + 2 * self.l2 * w if w.ndim > 1 else grad

        return optax.chain(optax.stateless_with_tree_map(add_penalty), optimizer)

    @property
    def has_python_lambdas(self) -> bool:
        """Whether training calls `lambdas` from Python."""
        return self.objective is None and not lists.is_jitted(self.lambdas)

    @cached_property
    def trainer(self) -> RankerTrainer:
        """The `Trainer` that passes this ranker's functions to the shared step."""
        return self.lambda_trainer if self.has_python_lambdas else RankerTrainer(self)

    @cached_property
    def lambda_trainer(self) -> RankerTrainer:
        """The trainer that follows the lambdas in `batch.extras`, instead of this ranker's own."""
        ranker = replace(self, name="", objective=None, lambdas=get_precomputed_lambdas)
        return RankerTrainer(replace(ranker, stochastic_scores=StochasticScores()))

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        self.scorer.validate_length(max_length)
        weight_count = sum(a * b for a, b in pairwise([input_count, *self.hidden, 1]))
        if not 0 < weight_count <= MAX_WEIGHTS or input_count < 1:
            raise InputError(
                f"{input_count:,} features and hidden sizes {self.hidden} need {weight_count:,} "
                f"weights; expected 1 to {MAX_WEIGHTS:,}"
            )
        if get_bucket_length(max_length) * max(input_count, sum(self.hidden)) > MAX_ACTIVATIONS:
            raise InputError(
                f"a query of {max_length:,} documents is too long for {input_count:,} features and "
                f"hidden sizes {self.hidden}: the limit of documents x units is {MAX_ACTIVATIONS:,}"
            )

    def init_params(self, rng: np.random.RandomState, input_count: int) -> Params:
        """Return the initial parameters for `input_count` features."""
        return self.scorer.init(rng, [input_count, *self.hidden])

    def get_inherited_options(self, model: Model) -> OptionValues:
        self.validate_initial_scorer(model)
        return {"hidden": model.settings.get("hidden")} | get_option_values(model.scorer)

    def init_state(self, rng: np.random.RandomState, input_count: int) -> TrainState:
        """Return the initial state for `input_count` features, with weights drawn from `rng`."""
        self.validate_data_shape(input_count, 1)
        initial = self.init_params(rng, input_count)
        validate_params(initial, self.scorer.name)
        params = {name: np.asarray(weights, np.float32) for name, weights in initial.items()}
        if self.initial_model:
            params = self.initial_model.get_params_like(params)
        # The seed derives from the weights, so that `rng` makes the same draws as in Lasagne.
        seed = zlib.crc32(b"".join(weights.ravel()[:64].tobytes() for weights in params.values()))
        return create_train_state(self.trainer, params, seed, self.trainer.hyperparameters)

    def get_params(self, state: TrainState) -> Params:
        """Return the parameters to score with."""
        return self.get_scoring_params(state[:2]) if self.get_scoring_params else state.params

    def create_batch_source(self, train: Part) -> BatchSource:
        """Return the source of this ranker's training batches."""
        source = QuerySource(train, self.batch_queries)
        return _PythonLambdaSource(self, source) if self.has_python_lambdas else source

    def fit(self, state: TrainState, train: Part, rng: np.random.RandomState) -> Epochs:
        """Train from `state` indefinitely. Yield the state and the mean metrics of each epoch."""
        self.scorer.validate_length(train.lengths.max())
        source = self.create_batch_source(train)
        if train.processes:
            return fit_sharded(self.trainer, state, source, rng, train.processes)
        is_sequential = isinstance(source, QuerySource) and source.is_sequential
        if is_sequential and count_step_threads(min(self.batch_queries, len(train))) > 1:
            return fit(self.trainer, state, source, rng, run_epoch_on_threads)
        return fit(self.trainer, state, source, rng)

    def train_on_queries(
        self, state: TrainState, queries: Sequence[Batch], weights: np.ndarray | None = None
    ) -> tuple[TrainState, float]:
        """Take one update on unpadded NumPy queries, following `extras["lambdas"]` if they have it.

        Returns:
            The new state, and the mean of the queries' losses times `weights`, before the update.
        """
        self.scorer.validate_length(max(len(query.mask) for query in queries))
        trainer = self.lambda_trainer if "lambdas" in queries[0].extras else self.trainer
        state, metrics = run_epoch(trainer, state, [ArrayChunk.from_queries(queries, weights)])
        return state, float(metrics[0, 0])

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        initial_state = self.init_state(rng, train.scaling.output_count)
        score_vali: Callable[[Params], np.ndarray | None] = lambda params: None  # noqa: E731
        if len(vali) and train.processes:
            score_vali = partial(Shard(vali, train.processes).score, self.scorer)
        elif len(vali) and is_stacked():
            score_vali = partial(self.scorer.score_stacked, part=vali)
        elif len(vali):  # Compile scoring while this thread compiles the training step.
            pool = ThreadPoolExecutor(1)
            pool.submit(self.scorer.precompile, self.get_params(initial_state), vali)
            pool.shutdown(wait=False)
        checkpointer = Checkpointer(
            f"{self.name}, fold {train.fold}" if train.fold else self.name,
            train.checkpoints,
            partial(self.fit, train=train, rng=rng),
            rng,
            self.get_params,
        )
        if train.processes:
            checkpointer.broadcast = train.processes.broadcast
        for params, metrics, _ in checkpointer.iter_epochs(initial_state):
            yield Stage(params, metrics, score_vali(params))

    @property
    def is_data_parallel(self) -> bool:
        return not self.has_python_lambdas

    def get_max_stack_size(self, input_count: int) -> int:
        return 0 if self.has_python_lambdas else get_stack_size(input_count + sum(self.hidden))

    def attach_lambdas(self, state: TrainState, query: Batch) -> Batch:
        """If `lambdas` is a Python function, add its result to an unpadded query's extras."""
        if not self.has_python_lambdas:
            return query
        scores = self.scorer.score_query(state.params, np.asarray(query.features))
        compute_lambdas = partial(lists.call_python_lambdas, self.lambdas, batch=query)
        lambdas: Any = self.stochastic_scores.average_in_python(compute_lambdas, scores, state)
        return query._replace(extras={**query.extras, "lambdas": lambdas})

    def compute_score_gradient(self, scores: ArrayLike, labels: ArrayLike) -> np.ndarray:
        """Return one query's (n,) lambdas, or its objective's dloss/dscores."""
        function = _differentiate(self.objective) if self.objective else self.lambdas
        return lists.on_one_query(function, scores, labels)

    def compute_fingerprint(self) -> str:
        """Digest the traced step, which covers functions that were defined outside hw3.py too."""
        rng = np.random.RandomState(0)
        state = replace(self, initial_model=None).init_state(rng, 2)
        labels, features = rng.randint(0, 5, 60).astype(np.float32), rng.rand(60, 2)
        query = self.attach_lambdas(state, Batch.from_query(labels, features.astype(np.float32)))
        program = run_chunk.lower(
            (self.trainer, 0), state, ArrayChunk.from_queries([query])
        ).as_text()
        arrays = [np.asarray(array).tobytes() for array in jax.tree.leaves((state.params, query))]
        return hashlib.sha256(b"".join([program.encode(), *arrays])).hexdigest()[:16]


class RankerTrainer(Trainer):
    """Calls a ranker's `gradients` and `update`.

    Two trainers are equal, and share compiled code, if their rankers differ only in the values of
    their hyperparameters and in settings that the step does not use.
    """

    def __init__(self, ranker: Ranker) -> None:
        self.ranker, self.metric_names = ranker, ranker.metric_names
        self.skips_queries_without_pairs = ranker.objective is None or lists.is_pairwise(
            ranker.objective
        )
        names = [name for name in ranker.hyperparameter_names if getattr(ranker, name)]
        if not _accepts_traced_learning_rate(ranker.make_optimizer):
            names.remove("learning_rate")
        self.hyperparameters: dict[str, Any] = {
            **{name: np.float32(getattr(ranker, name)) for name in names},
            **{name: np.uint32(getattr(ranker, name)) for name in ("epochs", "patience", "seed")},
        }
        ignored = {*self.hyperparameters, "scale", "smoothing", "batch_queries"}
        static = [f.name for f in fields(ranker) if f.compare and f.name not in ignored]
        self._key = (type(ranker), *((name, getattr(ranker, name)) for name in static))
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RankerTrainer) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Self], tuple[Ranker]]:
        return type(self), (self.ranker,)  # A hash is valid in only one process.

    def build_optimizer(self, hyperparameters: Hyperparameters) -> optax.GradientTransformation:
        return self._bind(hyperparameters).optimizer

    def compute_gradients(self, state: TrainState, batch: Batch) -> tuple[Array, Params]:
        return self.ranker.gradients(self._bind(state.hyperparameters), state.params, batch)

    def apply_gradients(self, state: TrainState, grads: Params) -> State:
        return self.ranker.update(self._bind(state.hyperparameters), state[:2], grads)

    def _bind(self, hyperparameters: Hyperparameters) -> Any:
        return _BoundRanker(self.ranker, hyperparameters)


class _BoundRanker:
    """A read-only view of a ranker in training.

    Its hyperparameters are the traced ones of a `TrainState`, and its objective and lambdas add the
    noise of `stochastic_scores`, so that the `gradients` of hw3.py does not have to.
    """

    def __init__(self, ranker: Ranker, hyperparameters: Hyperparameters) -> None:
        self._ranker, self._hyperparameters = ranker, hyperparameters
        if ranker.stochastic_scores.score_noise:
            average = ranker.stochastic_scores.average
            self.objective = ranker.objective and partial(average, ranker.objective)
            self.lambdas = partial(average, ranker.lambdas)

    def __getattr__(self, name: str) -> Any:
        if name in self._hyperparameters:
            return self._hyperparameters[name]
        if isinstance(attribute := getattr(type(self._ranker), name, None), property):
            return attribute.__get__(self)  # So that `optimizer` reads the traced values.
        return getattr(self._ranker, name)


@dataclass(frozen=True)
class _PythonLambdaSource:
    """The batches of `source`, with lambdas that are computed in Python before each step."""

    ranker: Ranker
    source: QuerySource

    def iter_chunks(self, rng: np.random.RandomState) -> Iterator[LazyChunk]:
        return (partial(self._create_chunk, batch) for batch in self.source.draw_batches(rng))

    def _create_chunk(self, positions: np.ndarray, state: TrainState) -> ArrayChunk:
        part = self.source.part
        queries = [self.ranker.attach_lambdas(state, part.get_batch(i)) for i in positions]
        return ArrayChunk.from_queries(queries, part.weights[positions], self.source.slot_count)


@cache
def _accepts_traced_learning_rate(make_optimizer: Callable[[float], object]) -> bool:
    """Some of optax's schedules branch on the value of the learning rate."""
    try:
        jax.eval_shape(lambda learning_rate: make_optimizer(learning_rate) and None, 1.0)
    except jax.errors.JAXTypeError:
        return False
    return True


@cache
def _differentiate(objective: Objective) -> Lambdas:
    return jax.jit(jax.grad(objective))
