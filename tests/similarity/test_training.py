"""Training on the shared step, with a network that is one matrix."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest

from experiments.similarity.mining import find_positive_pairs, mine_class_triplets
from experiments.similarity.settings import TrainingSettings
from experiments.similarity.training import EmbeddingTrainer, HostBatchSource, train_embeddings

POINTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
INITIAL_WEIGHTS = np.array([[0.2, -0.3], [-0.6, -0.7]], np.float32)


@dataclass(frozen=True, kw_only=True)
class LinearTrainer(EmbeddingTrainer):
    classes: tuple[int, ...]

    def compute_loss(self, params, batch):
        embeddings, classes = batch.features @ params, np.array(self.classes)
        loss = mine_class_triplets(embeddings, classes, find_positive_pairs(classes), 0.2, "all")
        return loss, embeddings


def train_linear(points, classes, validation_scores=(), **options):
    """Return the result, and the parameters that were validated after each epoch."""
    scores, validated_params, weights = iter(validation_scores), [], INITIAL_WEIGHTS.copy()

    def validate(params):
        validated_params.append(params.copy())
        return params, dict(zip(["score"], scores, strict=False))

    source = HostBatchSource("toy", 10, lambda rng: [(points, None)] * 10)
    settings, rng = TrainingSettings(**{"epochs": 1} | options), np.random.default_rng(0)
    trainer = LinearTrainer(classes=classes)
    result = train_embeddings(trainer, weights, source, validate, settings, rng)
    np.testing.assert_array_equal(weights, INITIAL_WEIGHTS)  # Donation must not overwrite them.
    return result, validated_params


def test_training_satisfies_triplets_and_keeps_best_epoch():
    result, validated_params = train_linear(
        POINTS, (0, 0, 1, 1), [1, 3, 2, 3, 9], epochs=9, patience=2, learning_rate=0.03
    )
    assert (result.best_epoch, len(result.history)) == (2, 4)
    np.testing.assert_array_equal(result.params, validated_params[1])
    assert not np.array_equal(validated_params[1], validated_params[3])
    assert result.history[0].active_fraction > result.history[-1].active_fraction == 0
    assert not result.history[-1].is_collapsed


def test_collapse_is_reported(capsys):
    result, _ = train_linear(np.ones((4, 2), np.float32), (0, 0, 1, 1))
    (record,) = result.history
    assert (record.loss, record.active_fraction) == (pytest.approx(0.2), 1)
    assert record.is_collapsed
    assert "collapsed" in capsys.readouterr().err


def test_absence_of_triplets_is_reported(capsys):
    result, _ = train_linear(POINTS[:3], (0, 1, 2))
    assert result.history[0].active_fraction is None
    assert "no triplet exists" in capsys.readouterr().err


def test_divergence_raises():
    with pytest.raises(FloatingPointError, match=r"training diverged \(toy, epoch 1\)"):
        train_linear(POINTS * np.nan, (0, 0, 1, 1))


def test_schedule_warms_up_to_learning_rate_and_decays_to_zero():
    hyperparameters = {"learning_rate": 0.5, "weight_decay": 0.0}
    optimizer = EmbeddingTrainer(schedule_steps=40).build_optimizer(hyperparameters)
    params, update = np.zeros(1, np.float32), jax.jit(optimizer.update)
    state, step_sizes = optimizer.init(params), []
    for _ in range(41):  # With a constant gradient, Adam's step size is the learning rate.
        updates, state = update(np.ones(1, np.float32), state, params)
        step_sizes.append(-updates.item())
    actual = np.take(step_sizes, [0, 1, 2, 21, 40])
    np.testing.assert_allclose(actual, [0, 0.25, 0.5, 0.25, 0], atol=1e-4)
