"""The losses and the mining, against worked examples, PyTorch and a reference loop."""

import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

from experiments.errors import InputError
from experiments.similarity import losses
from experiments.similarity.mining import find_positive_pairs, mine_class_triplets, mine_triplets
from experiments.similarity.settings import MINING_STRATEGIES

PYTORCH_RESULTS = json.loads((Path(__file__).parent / "pytorch_losses.json").read_text())
IS_MATCH = np.array(PYTORCH_RESULTS["same"])
SIGNS = 2 * IS_MATCH - 1
LOSSES = {
    "triplet_plain": partial(losses.triplet, margin=1, distance=losses.euclidean),
    "triplet_l1": partial(losses.triplet, margin=1, distance=losses.manhattan),
    "triplet_squared": losses.triplet,
    "margin_ranking": lambda a, p, n: losses.margin_ranking(a[:, 0], p[:, 0], SIGNS, 0.5),
    "cosine_embedding": lambda a, p, n: losses.cosine_embedding(a, p, IS_MATCH, 0.1),
    "contrastive": lambda a, p, n: losses.contrastive(a, p, IS_MATCH, 3),
}


def make_points(*rows):
    return np.array(rows, np.float32).reshape(len(rows), -1)


def compute_values_and_gradient(loss, *inputs):
    """The gradient is that of the sum of the values, with respect to the first input."""
    differentiate = jax.grad(lambda *x: (loss(*x).sum(), loss(*x)), has_aux=True)
    gradient, values = jax.jit(differentiate)(*inputs)
    return np.asarray(values), np.asarray(gradient)


def compute_mined_gradient_and_loss(embeddings, classes, mining, squared=True):
    classes = np.array(classes)

    def compute_loss(x):
        loss = mine_class_triplets(x, classes, find_positive_pairs(classes), 0.2, mining, squared)
        return loss.value, loss

    return jax.device_get(jax.jit(jax.grad(compute_loss, has_aux=True))(embeddings))


@pytest.mark.parametrize("name", LOSSES)
def test_values_and_gradients_match_pytorch(name):
    points, expected = np.float32(PYTORCH_RESULTS["points"][:3]), PYTORCH_RESULTS["losses"][name]
    values, gradient = compute_values_and_gradient(LOSSES[name], *points)
    np.testing.assert_allclose(values, expected["values"], atol=1e-5)
    np.testing.assert_allclose(gradient, expected["gradient"], atol=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_gradient_is_finite_at_zero(name):
    _, gradient = compute_values_and_gradient(LOSSES[name], *np.zeros((3, 8, 3), np.float32))
    assert np.isfinite(gradient).all()


def test_triplet_gradient_when_anchor_equals_positive():
    points = make_points((1, 2), (1, 2), (1, 2.5))
    value, gradient = compute_values_and_gradient(LOSSES["triplet_plain"], *points)
    assert (value, gradient.tolist()) == (0.5, [0, 1])


def test_losses_match_worked_examples():
    assert losses.triplet(*make_points(0, 2, 1), 1, losses.euclidean) == 2
    assert losses.triplet(*make_points(0, 2, 1), 1, losses.squared) == 4
    assert losses.triplet(*make_points((0, 0), (3, 0), (-1, 0)), 1, losses.manhattan) == 3
    assert losses.contrastive(*make_points(0, 0.5), True, 2) == 0.125
    assert losses.contrastive(*make_points(0, 0.5), False, 2) == 1.125
    assert losses.quadruplet(*make_points(0, 2, 1, 1.5)) == (4 - 1 + 2) + (4 - 0.25 + 1)
    assert losses.quadruplet(*make_points(0, 1, 3, 9)) == 0


def test_softmax_ignores_candidates_that_are_not_negatives():
    scores = np.log([[2.0, 5, 100], [2, 5, 100]])
    is_negative = np.array([[1, 1, 0], [0, 0, 0]], bool)
    actual = jax.jit(losses.softmax)(np.log([3.0, 3]), scores, is_negative)
    np.testing.assert_allclose(actual, [-np.log(0.3), 0], atol=1e-6)


def test_losses_reject_broadcasting():
    with pytest.raises(InputError, match=r"\(3, 2\) and \(1, 2\)"):
        losses.triplet(np.zeros((3, 2)), np.zeros((3, 2)), np.zeros((1, 2)))


@pytest.mark.parametrize(
    ("mining", "squared"), [*((mining, True) for mining in MINING_STRATEGIES), ("all", False)]
)
def test_equal_embeddings_give_margin_and_finite_gradient(mining, squared):
    embeddings = np.ones((4, 2), np.float32)
    gradient, loss = compute_mined_gradient_and_loss(embeddings, [0, 0, 1, 1], mining, squared)
    assert loss == (pytest.approx(0.2), 8, 8)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("mining", ["all", "hardest"])
def test_counts_distinguish_no_triplets_from_satisfied_triplets(mining):
    gradient, loss = compute_mined_gradient_and_loss(make_points(0, 1, 2), [0, 1, 2], mining)
    assert loss == (0, 0, 0)
    assert not gradient.any()
    _, loss = compute_mined_gradient_and_loss(make_points(0, 0, 5), [0, 0, 1], mining)
    assert loss == (0, 0, 2)


@pytest.mark.parametrize("mining", MINING_STRATEGIES)
def test_mining_matches_reference_loop(mining):
    rng, mine, margin = np.random.default_rng(0), jax.jit(mine_triplets, static_argnums=4), 0.3
    for _ in range(20):
        positives, distances = rng.random(6), rng.random((6, 5))
        is_negative = rng.random((6, 5)) < 0.5
        expected_values = []
        for i, positive in enumerate(positives):
            negatives = [distances[i, j % 5] for j in range(i, i + 5) if is_negative[i, j % 5]]
            selected = {
                "fixed": negatives[:1],
                "all": [d for d in negatives if d < positive + margin],
                "semi-hard": [d for d in negatives if positive <= d < positive + margin],
                "hardest": sorted(negatives)[:1],
            }
            expected_values += [max(0, positive - d + margin) for d in selected[mining]]
        loss = mine(positives, distances, is_negative, margin, mining)
        assert float(loss.value) == pytest.approx(np.mean(expected_values or 0), abs=1e-6)
        assert loss.active_count == (is_negative & (distances < positives[:, None] + margin)).sum()
        assert loss.comparison_count == is_negative.sum()
