"""Federated learning to rank: clients keep their queries and clicks, and send only updates.

An algorithm defines the clients' side, `compute_updates`, and the server's, `apply_updates`.
`iter_rounds` works with the simulated clients of this module, and with the processes of `flower`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from experiments.clicks import online
from experiments.clicks.online import PAGE_LENGTH, OnlineRanker
from experiments.clicks.ranker import BASE_RANKER
from experiments.clicks.settings import FederatedSettings, FoltrEsSettings, FpdgdSettings
from experiments.clicks.users import Page, sample_clicks
from experiments.data.dataset import QueryDataset
from experiments.data.fitting import ScalingParameters
from experiments.data.scaling import Scaling
from experiments.data.schema import Schema
from experiments.errors import InputError
from experiments.training import Batch, Params, Part, Stage, State
from experiments.training.batching import QueryChunk
from experiments.training.compiling import compile_program, float32_precision
from experiments.training.device_rows import DeviceRows
from experiments.training.ranker import RankerTrainer
from experiments.training.step import TrainState, train_step

MAX_CLIENT_CELLS = 2**26  # Limits clients x weights in one process.
MAX_RR_VALUES = np.r_[0, 1 / np.arange(1, PAGE_LENGTH + 1)].astype(np.float32)

type ArraySpec = tuple[tuple[int, ...], type]  # A shape and a dtype.
type Updates = Sequence[np.ndarray]  # Each array has a leading axis of clients.
# Maps the state and the round number to the updates that arrived, and their pages' mean NDCG@10.
type RunClients = Callable[[TrainState, int], tuple[Updates, float]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Clients:
    """The clients of one process. With C of them, client c has the queries c, c + C, ... of `rows`.

    Attributes:
        rows: The queries of all these clients. With more clients than queries, several share one.
        query_count: The number of those queries.
        keys: (clients,): the source of each client's random draws.
        privacy_entropy: (2,) uint32, which `derive_privacy_key` uses. It is 0 in a simulation.
        bucket_lengths: Those of the part.
    """

    rows: DeviceRows
    query_count: int
    keys: Array
    privacy_entropy: np.ndarray
    bucket_lengths: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def from_part(cls, part: Part, numbers: Sequence[int], seed: int | None) -> Clients:
        """Partition `part`. Keys derive from `seed` and `numbers`; with None, from OS entropy."""
        part = online.add_normalized_gains(part).materialize()  # Scale once, not for each page.
        root = jax.random.wrap_key_data(jnp.asarray(np.random.SeedSequence(seed).generate_state(2)))
        keys = jax.vmap(partial(jax.random.fold_in, root))(np.array(numbers, np.uint32))
        return cls(part.device_rows, len(part), keys, np.zeros(2, np.uint32), part.bucket_lengths)

    def refresh_privacy_entropy(self) -> Clients:
        """Return these clients with new OS entropy, so that no seed determines their noise."""
        return replace(self, privacy_entropy=np.random.SeedSequence().generate_state(2))

    def derive_privacy_key(self, key: Array) -> Array:
        """Return the key for privacy noise: `key` XOR `privacy_entropy`."""
        return jax.random.wrap_key_data(jax.random.key_data(key) ^ self.privacy_entropy)

    def create_chunk(self, indices: Array) -> QueryChunk:
        """Return one step for each of the (steps,) query `indices`."""
        return QueryChunk(
            rows=self.rows,
            indices=indices[:, None],
            coefficients=jnp.ones((len(indices), 1), jnp.float32),
            start=0,
            stop=len(indices),
            bucket_lengths=self.bucket_lengths,
            branches=True,
        )


@dataclass(frozen=True, kw_only=True)
class FederatedRanker(OnlineRanker, FederatedSettings):
    """The base class of federated algorithms."""

    def compute_updates(
        self, state: TrainState, clients: Clients, indices: Array, keys: Array
    ) -> tuple[list[Array], Array]:
        """Run the clients' side of one round, in compiled code.

        Args:
            state: The server's state.
            clients: The clients.
            indices: (clients, interactions): the query of each page.
            keys: (clients,): this round's random keys.

        Returns:
            The updates, and the NDCG@10 of each page.
        """
        raise NotImplementedError

    def apply_updates(self, state: TrainState, updates: Updates) -> TrainState:
        """Return the server's state after one round."""
        raise NotImplementedError

    def describe_update(self, weight_count: int) -> list[ArraySpec]:
        """Return the shape and the type of each array that one client sends."""
        raise NotImplementedError

    def describe_privacy(self, input_count: int) -> str:
        """Return the privacy guarantee for a model with `input_count` inputs."""
        raise NotImplementedError

    def fit_scaling(
        self, dataset: QueryDataset, indices: np.ndarray, feature_count: int
    ) -> Scaling:
        return self.create_scaling(feature_count, dataset.schema)

    def create_scaling(self, feature_count: int, schema: Schema | None) -> Scaling:
        """Return a scaling that needs no statistics, since clients do not share any."""
        if self.scale == "standard":
            raise InputError("scale standard would pool the clients' features; use auto or query")
        parameters = ScalingParameters("bounded" if self.scale == "auto" else self.scale)
        if schema and (columns := schema.categorical_columns):
            levels = [(c, code) for c in columns for code in range(len(schema.categories[c] or ()))]
            parameters.arrays["columns"] = np.setdiff1d(np.arange(feature_count), columns)
            parameters.arrays["levels"] = np.array(levels)
        return Scaling.from_parameters(feature_count, parameters, schema)

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        super().validate_data_shape(input_count, max_length)
        cells = max(input_count * max(self.hidden, default=1), 4 * self.interactions * PAGE_LENGTH)
        if self.clients * cells > MAX_CLIENT_CELLS:
            raise InputError(
                f"{self.clients:,} clients with {cells:,} values each need too much memory; the "
                f"product may be at most {MAX_CLIENT_CELLS:,}"
            )

    def run_clients(
        self, clients: Clients, state: TrainState, round_number: int
    ) -> tuple[Updates, float]:
        """Run one round on local `clients`. Return their updates, and the pages' mean NDCG@10."""
        updates, ndcg = _run_clients(self.trainer, clients, state, round_number)
        return [np.asarray(array) for array in updates], float(ndcg)

    def is_valid_update(self, update: Updates, weight_count: int) -> bool:
        """Return whether one client's `update` is finite, and has the expected shapes and types."""
        is_expected = [(a.shape, a.dtype) for a in update] == self.describe_update(weight_count)
        return is_expected and all(np.isfinite(array).all() for array in update)

    def iter_rounds(
        self, run_clients: RunClients, rng: np.random.RandomState, input_count: int
    ) -> Iterator[Stage]:
        """Run the server's side, and yield a stage after each round."""
        state, impressions = self.init_state(rng, input_count), 0
        for round_number in range(1, self.rounds + 1):
            updates, ndcg = run_clients(state, round_number)
            state = self.apply_updates(state, updates)
            impressions += len(updates[0]) * self.interactions
            yield Stage(state.params, {"seen_ndcg": ndcg, "impressions": impressions})

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        run_clients = partial(
            self.run_clients, Clients.from_part(train, range(self.clients), self.seed)
        )
        stages = self.iter_rounds(run_clients, rng, train.scaling.output_count)
        for round_count in online.split_into_checkpoints(self.rounds):
            mean_ndcg = 0.0
            for stage in islice(stages, round_count):
                mean_ndcg += stage.metrics["seen_ndcg"] / round_count
            yield Stage(stage.params, {**stage.metrics, "seen_ndcg": mean_ndcg})


