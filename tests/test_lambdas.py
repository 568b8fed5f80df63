"""The lambdas of hw3.py, against their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.training import Batch

LAMBDA_FUNCTIONS = [hw3.ranknet_lambdas, hw3.lambdarank_lambdas]


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def compute_reference_lambdas(scores, labels, is_listwise):
    """Burges's definition: swap each pair, and compute the DCG again."""

    def compute_dcg(order):
        return (2.0 ** labels[order] - 1) @ (1 / np.log2(2 + np.arange(len(order))))

    order, ideal_dcg = list(np.argsort(-scores, stable=True)), compute_dcg(np.argsort(-labels))
    lambdas = np.zeros(len(scores))
    for i, j in np.argwhere(labels[:, None] > labels):
        swapped = [{i: j, j: i}.get(k, k) for k in order]
        weight = abs(compute_dcg(swapped) - compute_dcg(order)) / ideal_dcg if is_listwise else 1
        lambdas[i] -= weight * sigmoid(scores[j] - scores[i])
        lambdas[j] += weight * sigmoid(scores[j] - scores[i])
    return lambdas


def generate_query(seed, has_ties=False):
    rng = np.random.default_rng(seed)
    length = rng.choice([1, 2, 7, 31, 32, 33, 60, 129])
    scores = rng.integers(-2, 3, length) * -0.5 if has_ties else rng.normal(size=length)
    return scores.astype(np.float32), rng.integers(0, rng.integers(2, 6), length)


@pytest.mark.parametrize("seed", range(16))
def test_lambdas_match_reference(seed):
    scores, labels = generate_query(seed, has_ties=seed % 2)
    for is_listwise, function in enumerate(LAMBDA_FUNCTIONS):
        expected = compute_reference_lambdas(scores.astype(float), labels, is_listwise)
        assert_allclose(function(scores, labels), expected, rtol=1e-4, atol=1e-5)


def test_zero_and_negative_zero_are_tied():
    assert_array_equal(*(hw3.lambdarank_lambdas([z, 0.0, 0.0], [1, 0, 2]) for z in (0.0, -0.0)))


def test_ranknet_is_the_gradient_of_its_cost():
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=50).astype(np.float32), rng.integers(0, 3, 50)

    def compute_cost(scores):
        return (jnp.logaddexp(0, scores[None] - scores[:, None]) * (labels[:, None] > labels)).sum()

    assert_allclose(
        hw3.ranknet_lambdas(scores, labels), jax.jit(jax.grad(compute_cost))(scores), atol=1e-5
    )


@pytest.mark.parametrize("function", LAMBDA_FUNCTIONS)
def test_lambdas_sum_to_zero_and_are_permutation_equivariant(function):
    for seed in range(30):
        scores, labels = generate_query(seed)
        order = np.random.default_rng(seed).permutation(len(scores))
        lambdas = function(scores, labels)
        assert abs(lambdas.sum()) <= 1e-5 * (1 + abs(lambdas).sum())
        assert_allclose(
            function(scores[order], labels[order]), lambdas[order], rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize("padding_length", [0, 2, 8])
@pytest.mark.parametrize("padding_value", [0, 1e9, np.nan])
def test_padding_is_ignored(padding_length, padding_value):
    padding = [padding_value] * padding_length
    scores, labels = np.float32([0, 1, *padding]), np.float32([1, 0, *padding])
    lambdas = hw3.ranknet(scores, Batch(None, labels, np.arange(2 + padding_length) < 2))
    assert_allclose(lambdas, [-0.731059, 0.731059] + [0] * padding_length, atol=1e-6)


def test_lambdas_match_known_values():
    assert_allclose(hw3.ranknet_lambdas([-100, 100], [1, 0]), [-1, 1], rtol=1e-6)
    lambdas = hw3.lambdarank_lambdas([0.5, 1, 0], [1, 0, 2])
    assert_allclose(lambdas, [-0.018379, 0.365284, -0.346904], atol=1e-6)
    assert_allclose(hw3.lambdarank_lambdas([0, 0], [0, 1000]), [0.184535, -0.184535], atol=1e-6)


@pytest.mark.parametrize("function", [*LAMBDA_FUNCTIONS, hw3.lambda_loss, hw3.ndcg])
def test_column_vectors_do_not_broadcast(function):
    scores, labels = np.array([0.5, 1, 0]), np.array([1, 0, 2])
    assert_array_equal(function(scores[:, None], labels), function(scores, labels))
    for invalid_scores in (scores[:2], scores[None], np.ones((3, 2))):
        with pytest.raises(ValueError, match="shape"):
            function(invalid_scores, labels)


def test_long_query_is_exact_in_linear_memory():
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=10_000).astype(np.float32), rng.integers(0, 5, 10_000)
    lambdas = hw3.lambdarank_lambdas(scores, labels)
    discounts, gain = 1 / np.log2(2 + np.arange(10_000)), 2.0**labels - 1
    discount = discounts[np.argsort(-scores, stable=True).argsort()]
    ideal_dcg = np.sort(gain)[::-1] @ discounts
    for i in rng.integers(0, 10_000, 20):
        S_ij = np.sign(labels[i] - labels)
        weight = abs((gain[i] - gain) * (discount[i] - discount)) / ideal_dcg
        expected = -(S_ij * weight * sigmoid(S_ij * (scores - scores[i]))).sum()
        assert lambdas[i] == pytest.approx(expected, rel=1e-3, abs=1e-6)
    zeros = np.zeros(12_288, np.float32)
    compiled = hw3.lambdarank.lower(zeros, Batch(None, zeros, zeros == 0)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200 * zeros.nbytes


def test_rejects_query_above_length_limit():
    with pytest.raises(ValueError, match="100,000"):
        hw3.ranknet_lambdas(np.zeros(100_001), np.zeros(100_001))
