"""Each game's mean over many random keys, against its exact expectation."""

from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from experiments.rankers.losses import adversarial
from experiments.training import Batch

LABELS = np.float32([1, 0, 2, 0, 1])
SCORES = np.random.default_rng(0).normal(0, 0.7, (5, 2))
POSITIVES, NEGATIVES, TEMPERATURE = [0, 2, 4], [1, 3], 0.5


def compute_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def compute_softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


# Each of these returns the generator's expected reward and the discriminator's expected loss.
def compute_pointwise_expectations(g, d):
    p = compute_softmax(g / TEMPERATURE)
    loss = -(np.log(compute_sigmoid(d[POSITIVES])).mean() + p @ np.log(compute_sigmoid(-d))) / 2
    return p @ (2 * compute_sigmoid(d) - 1), loss


def compute_pairwise_expectations(g, d):
    p, margins = (
        compute_softmax(compute_sigmoid(g[NEGATIVES]) / TEMPERATURE),
        d[POSITIVES, None] - d[NEGATIVES],
    )
    return (np.log(compute_sigmoid(-margins)) @ p).mean(), -(
        np.log(compute_sigmoid(margins)) @ p
    ).mean()


def compute_listwise_expectations(g, d):
    def compute_probability(scores, first, second):
        p = compute_softmax(scores)
        return p[first] * p[second] / (1 - p[first])

    reward = -sum(
        compute_probability(g / TEMPERATURE, *top) * np.log(1 - compute_probability(d, *top))
        for top in permutations(range(5), 2)
    )
    real_log_likelihood = np.log([compute_probability(d, 2, 0), compute_probability(d, 2, 4)])
    return reward, reward - real_log_likelihood.mean()


def average_over_keys(objective, scores):
    """Return the mean losses and gradient, with two padding rows of NaN."""
    padded = np.float32(np.concatenate([scores, np.full_like(scores[:2], np.nan)]))
    batch = Batch(None, np.pad(LABELS, (0, 2)), np.arange(7) < 5)

    def evaluate_key(key):
        losses, compute_vjp = jax.vjp(lambda s: objective(s, batch._replace(key=key)), padded)
        return losses, compute_vjp(jnp.ones_like(losses))[0]

    samples = jax.jit(jax.vmap(evaluate_key))(jax.random.split(jax.random.key(0), 10_000))
    losses, gradient = (np.asarray(values).mean(axis=0) for values in samples)
    assert not gradient[5:].any()
    return losses, gradient[:5]


@pytest.mark.parametrize(
    ("game_class", "compute_expectations"),
    [
        (adversarial.PointwiseGame, compute_pointwise_expectations),
        (adversarial.PairwiseGame, compute_pairwise_expectations),
        (adversarial.ListwiseGame, compute_listwise_expectations),
    ],
)
def test_each_player_follows_gradient_of_its_expected_objective(game_class, compute_expectations):
    (g, d), steps, f = SCORES.T, np.eye(5) * 1e-5, compute_expectations
    losses, gradient = average_over_keys(game_class(temperature=TEMPERATURE), SCORES)
    reward_gradient = [(f(g + h, d)[0] - f(g - h, d)[0]) / 2e-5 for h in steps]
    loss_gradient = [(f(g, d + h)[1] - f(g, d - h)[1]) / 2e-5 for h in steps]
    assert losses[1] == pytest.approx(f(g, d)[1], rel=0.01)
    assert_allclose(-gradient[:, 0], reward_gradient, atol=0.1 * np.abs(reward_gradient).max())
    assert_allclose(gradient[:, 1], loss_gradient, atol=0.03 * np.abs(loss_gradient).max())


def test_hard_negative_is_highest_scored_of_five_samples():
    scores = SCORES[:, 0]
    easy_loss, hard_loss = (
        -np.log(compute_sigmoid(scores[POSITIVES] - score)).mean()
        for score in np.sort(scores[NEGATIVES])
    )
    actual, _ = average_over_keys(adversarial.hard_negative_loss, scores)
    assert actual == pytest.approx((easy_loss + 31 * hard_loss) / 32, rel=0.01)
