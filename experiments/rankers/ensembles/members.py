"""Trains the members of `recommended` in one step. Each minimizes a loss on its own scores."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments.metrics.dcg import compute_gains
from experiments.metrics.ranking import Judgments
from experiments.rankers.ensembles.mixture import HOMEWORK_PREFIX, PLAIN_PREFIX, MemberScores
from experiments.rankers.ensembles.ridge import fit_ridge
from experiments.rankers.losses.ensemble import ensemble_loss
from experiments.rankers.networks.encoding import compute_importance, encode_features
from experiments.rankers.networks.ensemble import compute_network_scores, compute_query_mean
from experiments.rankers.sampling import add_noise, apply_dropout, get_random_key
from experiments.training import Batch, Params, Part, Ranker
from experiments.training.averaging import get_averaged_params, track_running_average
from experiments.training.batching import QuerySource
from experiments.training.packing import PackedRowSource
from experiments.training.step import BatchSource, TrainState

BATCH_ROWS = 512
MIN_EPOCH_STEPS = 12  # An epoch makes several passes over a smaller training set.
MIN_SAMPLED_RELEVANT = 16  # On average, in an epoch's sample of a long query.
PLAIN_DECAY_FACTOR = 3  # Weight decay is the only regularization of the plain networks.
NDCG_CUTOFF = 10  # Of the ideal DCG that normalizes the gains.


@dataclass(frozen=True, kw_only=True)
class MemberRanker(Ranker):
    """The members for one training set, as a ranker on the shared step.

    Attributes:
        dropout: The dropout rate of the regularized networks.
        noise: The standard deviation of the noise on their standardized features.
        weight_decay: The weight decay of AdamW. The homework's network has none, and the plain
            networks have `PLAIN_DECAY_FACTOR` times as much.
        packs_rows: Whether a step takes `BATCH_ROWS` rows, instead of `batch_queries` queries.
        trainable: The initial values of the arrays that the step updates.
        constants: The other arrays: the encoding, and the ridge regression.
    """

    dropout: float
    noise: float
    weight_decay: float
    packs_rows: bool
    trainable: Params = field(compare=False)
    constants: Params = field(compare=False)

    hyperparameter_names: ClassVar = ("learning_rate", "dropout", "noise", "weight_decay")

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """AdamW, followed by a running average of the parameters."""
        return optax.chain(
            optax.scale_by_adam(),
            optax.stateless(self._add_weight_decay),
            optax.scale_by_learning_rate(self.learning_rate),
            track_running_average(),
        )

    def _add_weight_decay(self, updates: Params, params: Params) -> Params:
        def get_factor(name: str) -> int:
            if name.startswith(HOMEWORK_PREFIX):
                return 0
            return PLAIN_DECAY_FACTOR if name.startswith(PLAIN_PREFIX) else 1

        return {
            name: update + get_factor(name) * self.weight_decay * params[name]
            for name, update in updates.items()
        }

    def init_params(self, rng: np.random.RandomState, input_count: int) -> Params:
        return self.trainable

    def init_state(self, rng: np.random.RandomState, input_count: int) -> TrainState:
        state = super().init_state(rng, input_count)
        # As a hyperparameter, these arrays are data to compiled code, which folds can then share.
        hyperparameters = {**state.hyperparameters, "constants": self.constants}
        # A checksum of trained weights would depend on rounding.
        seed = jax.device_put(rng.randint(2**32, dtype=np.uint32))
        return state._replace(hyperparameters=hyperparameters, seed=seed)

    def get_params(self, state: TrainState) -> Params:
        return {**get_averaged_params(state[:2]), **self.constants}

    def create_batch_source(self, train: Part) -> BatchSource:
        targets = train.labels / train.labels.max()
        part = replace(train, labels=targets, extras={"gain": compute_normalized_gains(train)})
        if self.packs_rows:
            return PackedRowSource(part, BATCH_ROWS, MIN_EPOCH_STEPS, compute_sample_lengths(train))
        steps_per_pass = -(-len(part) // self.batch_queries)
        return QuerySource(part, self.batch_queries, -(-MIN_EPOCH_STEPS // steps_per_pass))

    def fit_ridge(self, train: Part) -> Self:
        """Return the ranker whose ridge regression is fitted to `train`.

        The first fit also determines the features' importance, on which the networks then depend.
        """
        ridge = fit_ridge(jax.device_get(self.constants), train, compute_normalized_gains(train))
        constants = {"importance": compute_importance(ridge), **self.constants, "ridge": ridge}
        return replace(self, constants=jax.device_put(constants))


def compute_member_gradients(
    ranker: MemberRanker, params: Params, batch: Batch
) -> tuple[Array, Params]:
    """Return the loss and the gradient of one query or of packed rows, with noise and dropout."""
    members, x, mask = ranker.scorer.apply, batch.features, batch.mask
    assert isinstance(members, MemberScores)
    keys = jax.random.split(get_random_key(batch), len(ranker.hidden) + 2)
    query_mean = partial(compute_query_mean, mask=mask, segments=batch.extras.get("segment"))
    standardized, ramps = encode_features(ranker.constants, x, query_mean)
    inputs = jnp.concatenate([standardized, ramps], axis=1)
    noisy_inputs = jnp.concatenate([add_noise(keys[0], standardized, ranker.noise), ramps], axis=1)

    def drop_units(layer: int, units: Array) -> Array:
        return apply_dropout(keys[layer], units, ranker.dropout)

    def compute_loss(params: Params) -> Array:
        regularized = compute_network_scores(params, noisy_inputs, members.activation, drop_units)
        others = members.compute_optional_scores(params, inputs, x, mask, keys[-1])
        return ensemble_loss(jnp.concatenate([regularized, *others]), batch)

    return jax.value_and_grad(compute_loss)(params)


def compute_normalized_gains(train: Part) -> np.ndarray:
    """Return (rows,): 2^label - 1, divided by the query's ideal DCG."""
    judgments = Judgments(train.labels, train.lengths)
    ideal_dcg = np.repeat(judgments.ideal_dcg(NDCG_CUTOFF), train.lengths)
    return compute_gains(judgments.labels, judgments.convention) / ideal_dcg.clip(1e-30)


def compute_sample_lengths(train: Part) -> np.ndarray:
    """Return (queries,): the rows of each query in an epoch, so that long ones do not dominate."""
    relevant_counts = np.add.reduceat(train.labels > 0, train.offsets[:-1], dtype=np.int64)
    lengths = MIN_SAMPLED_RELEVANT * train.lengths.astype(np.int64) // relevant_counts.clip(1)
    return np.minimum(lengths.clip(BATCH_ROWS), train.lengths)
