"""Stochastic scores: the noise, and values and gradients against plain loops."""

import runpy
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.console.options import configured
from experiments.errors import InputError
from experiments.harness.trials import get_search_space
from experiments.training import Batch
from experiments.training.batch import pad_to_bucket
from experiments.training.course.adapter import CourseClassRanker
from experiments.training.stochastic_scores import StochasticScores

LABELS = np.float32([2, 0, 1, 0, 1])
FEATURES = np.float32(np.random.default_rng(0).normal(size=(5, 3)))
OPTIONS = {"score_noise": 0.7, "score_draws": 3}


def compute_listnet(scores):
    """Return the loss and dloss/dscores."""
    probabilities, targets = np.exp(scores) / sum(np.exp(scores)), LABELS / sum(LABELS)
    return -sum(targets * np.log(probabilities)), probabilities - targets


def compute_ranknet_lambdas(scores):
    lambdas = np.zeros(len(scores))
    for i, j in np.ndindex(len(scores), len(scores)):
        if LABELS[i] > LABELS[j]:
            lambdas[i] -= 1 / (1 + np.exp(scores[i] - scores[j]))
            lambdas[j] += 1 / (1 + np.exp(scores[i] - scores[j]))
    return lambdas


def run_step(ranker):
    """Return a linear scorer's scores, their noise, and the step's loss and weight gradient."""
    ranker = configured(replace(ranker, hidden=()), OPTIONS)
    state = ranker.init_state(np.random.RandomState(0), 3)
    batch = pad_to_bucket(Batch.from_query(LABELS, FEATURES))._replace(key=jax.random.key(1))
    loss, grads = jax.jit(ranker.trainer.compute_gradients)(state, batch)
    noise = np.asarray(ranker.stochastic_scores.sample_noise(batch.key, batch.mask.shape))
    assert noise.shape == (3, 32) and noise.all()
    return FEATURES @ np.ravel(state.params["W1"]), noise[:, :5], loss, np.ravel(grads["W1"])


def test_stlistnet_matches_loop_over_draws():
    scores, noise, loss, gradient = run_step(hw3.RANKERS["stlistnet"])
    losses, gradients = zip(*(compute_listnet(scores + draw) for draw in noise), strict=True)
    assert loss == pytest.approx(np.mean(losses), rel=1e-5)
    assert_allclose(gradient, np.mean(gradients, axis=0) @ FEATURES, rtol=1e-4)


def test_lambdas_of_released_hw3_match_loop_over_draws(root):
    released = runpy.run_path(root / "tests/fixtures/release-0.2.0/hw3.py")
    scores, noise, loss, gradient = run_step(released["RANKERS"]["ranknet"])
    lambdas = np.mean([compute_ranknet_lambdas(scores + draw) for draw in noise], axis=0)
    assert loss == pytest.approx(scores @ lambdas / 1000, rel=1e-4)
    assert_allclose(gradient, lambdas @ FEATURES / 1000, rtol=1e-4)


def test_noise_is_centred_and_samples_plackett_luce():
    settings, scores = StochasticScores(score_noise=2, score_draws=32), np.float32([0, 1, 3])
    state, python_draws = hw3.RANKERS["ranknet"].init_state(np.random.RandomState(0), 3), []
    repeated_scores = np.tile(scores, 500)
    settings.average_in_python(lambda s: python_draws.append(s) or s, repeated_scores, state)
    compiled_draws = repeated_scores + np.asarray(settings.sample_noise(jax.random.key(0), (1500,)))
    for draws in (np.reshape(python_draws, (-1, 3)), compiled_draws.reshape(-1, 3)):
        assert_allclose(draws.mean(axis=0), scores, atol=0.08)
        first_rank_rates = np.bincount(draws.argmax(axis=1)) / len(draws)
        assert_allclose(first_rank_rates, np.exp(scores / 2) / sum(np.exp(scores / 2)), atol=0.015)


def create_course_ranker(**methods):
    course_class = type("Student", (hw3.CourseRanker,), {"rankers": hw3.RANKERS, **methods})
    fields = {name: v for name, v in vars(hw3.RANKERS["ranknet"]).items() if "trainer" not in name}
    return CourseClassRanker(**fields, course_class=course_class)


@pytest.mark.parametrize("is_method", [False, True])
def test_python_lambdas_receive_each_draw(is_method, make_queries):
    queries, received = make_queries().values()[:1], []

    def record_scores(labels, scores):
        received.append(scores)
        return np.zeros(len(scores))

    ranker = hw3.from_lambdas(record_scores)
    if is_method:
        ranker = create_course_ranker(lambda_function=staticmethod(record_scores))
    model = hw3.train(queries, algorithm=ranker, epochs=2, **OPTIONS)
    noise = np.array(received) - model.predict(queries)  # Zero lambdas leave the weights unchanged.
    assert len(np.unique(noise[:, 0])) == len(noise) == 2 * 3
    assert noise.std() == pytest.approx(0.7 * np.pi / 6**0.5, rel=0.3)


def test_noise_is_rejected_if_student_computes_the_scores(make_queries):
    ranker = create_course_ranker(train_once=lambda *args: 0.0)
    with pytest.raises(InputError, match="score_noise cannot reach"):
        hw3.train(make_queries(), algorithm=ranker, epochs=1, score_noise=1)


def test_tune_searches_noise_only_where_it_is_the_default():
    assert "score_noise" in get_search_space(hw3.RANKERS["stlistnet"])
    assert "score_noise" not in get_search_space(hw3.RANKERS["listnet"])
