"""The attention scorers, and their random draws in training."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.console.options import configured
from experiments.rankers import sampling

LIST_AWARE_RANKERS = ["lambdarank+attention", "lambdarank+transformer"]


def create_network(name, **options):
    ranker = configured(hw3.RANKERS[name], {"layers": 1, **options})
    params = ranker.scorer.init(np.random.RandomState(0), [5, *ranker.hidden])
    return ranker.scorer, jax.tree.map(np.float32, params)


@pytest.mark.parametrize("name", LIST_AWARE_RANKERS)
def test_score_depends_on_other_rows_but_not_on_order_or_padding(name):
    (scorer, params), rng = create_network(name), np.random.default_rng(0)
    x, order = rng.random((9, 5), np.float32), rng.permutation(9)
    scores = scorer.score_query(params, x)
    assert_allclose(scorer.score_query(params, x[order]), scores[order], atol=1e-5)
    padded = np.pad(x, ((0, 3), (0, 0)), constant_values=np.nan)
    assert_allclose(jax.jit(scorer.apply)(params, padded, np.arange(12) < 9)[:9], scores, atol=1e-5)
    assert not np.allclose(scorer.score_query(params, x[:4]), scores[:4], atol=1e-4)


@pytest.mark.parametrize("name", LIST_AWARE_RANKERS)
def test_training_attends_to_sample_of_real_rows(name):
    scorer, params = create_network(name, dropout=0, list_length=4)
    x, mask = np.random.default_rng(0).random((12, 5), np.float32), np.arange(12) < 9
    key, apply = jax.random.key(1), jax.jit(scorer.apply)
    rows = np.asarray(jax.jit(sampling.sample_rows, static_argnums=2)(key, mask, 4))
    assert len(set(rows)) == 4 and mask[rows].all()
    expected = np.asarray(apply(params, x, np.isin(np.arange(12), rows)))
    assert_allclose(np.asarray(apply(params, x, mask, key))[rows], expected[rows], atol=1e-5)


def test_transformer_matches_numpy_loop():
    scorer = configured(hw3.RANKERS["listnet+transformer"].scorer, {"width": 6, "heads": 2})
    rng = np.random.RandomState(0)
    params = {name: w + rng.normal(0, 0.1, w.shape) for name, w in scorer.init(rng, [5]).items()}
    x = rng.rand(7, 5)

    def apply_linear(name, h):
        return h @ params[f"W{name}"] + params[f"b{name}"]

    def normalize(h):
        return (h - h.mean(axis=1, keepdims=True)) / h.std(axis=1, keepdims=True)

    h = apply_linear(".input", x)
    for layer in range(2):
        queries, keys, values = np.split(apply_linear(f"{layer}.qkv", normalize(h)), 3, axis=1)
        context = np.zeros_like(h)
        for i in range(len(x)):
            for head in (slice(0, 3), slice(3, 6)):
                weights = np.exp(keys[:, head] @ queries[i, head] / 3**0.5)
                context[i, head] = weights @ values[:, head] / weights.sum()
        h = h + apply_linear(f"{layer}.mix", context)
        h = h + apply_linear(f"{layer}.down", apply_linear(f"{layer}.up", normalize(h)).clip(0))
    actual = scorer.score_query(jax.tree.map(np.float32, params), x)
    assert_allclose(actual, apply_linear("1", normalize(h))[:, 0], atol=1e-3)


def test_dropout_and_noise_have_requested_moments():
    @jax.jit
    def perturb_inputs(key, x):
        return sampling.apply_dropout(key, x, 0.25), sampling.add_noise(key, x, 0.3)

    dropped, noisy = map(
        np.asarray, perturb_inputs(jax.random.key(0), np.ones((333, 101), np.float32))
    )
    actual = [(dropped == 0).mean(), dropped.mean(), noisy.mean(), noisy.std()]
    assert_allclose(actual, [0.25, 1, 1, 0.3], atol=0.01)


def test_noise_is_uniform_and_uncorrelated_across_indices_and_keys():
    keys = jax.random.split(jax.random.key(0), 3)
    add_noise = jax.jit(jax.vmap(lambda key: sampling.add_noise(key, np.zeros(20_000), 12**-0.5)))
    noise = np.asarray(add_noise(keys))
    shifted = [row for shift in (0, 1, 10_000) for row in np.roll(noise, shift, axis=1)]
    assert_allclose(np.corrcoef(shifted), np.eye(9), atol=0.03)
    assert_allclose(np.sort(noise), np.linspace([-0.5] * 3, 0.5, 20_000, axis=1), atol=0.015)
