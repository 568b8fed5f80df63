"""The objectives, the scorers, the validation metric and the text features."""

from dataclasses import replace
from functools import partial
from statistics import NormalDist

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.data.dataset import QueryDataset
from experiments.data.features import compute_offsets
from experiments.data.scaling import Scaling
from experiments.diversity.ambient import ResultList, SearchResult
from experiments.diversity.cross_validation import bind_alpha_ndcg
from experiments.diversity.losses import (
    DaletorLoss,
    Mo4srdLoss,
    compute_smooth_alpha_dcg,
)
from experiments.diversity.metrics import MetricSettings, compute_alpha_dcg
from experiments.diversity.rankers import select_rankers
from experiments.diversity.scorers import (
    MmrNetwork,
    NoveltyNetwork,
    RelevanceNetwork,
    compute_outrank_probabilities,
)
from experiments.diversity.text_features import EMBEDDING_DIM, compute_text_features
from experiments.training import Batch, Part
from experiments.training.batch import pad_to_bucket


def test_smooth_alpha_dcg_converges_to_exact_value():
    @jax.jit
    def compute_smooth_value(scores, batch):
        rows = np.arange(len(scores))
        outranks = compute_outrank_probabilities(scores, batch.mask, rows, rows, 0.01)
        return compute_smooth_alpha_dcg(outranks, batch.labels.astype(float), 0.5)

    rng = np.random.RandomState(0)
    for _ in range(10):
        labels, scores = rng.rand(20, 4) < 0.3, rng.permutation(20).astype(np.float32) - 30
        ranking = [np.flatnonzero(labels[row]).tolist() for row in np.argsort(-scores)]
        actual = compute_smooth_value(*pad_to_bucket((scores, Batch.from_query(labels))))
        assert actual == pytest.approx(compute_alpha_dcg(ranking, 0.5), rel=1e-5)


def test_daletor_gradient_favors_new_subtopic_over_repeated_one():
    differentiate = jax.jit(jax.grad(DaletorLoss(alpha=0.5)))
    labels, scores = np.array([[1, 0], [1, 0], [0, 1], [0, 0]], bool), np.float32([1, 0, 0, 0])
    gradient = differentiate(*pad_to_bucket((scores, Batch.from_query(labels))))
    _, repeated, new, irrelevant, *padding = gradient.tolist()
    assert new < repeated < irrelevant
    assert not any(padding)
    assert not np.any(differentiate(*pad_to_bucket((scores, Batch.from_query(labels & False)))))


def compute_mo4srd_loss(outputs, coverage, alpha, max_variance):
    means, variances = outputs[:, 0], max_variance / (1 + np.exp(-outputs[:, 1]))
    alpha_dcg = 0
    for i in range(len(means)):
        rank, counts = 1, np.zeros(coverage.shape[1])
        for j in set(range(len(means))) - {i}:
            difference = NormalDist(means[j] - means[i], (variances[i] + variances[j]) ** 0.5)
            rank += 1 - difference.cdf(0)
            counts += (1 - difference.cdf(0)) * coverage[j]
        alpha_dcg += sum(coverage[i] * (1 - alpha) ** counts) / np.log2(1 + rank)
    relevance_loss = np.log(sum(np.exp(means))) - means[coverage.any(axis=1)].mean()
    return relevance_loss - alpha_dcg / coverage.any(axis=0).sum()


def test_mo4srd_loss_and_gradient_match_loop():
    rng, options = np.random.RandomState(0), {"alpha": 0.3, "max_variance": 2}
    outputs, coverage = rng.normal(size=(7, 2)), rng.rand(7, 3) < 0.4
    differentiate = jax.jit(jax.value_and_grad(Mo4srdLoss(**options)))
    loss, gradient = differentiate(*pad_to_bucket((outputs, Batch.from_query(coverage))))
    compute_loss = partial(compute_mo4srd_loss, coverage=coverage, **options)
    steps = np.eye(14).reshape(14, 7, 2) * 1e-6
    expected = [(compute_loss(outputs + h) - compute_loss(outputs - h)) / 2e-6 for h in steps]
    assert loss == pytest.approx(compute_loss(outputs), rel=1e-5)
    assert_allclose(np.ravel(gradient)[:14], expected, rtol=1e-3, atol=1e-6)
    assert not np.ravel(gradient)[14:].any()


def return_gradient(ranker, state, grads):
    """An `update` that exposes the gradient as the next parameters."""
    return grads, state[1]


