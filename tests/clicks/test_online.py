"""PDGD and the federated algorithms, with simulated clients."""

import itertools
import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from experiments.clicks import federated, online, studies
from experiments.clicks.settings import UserSettings
from experiments.console.options import configured
from experiments.data.scaling import Scaling
from experiments.training import Fold, Part
from query import Query, load_queries

LEARNERS = online.LEARNERS | federated.LEARNERS


def test_pdgd_gradient_matches_paper():
    rng = np.random.default_rng(0)
    scores, page = np.float32(rng.normal(0, 2, 14)), rng.permutation(12)[:10]
    mask, clicks = np.arange(14) < 12, np.isin(np.arange(10), [1, 4])

    def compute_probability(ranking):
        odds = np.exp(np.float64(scores[mask]))
        remaining = [odds.sum() - odds[ranking[:rank]].sum() for rank in range(len(ranking))]
        return np.prod(odds[ranking] / remaining)

    expected = np.zeros(14)
    for i, j in itertools.product([1, 4], [0, 2, 3, 5]):
        swapped = page.copy()
        swapped[[i, j]] = page[[j, i]]
        rho = 1 / (1 + compute_probability(page) / compute_probability(swapped))
        p = 1 / (1 + np.exp(scores[page[j]] - scores[page[i]]))
        expected[page[[i, j]]] -= rho * p * (1 - p) * np.array([1, -1])
    compute_gradient = jax.jit(jax.grad(online.compute_pdgd_loss))
    assert_allclose(compute_gradient(scores, mask, page, clicks), expected, atol=1e-6)
    assert np.isfinite(compute_gradient(1000 * scores, mask, page, clicks)).all()


def test_max_rr_estimate_matches_formula():
    part = Part.of([Query(qid, np.zeros((3, 1)), [0, 1, 2]) for qid in range(40)], Scaling(1))
    user = UserSettings(user="navigational", top_grade=2)
    actual = online.estimate_max_rr(part, np.tile([3.0, 2, 1], 40), user)
    assert actual == pytest.approx(0.05 + 0.95 * 0.5 / 2 + 0.95 * 0.5 * 0.95 / 3, abs=0.005)


@pytest.mark.parametrize("name", LEARNERS)
def test_training_depends_on_labels_only_through_clicks(name, make_queries):
    """The threshold user treats grades 1 and 2 alike, so swapping them must change nothing."""
    options = {"user": "threshold", "impressions": 300, "rounds": 30, "clients": 10}
    learner, weights = configured(LEARNERS[name], options), []
    for swap_grades in (False, True):
        queries = make_queries(sizes=(3, 20)).values()
        for index, query in enumerate(queries if swap_grades else ()):
            query.set_labels((3 - query.labels) % 3 if index < 20 else query.labels[::-1])
        fold = Fold(*(Part.of(q, Scaling(5)) for q in (queries[:20], queries[20:25], queries[25:])))
        weights.append(online.run_fold(learner, fold).model.params["W1"][:, 0])
    assert_array_equal(*weights)
    assert (weights[0].argmax(), weights[0].argmin()) == (0, 1)  # The features behind the labels.


@pytest.mark.parametrize("command", ["online", "federated"])
def test_batch_queries_is_rejected(run_clicks, folds, command):
    assert "--batch-queries" in run_clicks(command, "--batch-queries", 2, status=2).err
    with pytest.raises(ValueError, match="batch_queries is not a setting"):
        getattr(studies, command)(folds, algorithm="all", batch_queries=2)


def test_randomized_response_has_stated_distribution():
    ranker = configured(LEARNERS["foltr-es"], {"truth": 0.5})
    keys = jax.random.split(jax.random.key(0), 40_000)
    reports = jax.jit(jax.vmap(lambda key: ranker.randomize_response(np.float32(1 / 3), key)))(keys)
    frequencies = [np.mean(np.asarray(reports) == value) for value in federated.MAX_RR_VALUES]
    assert_allclose(frequencies, [0.05] * 3 + [0.5] + [0.05] * 7, atol=0.008)
    assert f"{math.log(10):.4g}-locally" in ranker.describe_privacy(5)


def test_total_noise_is_laplace_even_if_clients_drop_out(make_queries):
    ranker = configured(LEARNERS["fpdgd"], {"clip": 0.01, "noise": 2, "clients": 4, "top_grade": 2})
    part = Part.of(make_queries(4, features=199), Scaling(199))
    clients = federated.Clients.from_part(part, range(4), 0)
    state = ranker.init_state(np.random.RandomState(0), 199)
    updates = [ranker.run_clients(clients, state, number)[0][0] for number in range(50)]
    for client_count in (4, 1):
        means = [ranker.apply_updates(state, [u[:client_count]]).params["W1"] for u in updates]
        sums = client_count * np.array(means)
        assert (np.abs(sums).mean(), sums.std()) == pytest.approx((2, 2 * 2**0.5), rel=0.07)
    assert f"{2 * 0.01 * 200**0.5 / 2:.4g}-differentially" in ranker.describe_privacy(199)


def test_federated_reports_guarantee_of_real_clients(run_clicks, folds):
    flags = ["--data", folds, "--fold", 1, "--algo", "foltr-es", "--clients", 2, "--rounds", 2]
    [result] = run_clicks("federated", *flags, "--truth", 0.5, "--json").json["results"]
    assert result["privacy"].startswith("with real clients, foltr-es's report of each page is 2.3")
    assert result["curve"]["impressions"] == [8, 16]


def test_unseeded_clients_get_different_keys(make_queries):
    part = Part.of(make_queries(), Scaling(5))
    first, second = (federated.Clients.from_part(part, [0], None).keys for _ in range(2))
    assert (jax.random.key_data(first) != jax.random.key_data(second)).any()


@pytest.mark.parametrize(
    "options",
    [{"algorithm": "fpdgd", "clip": 1, "noise": 1}, {"algorithm": "foltr-es", "truth": 0.5}],
)
def test_private_algorithms_train_with_x64(folds, options):
    with jax.enable_x64():
        learner = configured(
            LEARNERS[options["algorithm"]], options | {"top_grade": 2, "rounds": 2}
        )
        train = Part.of(load_queries(folds / "Fold1/train.txt"), Scaling(5))
        *_, model = learner.stages(train, train)
    assert model.params["W1"].dtype == np.float32 and np.asarray(model.params["W1"]).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algo", "fpdgd", "--truth", 0.5], "truth is not a setting of fpdgd"),
        (["--interactions", 3], "interactions must be even"),
        (["--scale", "standard"], "would pool"),
        (["--clients", 100_000, "--hidden", 500], "too much memory"),
    ],
)
def test_federated_rejects_invalid_options(run_clicks, folds, flags, message):
    assert message in run_clicks("federated", "--data", folds, *flags, status=2).err