@compile_program
def _run_clients(
    trainer: RankerTrainer, clients: Clients, state: TrainState, round_number: int
) -> tuple[list[Array], Array]:
    ranker, client_count = trainer.ranker, len(clients.keys)
    assert isinstance(ranker, FederatedRanker)

    def sample_queries(client: Array, key: Array) -> tuple[Array, Array]:
        query_key, key = jax.random.split(jax.random.fold_in(key, round_number))
        query_count = jnp.maximum(-((client - clients.query_count) // client_count), 1)
        draws = jax.random.randint(query_key, (ranker.interactions,), 0, query_count, "int32")
        return client % clients.query_count + client_count * draws, key

    samples = jax.vmap(sample_queries)(jnp.arange(client_count, dtype=jnp.int32), clients.keys)
    with float32_precision():
        updates, ndcg = ranker.compute_updates(state, clients, *samples)
    return updates, ndcg.mean()


@jax.jit
def unflatten_params(template: Params, weights: Array) -> Params:
    """Return the flat `weights` with the names and shapes of `template`."""
    return ravel_pytree(template)[1](weights)


@dataclass(frozen=True, kw_only=True)
class FpdgdRanker(FederatedRanker, FpdgdSettings):
    """Each client takes a few PDGD steps, and the server averages. Wang et al. (2021).

    For privacy, a client clips its weights, and adds the difference of two Gamma(1 / clients)
    draws. The sum of all the clients' noise has a Laplace distribution.
    """

    def compute_updates(
        self, state: TrainState, clients: Clients, indices: Array, keys: Array
    ) -> tuple[list[Array], Array]:
        def train_client(inputs: tuple[Array, Array]) -> tuple[list[Array], Array]:
            chunk = clients.create_chunk(inputs[0])
            step_key, noise_key = jax.random.split(inputs[1])
            local_state = state._replace(seed=jax.random.bits(step_key, dtype="uint32"))
            local_state, metrics = lax.scan(
                lambda state, step: train_step(self.trainer, state, chunk, step),
                local_state,
                jnp.arange(self.interactions, dtype=jnp.int32),
            )
            weights = ravel_pytree(local_state.params)[0]
            if self.noise:
                noise_key = clients.derive_privacy_key(noise_key)
                draws = jax.random.gamma(noise_key, 1 / self.clients, (2, len(weights)), "float32")
                weights += self.noise * (draws[0] - draws[1])
            return [weights], metrics[:, self.metric_names.index("seen_ndcg")]

        return lax.map(train_client, (indices, keys))

    def apply_updates(self, state: TrainState, updates: Updates) -> TrainState:
        [weights] = updates
        total, missing_count = weights.sum(axis=0), self.clients - len(weights)
        if self.noise and missing_count:  # Add the noise of the clients that did not respond.
            draws = np.random.default_rng().gamma(missing_count / self.clients, 1, (2, len(total)))
            total += self.noise * (draws[0] - draws[1])
        return state._replace(params=unflatten_params(state.params, total / len(weights)))

    def describe_update(self, weight_count: int) -> list[ArraySpec]:
        return [((1, weight_count), np.float32)]

    def describe_privacy(self, input_count: int) -> str:
        if not (self.clip and self.noise):
            return "fpdgd gives no privacy guarantee without both --clip and --noise"
        params = self.scorer.init(np.random.RandomState(0), [input_count, *self.hidden])
        weight_count = sum(map(np.size, params.values()))
        epsilon = 2 * self.clip * math.sqrt(weight_count) / self.noise  # L1 <= sqrt(n) * L2
        return (
            f"each of fpdgd's averages is {epsilon:.4g}-differentially private for a client's "
            f"data, and epsilon adds up over {self.rounds:,} rounds; there is no guarantee against "
            "the server, which sees each client's weights"
        )


def _update_and_clip(ranker: FpdgdRanker, state: State, grads: Params) -> State:
    params, optimizer_state = BASE_RANKER.update(ranker, state, grads)
    if ranker.clip:
        params = optax.projections.projection_l2_ball(params, ranker.clip)
    return params, optimizer_state


@dataclass(frozen=True, kw_only=True)
class FoltrEsRanker(FederatedRanker, FoltrEsSettings):
    """Federated evolution strategies. Kharitonov (2019).

    A client draws a perturbation e from a seed, and ranks half of its pages with the weights w + e
    and half with w - e. It sends the seed and the mean MaxRR of each half, f+ and f-. The server
    estimates the gradient as mean((f+ - f-) e) / (2 spread^2).
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.interactions % 2:
            raise InputError(f"interactions must be even for foltr-es, got {self.interactions}")

    def sample_perturbations(self, seeds: Array, size: int) -> Array:
        """Return (clients, size) Gaussian perturbations for the (clients,) `seeds`."""
        sample_normal = partial(jax.random.normal, shape=(size,), dtype=jnp.float32)
        return self.spread * jax.vmap(lambda seed: sample_normal(jax.random.key(seed)))(seeds)

    def randomize_response(self, max_rr: Array, key: Array) -> Array:
        """Return `max_rr` with probability `truth`, or else another value, uniformly at random."""
        truth_draw, value_draw = jax.random.uniform(key, (2,))
        shift = jnp.where(truth_draw < self.truth, 0, 1 + jnp.int32(value_draw * PAGE_LENGTH))
        index = abs(MAX_RR_VALUES - max_rr).argmin()
        return jnp.asarray(MAX_RR_VALUES)[(index + shift) % len(MAX_RR_VALUES)]

    def compute_updates(
        self, state: TrainState, clients: Clients, indices: Array, keys: Array
    ) -> tuple[list[Array], Array]:
        weights, unflatten = ravel_pytree(state.params)
        keys = jax.vmap(lambda key: jax.random.split(key, 1 + self.interactions))(keys)
        seeds = jax.vmap(partial(jax.random.bits, dtype="uint32"))(keys[:, 0])
        perturbations = self.sample_perturbations(seeds, len(weights))
        chunk = clients.create_chunk(indices.ravel())

        def rank_query(step: Array) -> tuple[Page, Array]:
            client, interaction = jnp.divmod(step, self.interactions)
            sign = jnp.where(2 * interaction < self.interactions, 1, -1)
            params = unflatten(weights + sign * perturbations[client])

            def rank_batch(batch: Batch) -> tuple[Page, Array]:
                scores = self.scorer.apply(params, batch.features, batch.mask)
                return online.create_page(scores, batch, self.user_settings)[1:]

            return chunk.apply(step, jnp.int32(0), rank_batch, None)

        def sample_reward(page: Page, key: Array) -> Array:
            user_key, privacy_key = jax.random.split(key)
            clicks = sample_clicks(self.user_settings, page, user_key)
            privacy_key = clients.derive_privacy_key(privacy_key)
            return self.randomize_response(online.compute_max_rr(clicks), privacy_key)

        pages, ndcg = lax.map(rank_query, jnp.arange(indices.size))
        rewards = jax.vmap(sample_reward)(pages, keys[:, 1:].ravel())
        return [seeds, rewards.reshape(len(seeds), 2, -1).mean(axis=2)], ndcg

    def apply_updates(self, state: TrainState, updates: Updates) -> TrainState:
        return _apply_rewards(self.trainer, state, *updates)

    def describe_update(self, weight_count: int) -> list[ArraySpec]:
        return [((1,), np.uint32), ((1, 2), np.float32)]

    def describe_privacy(self, input_count: int) -> str:
        if self.truth == 1:
            return "foltr-es gives no privacy guarantee unless --truth is below 1"
        epsilon = math.log(PAGE_LENGTH * self.truth / (1 - self.truth))
        return (
            f"foltr-es's report of each page is {epsilon:.4g}-locally differentially private, also "
            "against the server; epsilon adds up over a client's "
            f"{self.rounds * self.interactions:,} pages"
        )


@compile_program
def _apply_rewards(
    trainer: RankerTrainer, state: TrainState, seeds: Array, rewards: Array
) -> TrainState:
    ranker, (weights, unflatten) = trainer.ranker, ravel_pytree(state.params)
    assert isinstance(ranker, FoltrEsRanker)
    with float32_precision():
        total = (rewards[:, 0] - rewards[:, 1]) @ ranker.sample_perturbations(seeds, len(weights))
    grads = unflatten(-total / (2 * len(seeds) * ranker.spread**2))
    params, optimizer_state = trainer.apply_gradients(state, grads)
    return state._replace(params=params, optimizer_state=optimizer_state)


LEARNERS: dict[str, FederatedRanker] = {
    "fpdgd": FpdgdRanker.from_base_ranker(
        "fpdgd", make_optimizer=optax.sgd, update=_update_and_clip
    ),
    "foltr-es": FoltrEsRanker.from_base_ranker(
        "foltr-es", make_optimizer=optax.adam, learning_rate=0.001, clients=500, rounds=250
    ),
}