@pytest.mark.parametrize("algorithm", ["daletor", "relevance"])
def test_batch_gradient_is_mean_of_query_gradients(algorithm):
    rng, offsets = np.random.RandomState(0), compute_offsets([7, 20, 32, 5])
    coverage = rng.rand(offsets[-1], 3) < 0.3
    coverage[offsets[-2] :] = False  # The last topic has no relevant document.
    dataset = QueryDataset(np.float32(rng.rand(offsets[-1], 5)), coverage, offsets, list("abcd"))
    part = Part.of(dataset, Scaling(5))
    [ranker] = select_rankers(algorithm, uses_texts=False, batch_queries=len(part))
    # The plain network compiles faster than the ranker's own. test_rank.py covers that one.
    ranker = replace(ranker, scorer=hw3.RANKERS["pointwise"].scorer, update=return_gradient)
    initial = ranker.init_state(rng, 5)
    final, metrics = next(ranker.fit(initial, part, rng))

    compute_gradients = jax.jit(lambda batch: ranker.gradients(ranker, initial.params, batch))
    per_query = [compute_gradients(pad_to_bucket(part.get_batch(i))) for i in range(len(part))]
    loss, expected = jax.tree.map(lambda *values: np.mean(values, axis=0), *per_query)

    scale = max(np.abs(values).max() for values in expected.values())
    assert scale > 0
    assert metrics["loss"] == pytest.approx(loss, rel=1e-4)
    for name, values in expected.items():
        assert_allclose(final.params[name], values, rtol=1e-3, atol=1e-4 * scale)


def test_validation_metric_uses_ideal_order_of_each_list():
    coverage = np.array([[1, 0], [1, 0], [0, 1], [0, 0], [0, 0]], bool)
    compute_values = bind_alpha_ndcg(MetricSettings(k=2), coverage, np.array([3, 2]))
    expected = (1 + 0.5 / np.log2(3)) / (1 + 1 / np.log2(3))
    assert_allclose(compute_values(np.array([3, 2, 1, 2, 1])), [expected, 0])
    assert_allclose(compute_values(np.array([3, 1, 2, 2, 1])), [1, 0])


def test_mmr_scores_give_greedy_order():
    rng, network = np.random.RandomState(0), MmrNetwork(uses_texts=True)
    x, mask = np.float32(rng.normal(size=(20, 3 + EMBEDDING_DIM))), np.ones(20, bool)
    params = {**network.init_params(rng, [x.shape[1], 4]), "list/trade_off": np.float32(0.4)}
    relevance = np.array(jax.jit(RelevanceNetwork(uses_texts=True))(params, x, mask))
    relevance = (relevance - relevance.min()) / np.ptp(relevance)
    embeddings = x[:, 3:] / np.linalg.norm(x[:, 3:], axis=1, keepdims=True)
    expected = [relevance.argmax()]
    while len(expected) < 20:
        max_cosines = (embeddings @ embeddings[expected].T).max(axis=1).clip(0)
        marginal_scores = 0.4 * relevance - 0.6 * max_cosines
        marginal_scores[expected] = -np.inf
        expected.append(marginal_scores.argmax())
    scores = np.asarray(jax.jit(network)(params, *pad_to_bucket((x, mask))))[:20]
    assert np.argsort(-scores, stable=True).tolist() == expected


def test_novelty_penalizes_duplicate_and_ignores_row_order_and_padding():
    rng, network = np.random.RandomState(0), NoveltyNetwork(uses_texts=True)
    x, mask = np.float32(rng.normal(size=(32, 3 + EMBEDDING_DIM))), np.arange(32) < 20
    params, compute_scores = network.init_params(rng, [x.shape[1], 4]), jax.jit(network)
    scores, order = np.asarray(compute_scores(params, x, mask))[:20], rng.permutation(20)
    shuffled = np.vstack([x[order], 100 * x[20:]])
    assert_allclose(compute_scores(params, shuffled, mask)[:20], scores[order], atol=1e-5)
    best, duplicate = np.argsort(-scores)[[0, 3]]
    x[duplicate, 3:] = x[best, 3:]
    assert compute_scores(params, x, mask)[duplicate] < scores[duplicate] - 0.2


def test_embeddings_compare_words_in_any_script():
    pytest.importorskip("regex")
    pytest.importorskip("scipy")
    titles = ["猫 动物", "猫 动物 &amp;amp;", "Çay içmek", "ÇAY", ""]
    results = [SearchResult(str(index), "", title, "") for index, title in enumerate(titles)]
    embeddings = compute_text_features(ResultList("q", results))[:, -EMBEDDING_DIM:]
    cosines = embeddings @ embeddings.T
    assert cosines[0, 1] == pytest.approx(1) and cosines[2, 3] > 0.3
    assert cosines[0, 2] == pytest.approx(0) and cosines[4, 4] == pytest.approx(0)
    assert np.isfinite(compute_text_features(ResultList("", results[-1:]))).all()
