"""The losses, the blocks of items, and the kernel."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("scipy")

from experiments.data.features import to_sparse
from experiments.errors import InputError
from experiments.multilabel import kernels, ridge, selection, synthetic, training
from experiments.multilabel.duplicates import drop_test_items
from experiments.multilabel.items import (
    create_items,
    find_items_with_pairs,
    list_validation_blocks,
    partition_into_blocks,
)
from experiments.multilabel.linear import LinearTrainer, score_features
from experiments.multilabel.losses import LOSSES
from experiments.multilabel.settings import MultilabelSettings
from experiments.training.batch import Batch
from experiments.training.step import TrainState


def compute_pair_differences(scores, is_true):
    """Return s_n - s_p, of shape (P, N)."""
    return scores[~is_true][None] - scores[is_true][:, None]


def compute_expected_warp_loss(scores, is_true):
    """Return the exact expectation, over the number of draws until the margin is violated."""
    total = 0
    for hinges in 1 + compute_pair_differences(scores, is_true):
        if (is_violated := hinges > 0).any():
            probability, mean_hinge = is_violated.mean(), hinges[is_violated].mean()
            for draw_count in range(1, len(hinges) + 1):
                weight = sum(1 / j for j in range(1, len(hinges) // draw_count + 1))
                total += (1 - probability) ** (draw_count - 1) * probability * weight * mean_hinge
    return total / max(is_true.sum(), 1)


DEFINITIONS = {
    "pairwise": lambda s, y: (
        np.exp(compute_pair_differences(s, y)).sum() / max(y.sum() * (~y).sum(), 1)
    ),
    "lsep": lambda s, y: np.log1p(np.exp(compute_pair_differences(s, y)).sum()),
    "warp": compute_expected_warp_loss,
    "bce": lambda s, y: np.log1p(np.exp(np.where(y, -s, s))).mean(),
}


@pytest.fixture
def labels():
    """Twenty items with seven labels. The first two items have no pair."""
    labels = np.random.RandomState(1).rand(20, 7) < 0.3
    labels[0], labels[1] = False, True
    return labels


@pytest.mark.parametrize("name", LOSSES)
def test_loss_matches_definition(name, labels):
    scores = np.float32(np.random.RandomState(0).normal(0, 1.5, labels.shape))

    def compute_for_items(noise):
        return jax.vmap(jax.value_and_grad(LOSSES[name]))(scores, labels, noise)

    noise = np.float32(np.random.RandomState(2).uniform(1e-9, 1, (1000, 20, 2, 7)))
    losses, gradients = map(np.asarray, jax.lax.map(compute_for_items, noise))
    expected = np.mean(list(map(DEFINITIONS[name], scores, labels, strict=True)))
    assert losses.mean() == pytest.approx(expected, rel=0.02 if name == "warp" else 1e-5)
    assert (gradients[:, labels] <= 0).all() and (gradients[:, ~labels] >= 0).all()
    assert gradients[:, :2].any() == (name == "bce")


def test_block_gradient_of_each_stacked_loss_is_mean_of_its_item_gradients(labels):
    rng, key = np.random.RandomState(0), jax.random.key(0)
    features = np.float32(rng.normal(size=(20, 5)))
    weights = {name: np.float32(rng.normal(size=(5, 7))) for name in LOSSES}
    mask = np.arange(20) < 17
    state, batch = TrainState(weights, (), 0, 0, {}), Batch(features, labels, mask, key=key)
    total_loss, actual = jax.jit(LinearTrainer(tuple(LOSSES)).compute_gradients)(state, batch)

    noise = np.asarray(jax.random.uniform(key, (2, 20, 7), minval=1e-9)).swapaxes(0, 1)
    expected_loss = 0
    for name, item_loss in LOSSES.items():
        differentiate = jax.jit(jax.vmap(jax.value_and_grad(item_loss)))
        losses, score_grads = map(
            np.asarray, differentiate(features @ weights[name], labels, noise)
        )
        expected = features[mask].T @ score_grads[mask] / mask.sum()
        assert np.abs(expected).max() > 0
        assert_allclose(actual[name], expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())
        expected_loss += losses[mask].mean()
    assert total_loss == pytest.approx(expected_loss, rel=1e-4)


def test_separate_losses_give_same_model_as_stacked_ones(monkeypatch):
    items, names = synthetic.generate_items(50, seed=0), synthetic.LABEL_NAMES
    settings = MultilabelSettings(loss="bce,lsep", epochs=3, centres=20)
    stacked = training.train_model(items, names, settings)
    monkeypatch.setattr(selection, "MAX_STACKED_LABELS", 0)
    separate = training.train_model(items, names, settings)
    assert separate.settings["trials"] == stacked.settings["trials"]
    assert_allclose(separate.params["W"], stacked.params["W"], rtol=1e-3, atol=1e-4)


def test_products_request_float32_precision():
    """By default, a GPU would multiply at a lower precision."""
    x = np.zeros((3, 3), np.float32)
    assert "HIGHEST" in score_features.lower(("bce",), {"bce": x}, x).as_text()


def test_drop_test_items_ignores_storage_and_chance_equality():
    items = synthetic.generate_items(40, seed=0)
    test = create_items(
        to_sparse(np.float64(items.features[:10])), items.schema, ~items.labels[:10]
    )
    assert_array_equal(drop_test_items(items, test).features, items.features[10:])
    with pytest.raises(InputError, match="all 10 training items are also test items"):
        drop_test_items(test, items)
    signs = np.sign(items.features[:, :2])  # Four combinations, so most items are equal by chance.
    train, test = (create_items(signs[:n], items.schema, items.labels[:n]) for n in (40, 30))
    assert drop_test_items(train, test) is train
    with pytest.raises(InputError, match="all 40 training items"):
        drop_test_items(train, train)


@pytest.mark.parametrize(
    ("item_count", "max_block_size", "block_count", "fold_count"),
    [(7, 1, 7, 5), (7, 128, 5, 5), (600, 16, 40, 3), (1500, 128, 15, 1)],
)
def test_blocks_and_folds_partition_items(item_count, max_block_size, block_count, fold_count):
    items = synthetic.generate_items(item_count, seed=0)
    items.labels[::3] = False
    blocks = partition_into_blocks(items, max_block_size, np.random.RandomState(0))
    assert len(blocks) == block_count
    assert 1 <= blocks.lengths.min() <= blocks.lengths.max() <= max_block_size
    actual, expected = (np.hstack([d.features, d.labels]).tolist() for d in (blocks, items))
    assert sorted(actual) == sorted(expected)
    assert np.ptp(np.bincount(blocks.query_indices, find_items_with_pairs(blocks.labels))) <= 1

    held_out = np.concatenate(folds := list_validation_blocks(blocks))
    assert len(folds) == fold_count and len(set(held_out)) == len(held_out)
    assert blocks.lengths[held_out].sum() >= min(item_count, 300)


@pytest.mark.parametrize("distance", kernels.DISTANCES)
def test_kernel_machine_equals_linear_scorer_on_mapped_features(distance):
    rng = np.random.RandomState(0)
    centres, weights = np.float32(rng.normal(size=(8, 5))), np.float32(rng.normal(size=(9, 3)))
    centres[1] = centres[0]
    feature_map, mapped_centres = kernels.NystroemMap.fit(distance, centres, 2)
    assert_allclose(mapped_centres, feature_map.transform(centres), atol=1e-5)
    actual = kernels.apply_kernel_machine(distance, feature_map.to_params(weights), centres + 0.1)
    assert_allclose(actual, feature_map.transform(centres + 0.1) @ weights, atol=1e-3)


@pytest.mark.parametrize(("name", "metric"), [("manhattan", "cityblock"), ("cosine", "cosine")])
def test_distance_matches_scipy(name, metric):
    rng = np.random.RandomState(0)
    x, centres = np.float32(rng.normal(size=(3, 900))), np.float32(rng.normal(size=(100, 900)))
    expected = pytest.importorskip("scipy.spatial.distance").cdist(x, centres, metric)
    assert_allclose(kernels.DISTANCES[name](x, centres), expected, rtol=1e-5)


def test_leave_one_out_scores_match_refitting(labels):
    features = np.float32(np.c_[np.random.RandomState(0).normal(size=(20, 4)), np.ones(20)])
    for solution in ridge.iter_solutions(features):
        _, actual = solution.predict_left_out(features, labels)
        for item in range(20):
            x, y = np.delete(features, item, 0), np.delete(labels, item, 0)
            weights = np.linalg.solve(x.T @ x + np.diag([solution.penalty] * 4 + [0]), x.T @ y)
            assert_allclose(actual[item], features[item] @ weights, atol=1e-5)


def test_calibration_recovers_log_odds_and_is_finite_on_separable_labels():
    rng = np.random.RandomState(0)
    scores = np.float32(rng.rand(20_000, 3))
    labels = rng.rand(20_000, 3) < 1 / (1 + np.exp(3 - 5 * scores))
    labels[:, 1], labels[:, 2] = scores[:, 1] > 0.5, False
    noisy, separable, absent = ridge.fit_calibration(scores, labels, (0, 0))
    assert_allclose(noisy, [5, -3], atol=0.15)
    assert separable[0] > 20 and separable[1] == pytest.approx(-separable[0] / 2, rel=0.02)
    assert -30 < absent[1] < -5


def test_ridge_with_few_centres_is_calibrated_and_independent_of_block_size(monkeypatch):
    items, names = synthetic.generate_items(400, seed=0), synthetic.LABEL_NAMES
    settings = MultilabelSettings(centres=60)
    scores = training.train_model(items, names, settings).score_items(items)
    assert_allclose(
        np.mean(1 / (1 + np.exp(-scores)), axis=0), items.labels.mean(axis=0), atol=0.02
    )
    monkeypatch.setattr(ridge, "iter_row_slices", partial(kernels.iter_row_slices, max_cells=900))
    actual = training.train_model(items, names, settings).score_items(items)
    assert_allclose(actual, scores, atol=0.02)
