"""The objectives of IRGAN (Wang et al., 2017), and a baseline that samples without a generator.

g is the generator's scores and d the discriminator's. The generator samples documents from
p = softmax(g / T). A positive is a document above the query's lowest label, and any other is a
negative. The listwise game and the sample counts follow PT-Ranking.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.nn import log_sigmoid

from experiments.rankers.losses.reductions import MASKED_LOGIT
from experiments.rankers.sampling import get_random_key, sample_categorical
from experiments.settings.rankers import TemperatureSettings
from experiments.training import Batch, lists

PAIR_COUNT = 5  # Sampled for each query.
LIST_COUNT = 10  # Sampled for each query in the listwise game.
CANDIDATE_COUNT = 5  # The pointwise generator's samples, or the candidate negatives, for each pair.
POSITIVE_FRACTION = 0.5  # Of the pointwise generator's proposal distribution.


@dataclass(frozen=True)
class Game(TemperatureSettings):
    """Two losses. Each has a gradient only for its own player, so one step updates both."""

    is_pairwise: ClassVar = True

    def __call__(self, scores: Array, batch: Batch) -> Array:
        """Map (n, 2) scores to (2,) losses. The generator is first in both."""
        g, d = jnp.where(batch.mask[:, None], scores, 0).T
        is_positive = lists.above_lowest(batch.labels, batch.mask)
        return jnp.stack(self.compute_losses(g, d, is_positive, batch)) * is_positive.any()

    def compute_losses(
        self, g: Array, d: Array, is_positive: Array, batch: Batch
    ) -> tuple[Array, Array]:
        """Return the generator's and the discriminator's loss. The arrays are (n,)."""
        raise NotImplementedError


@dataclass(frozen=True)
class PointwiseGame(Game):
    """The discriminator's loss is the logistic loss of positives against samples from p.

    The generator's is -mean(log p_i (2 sigmoid(d_i) - 1) p_i / q_i) over samples from q, an equal
    mixture of p and the uniform distribution over positives. Only log p_i is differentiated.
    """

    def compute_losses(
        self, g: Array, d: Array, is_positive: Array, batch: Batch
    ) -> tuple[Array, Array]:
        uniform = jax.random.uniform(get_random_key(batch), (2 + CANDIDATE_COUNT, PAIR_COUNT))
        log_p = _compute_log_softmax(g / self.temperature, batch.mask)
        p = jnp.exp(stop_gradient(log_p))
        p_positive = is_positive / jnp.maximum(is_positive.sum(), 1)
        q = (1 - POSITIVE_FRACTION) * p + POSITIVE_FRACTION * p_positive
        real = sample_categorical(uniform[0], is_positive)
        generated = sample_categorical(uniform[1], p)
        i = sample_categorical(uniform[2:].ravel(), q)
        rewards = stop_gradient(2 * jax.nn.sigmoid(d[i]) - 1) * p[i] / q[i].clip(1e-30)
        log_likelihoods = (log_sigmoid(d[real]) + log_sigmoid(-d[generated])) / 2
        return -(log_p[i] * rewards).mean(), -log_likelihoods.mean()


@dataclass(frozen=True)
class PairwiseGame(Game):
    """Each pair is a random positive i, and a negative j that the generator samples.

    The discriminator's loss is -log sigmoid(d_i - d_j). The generator's is -log p_j times the
    reward log sigmoid(d_j - d_i). As in PT-Ranking, g passes through a sigmoid. Otherwise p
    collapses onto the most relevant-looking negative, and d learns the reverse ranking.
    """

    def compute_losses(
        self, g: Array, d: Array, is_positive: Array, batch: Batch
    ) -> tuple[Array, Array]:
        uniform = jax.random.uniform(get_random_key(batch), (2, PAIR_COUNT))
        logits = jax.nn.sigmoid(g) / self.temperature
        log_p = _compute_log_softmax(logits, batch.mask & ~is_positive)
        i = sample_categorical(uniform[0], is_positive)
        j = sample_categorical(uniform[1], jnp.exp(log_p))
        rewards = stop_gradient(log_sigmoid(d[j] - d[i]))
        return -(log_p[j] * rewards).mean(), -log_sigmoid(d[i] - d[j]).mean()


@dataclass(frozen=True)
class ListwiseGame(Game):
    """P is the Plackett-Luce probability, under d, of a list's top two documents.

    The discriminator's loss is -log P(real) - log(1 - P(generated)), where a real list is sorted by
    label. The generator follows REINFORCE, with the reward -log(1 - P(generated)).
    """

    def compute_losses(
        self, g: Array, d: Array, is_positive: Array, batch: Batch
    ) -> tuple[Array, Array]:
        uniform = jax.random.uniform(get_random_key(batch), (4, LIST_COUNT))
        mask, g = batch.mask, g / self.temperature
        real = _sample_top_two(uniform[:2], batch.labels * 1e12, mask)  # Only ties are random.
        generated = _sample_top_two(uniform[2:], stop_gradient(g), mask)
        log_p_generated = _compute_top_two_log_probability(d, *generated, mask)
        log_p_rejected = jnp.log1p(-(1 - 1e-6) * jnp.exp(log_p_generated))
        log_p_real = _compute_top_two_log_probability(d, *real, mask)
        log_policy = _compute_top_two_log_probability(g, *generated, mask)
        generator_loss = (log_policy * stop_gradient(log_p_rejected)).mean()
        return generator_loss, -(log_p_real + log_p_rejected).mean()


@lists.mark_pairwise
@jax.jit
def hard_negative_loss(scores: Array, batch: Batch) -> Array:
    """Return the mean of -log sigmoid(s_i - s_j) over sampled pairs, for (n,) `scores`.

    i is a random positive, and j is the highest scored of `CANDIDATE_COUNT` random negatives.
    """
    uniform = jax.random.uniform(get_random_key(batch), (1 + CANDIDATE_COUNT, PAIR_COUNT))
    scores = jnp.where(batch.mask, scores, 0)
    is_positive = lists.above_lowest(batch.labels, batch.mask)
    positives = sample_categorical(uniform[0], is_positive)
    candidates = sample_categorical(uniform[1:].ravel(), batch.mask & ~is_positive)
    margins = scores[positives] - scores[candidates.reshape(-1, PAIR_COUNT)].max(axis=0)
    return -log_sigmoid(margins).mean() * is_positive.any()


def _compute_log_softmax(logits: Array, mask: Array) -> Array:
    return jax.nn.log_softmax(jnp.where(mask, logits, MASKED_LOGIT))


def _compute_second_log_softmax(logits: Array, first: Array, mask: Array) -> Array:
    """Return the (k, n) log probabilities of rank 2, given the (k,) documents at rank 1."""
    is_remaining = mask[None] & (jnp.arange(len(mask))[None] != first[:, None])
    return _compute_log_softmax(logits[None], is_remaining)


def _sample_top_two(uniform: Array, logits: Array, mask: Array) -> tuple[Array, Array]:
    """Map (2, k) uniform numbers to the first two documents of k Plackett-Luce rankings."""
    first = sample_categorical(uniform[0], jnp.exp(_compute_log_softmax(logits, mask)))
    log_p_second = _compute_second_log_softmax(logits, first, mask)
    return first, sample_categorical(uniform[1], jnp.exp(log_p_second))


def _compute_top_two_log_probability(
    logits: Array, first: Array, second: Array, mask: Array
) -> Array:
    """Return the (k,) Plackett-Luce log probabilities of rankings that start with these rows."""
    log_p_second = _compute_second_log_softmax(logits, first, mask)
    selected = jnp.take_along_axis(log_p_second, second[:, None], axis=1)[:, 0]
    return _compute_log_softmax(logits, mask)[first] + selected
