"""The objectives' invariances, and their values and gradients against independent references."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.console.options import configured
from experiments.rankers.losses import OBJECTIVES
from experiments.rankers.losses.neuralndcg import NeuralNDCG
from experiments.rankers.losses.ordinal import ordinal_loss
from experiments.rankers.losses.pairwise import LAMBDALOSS_MU
from experiments.training import Batch, lists


def convert_to_objective(compute_lambdas):
    @lists.mark_pairwise
    def objective(scores, batch):
        lambdas = compute_lambdas(jax.lax.stop_gradient(scores), batch)
        return lists.attach_gradient(0.0, lambdas, jnp.where(batch.mask, scores, 0))

    return objective


ALL_OBJECTIVES = OBJECTIVES | {
    "pointwise": hw3.pointwise,
    "ranknet": convert_to_objective(hw3.ranknet),
    "lambdarank": convert_to_objective(hw3.lambdarank),
    "ordinal": ordinal_loss,
}


@cache
def create_gradient_function(objective):
    return jax.jit(jax.value_and_grad(objective))


def evaluate_objective(objective, scores, labels, length=48, padding_value=0.0):
    """Return the loss and the gradient of a query that is padded to `length`."""
    count = len(scores)
    scores, labels = (
        np.pad(np.float32(values), (0, length - count), constant_values=padding_value)
        for values in (scores, labels)
    )
    batch = Batch(None, labels, np.arange(length) < count)
    loss, gradient = map(np.asarray, create_gradient_function(objective)(scores, batch))
    assert not gradient[count:].any()
    return float(loss), gradient[:count]


def generate_query(seed, length=20):
    rng = np.random.default_rng(seed)
    return np.float32(rng.normal(size=length)), np.float32(rng.integers(0, 4, length))


def assert_loss_and_gradient_close(actual, expected):
    assert_allclose(actual[0], expected[0], rtol=1e-4, atol=1e-6)
    assert_allclose(actual[1], expected[1], rtol=1e-3, atol=1e-4 * np.abs(expected[1]).max())


@pytest.mark.parametrize("objective", ALL_OBJECTIVES.values(), ids=ALL_OBJECTIVES)
class TestEveryObjective:
    def test_ignores_padding(self, objective):
        for seed, value in enumerate([0, 1e9, np.nan, -np.inf]):
            actual = evaluate_objective(objective, *generate_query(seed), padding_value=value)
            expected = evaluate_objective(objective, *generate_query(seed), length=20)
            assert_loss_and_gradient_close(actual, expected)

    def test_ignores_row_order(self, objective):
        for seed in range(5):
            scores, labels = generate_query(seed)
            order = np.random.default_rng(seed).permutation(20)
            loss, gradient = evaluate_objective(objective, scores, labels)
            actual = evaluate_objective(objective, scores[order], labels[order])
            assert_loss_and_gradient_close(actual, (loss, gradient[order]))

    @pytest.mark.parametrize("scores", [[0, 0, 0], [1e4, -1e4, 0], [1]])
    @pytest.mark.parametrize("labels", [[0, 0, 0], [2, 2, 2], [0, 1000, 1]])
    def test_is_finite_on_extreme_values(self, objective, scores, labels):
        loss, gradient = evaluate_objective(objective, scores, labels[: len(scores)])
        assert np.isfinite([loss, *gradient]).all()

    def test_is_marked_pairwise_only_if_zero_on_equal_labels(self, objective):
        loss, gradient = evaluate_objective(objective, [0.3, -1, 2], [2, 2, 2])
        assert lists.is_pairwise(objective) == (loss == 0 and not gradient.any())

    def test_raises_score_of_relevant_document_at_last_rank(self, objective):
        _, gradient = evaluate_objective(objective, [0.3, 0.2, -0.5], [0, 0, 1])
        assert gradient[2] < 0


@pytest.mark.parametrize("name", ["ranksvm", "listnet", "listmle", "approxndcg", "lambdaloss"])
def test_objective_matches_rax(name):
    rax, (scores, labels) = pytest.importorskip("rax"), generate_query(0)
    if name == "listmle":  # rax breaks ties at random.
        labels = np.random.default_rng(0).permutation(20).astype(np.float32)

    def compute_lambdaloss_weights(*args, **options):
        rho = rax.dcg_lambdaweight(*args, normalize=True, **options)
        delta = rax.dcg2_lambdaweight(*args, normalize=True, **options)
        return (rho + LAMBDALOSS_MU * delta) / len(scores) / np.log(2)  # rax scales by the length.

    def compute_approxndcg(scores, labels, **options):
        return -rax.ndcg_metric(scores / 0.1, labels, rank_fn=rax.utils.approx_ranks, **options)

    loss = {
        "ranksvm": rax.pairwise_hinge_loss,
        "listnet": partial(rax.softmax_loss, label_fn=rax.utils.normalize_probabilities),
        "listmle": rax.listmle_loss,
        "approxndcg": compute_approxndcg,
        "lambdaloss": partial(
            rax.pairwise_logistic_loss, lambdaweight_fn=compute_lambdaloss_weights
        ),
    }[name]
    with jax.numpy_rank_promotion("allow"):
        expected = create_gradient_function(partial(loss, reduce_fn=jnp.sum))(scores, labels)
    assert_loss_and_gradient_close(evaluate_objective(OBJECTIVES[name], scores, labels), expected)


def compute_rankcosine(s, y):
    return (1 - sum(s * y) / np.sqrt(sum(s * s) * sum(y * y))) / 2


def compute_listmle(s, y):
    return sum(np.log(np.exp(s[y <= y[i]]).sum()) - s[i] for i in range(len(s)) if y[i] > min(y))


def compute_neuralndcg(s, y):
    n, distances = len(s), np.abs(s[:, None] - s).sum(axis=0)
    permutation = np.array([np.exp((n + 1 - 2 * r) * s - distances) for r in range(1, n + 1)])
    permutation /= permutation.sum(axis=1, keepdims=True)
    for _ in range(50):
        permutation /= permutation.sum(axis=0)
        permutation /= permutation.sum(axis=1, keepdims=True)
    gains, discounts = 2**y - 1, 1 / np.log2(2 + np.arange(n))
    return -discounts @ permutation @ gains / (discounts @ np.sort(gains)[::-1])


@pytest.mark.parametrize("formula", [compute_rankcosine, compute_listmle, compute_neuralndcg])
def test_objective_matches_numpy_formula(formula):
    scores, labels = (array.astype(float) for array in generate_query(1))
    steps = np.eye(20) * 1e-6
    gradient = [(formula(scores + h, labels) - formula(scores - h, labels)) / 2e-6 for h in steps]
    objective = OBJECTIVES[formula.__name__.removeprefix("compute_")]
    actual = evaluate_objective(objective, scores, labels)
    assert_loss_and_gradient_close(actual, (formula(scores, labels), gradient))


def test_ordinal_loss_sums_cross_entropy_over_grades():
    logits, labels = np.random.default_rng(0).normal(size=(3, 2)), np.float32([0, 2, 1])
    probabilities, targets = 1 / (1 + np.exp(-logits)), np.array([[0, 0], [1, 1], [1, 0]])
    loss = -np.log(np.where(targets, probabilities, 1 - probabilities)).sum() / 3
    actual = create_gradient_function(ordinal_loss)(logits, Batch.from_query(labels))
    assert_loss_and_gradient_close(actual, (loss, (probabilities - targets) / 3))


def test_neuralndcg_sample_of_long_list_includes_best_document():
    scores, labels = generate_query(2, 40)[0], np.arange(40) == 31
    loss, gradient = evaluate_objective(NeuralNDCG(list_length=20), scores, labels)
    rows = np.flatnonzero(gradient)
    assert len(rows) == 20 and 31 in rows
    expected = evaluate_objective(OBJECTIVES["neuralndcg"], scores[rows], labels[rows], length=20)
    assert_loss_and_gradient_close((loss, gradient[rows]), expected)


def test_temperature_option_divides_scores():
    ranker, scores, labels = hw3.RANKERS["approxndcg"], np.array([0.1, 0.3, 0.2]), [2, 0, 1]
    unit_temperature = configured(ranker, {"temperature": 1})
    expected = 10 * unit_temperature.compute_score_gradient(10 * scores, labels)
    assert_allclose(ranker.compute_score_gradient(scores, labels), expected, rtol=1e-4)
