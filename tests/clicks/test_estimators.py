"""The counterfactual estimators on hand-computed logs, and their intervals and decisions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from experiments.clicks import estimators, propensity
from experiments.clicks.comparison import compare_rankers
from experiments.clicks.rank_lists import RankLists
from experiments.clicks.settings import EstimatorSettings

D2 = 1 / np.log2(3)  # The discount of rank 2.
EXAMINATION = np.array([1, 0.5])

# Query 0 has three pages of the documents 0, 1 and 2. Query 1 has one page of 3 and 4.
PAGES = np.array([[0, 1], [0, 1], [1, 2], [3, 4]])
CLICKS = np.array([[1, 0], [0, 1], [0, 1], [1, 0]])
# Clicks are 1, 1, 1, 1, 0 and exposures are 2, 2, 0.5, 1, 0.5, so the gains are 0.5, 0.5, 2, 1, 0.
SCORES = np.array([2.0, 1, 3, 0, 1])  # Ranks 2, 0, 1, and 4, 3.
LOGGED_DCG = 2 * (0.5 + 0.5 * D2) + (0.5 + 2 * D2), 1
MODEL_DCG = 3 * (2 + 0.5 * D2), D2


def create_lists(pages, clicks, queries, cutoff=10, propensities=None):
    lists = np.repeat(queries, pages.shape[1])
    return RankLists.from_impressions(
        items=pages.ravel(),
        lists=lists,
        queries=lists,
        ranks=np.tile(np.arange(pages.shape[1]), len(pages)),
        clicks=clicks.ravel(),
        cutoff=cutoff,
        propensities=propensities,
    )


def estimate(scores=SCORES, lists=None, examination=EXAMINATION, **options):
    lists = lists or create_lists(PAGES, CLICKS, [0, 0, 0, 1])
    return estimators.estimate_rankers(lists, [scores], examination, EstimatorSettings(**options))


def test_ips_matches_hand_computation():
    logged, model = estimate(estimator="ips")
    assert_allclose([logged.value, model.value], [sum(LOGGED_DCG) / 4, sum(MODEL_DCG) / 4], 1e-6)
    click_weights = np.array([3 * D2 / 2, 3 / 0.5, D2])  # Of the documents 0, 2 and 3.
    expected = click_weights.sum() ** 2 / (click_weights**2).sum()
    assert model.effective_clicks == pytest.approx(expected)
    by_query = estimate(estimator="ips", average="queries")[1]
    assert by_query.value == pytest.approx((MODEL_DCG[0] / 3 + MODEL_DCG[1]) / 2)


def test_snips_matches_hand_computation_at_any_propensity_scale():
    total_gain = 3 * (0.5 + 0.5 + 2) + 1
    for scale in (1, 0.1):
        model = estimate(estimator="snips", examination=scale * EXAMINATION)[1]
        assert model.value == pytest.approx(sum(MODEL_DCG) / total_gain)


def test_clipping_and_doubly_robust_match_hand_computation(monkeypatch):
    """With max_weight 3, query 0 divides by at least 3 pages / 3, which affects only document 2."""
    clipped = estimate(estimator="ips", max_weight=3)[1]
    assert clipped.value == pytest.approx((3 * (1 + 0.5 * D2) + D2) / 4)
    monkeypatch.setattr(estimators, "predict_attractiveness", lambda *_: np.full(5, 0.4))
    gain = 0.4 + (1 - 0.4 * 0.5) / 1
    assert estimate(max_weight=3)[1].value == pytest.approx((3 * (gain + 0.5 * D2) + D2) / 4)


def test_unshown_document_gets_regression_only_in_doubly_robust(monkeypatch):
    monkeypatch.setattr(estimators, "predict_attractiveness", lambda *_: np.full(6, 0.4))
    lists, order = create_lists(PAGES, CLICKS, [0, 0, 0, 1]).add_unshown_items(np.array([0]))
    scores = np.r_[SCORES, 9][order]
    (logged, robust), (_, ips) = estimate(scores, lists), estimate(scores, lists, estimator="ips")
    assert ips.value == pytest.approx((3 * 2 * D2 + D2) / 4)
    assert robust.value == pytest.approx(ips.value + 3 * 0.4 / 4)
    assert (logged.unshown_fraction, robust.unshown_fraction) == (0, pytest.approx(3 / 8))


def test_ties_cutoff_and_row_propensities_match_hand_computation():
    tied = estimate(np.zeros(5), estimator="ips")[1]
    assert tied.value == pytest.approx((1 + D2) * (3 * 3 / 3 + 1 / 2) / 4)
    top_one = create_lists(PAGES, CLICKS, [0, 0, 0, 1], cutoff=1)
    assert_allclose([e.value for e in estimate(lists=top_one, estimator="ips")], [2.5 / 4, 6 / 4])
    propensities = np.array([1, 1, 0.25, 1, 1, 0.1, 0.5, 1])  # Gains 0.8, 1 / 3, 10, 2 and 0.
    lists = create_lists(PAGES, CLICKS, [0, 0, 0, 1], propensities=propensities)
    expected = (3 * (10 + 0.8 * D2) + 2 * D2) / 4
    assert estimate(lists=lists, estimator="ips")[1].value == pytest.approx(expected)


@pytest.mark.parametrize("name", ["ips", "snips"])
def test_elasticities_match_finite_differences(name):
    before, after = (estimate(estimator=name, examination=EXAMINATION * [1, f]) for f in (1, 1.01))
    for first, second in zip(before, after, strict=True):
        expected = np.log(second.value / first.value) / np.log(1.01)
        assert first.elasticities[1] == pytest.approx(expected, abs=0.005)


def simulate_lists(rng, query_count, noise=1.0, page_count=20):
    """Four documents, logged in the reverse order of their mean attractiveness."""
    attractiveness = rng.random((query_count, 4)) * [0.2, 0.4, 0.6, 0.8]
    queries = np.arange(query_count).repeat(page_count)
    order = np.argsort(np.arange(4) + rng.normal(0, noise, (len(queries), 4)))
    pages = order + 4 * queries[:, None]
    clicks = rng.random(pages.shape) < attractiveness.ravel()[pages] / np.arange(1, 5) ** 2
    return create_lists(pages, clicks, queries), np.tile(np.arange(4.0), query_count)


def compare(lists, scores, trained_names=(), **options):
    estimated = None if "propensities" in options else propensity.estimate_from_counts(lists.counts)
    return compare_rankers(lists, scores, EstimatorSettings(**options), estimated, trained_names)


def test_intervals_cover_true_values():
    rng, is_covered, is_rank_covered = np.random.default_rng(0), [], []
    expected = np.array([0.4, 0.3, 0.2, 0.1]) @ (1 / np.log2(np.arange(2, 6)))
    for _ in range(20):
        lists, scores = simulate_lists(rng, 200)
        low, high = compare(lists, {"model": scores})["results"][1]["interval"]
        is_covered.append(low < expected < high < 2 * low)
        low, high = propensity.estimate_from_counts(lists.counts).intervals[2]
        is_rank_covered.append(low < 1 / 9 < high < 2 * low)
    assert np.mean(is_covered) >= 0.85 and np.mean(is_rank_covered) >= 0.85


def test_decision_needs_evidence():
    rng = np.random.default_rng(0)
    lists, scores = simulate_lists(rng, 300)
    pairs = compare(lists, {"model": scores, "copy": scores})["pairs"]
    assert [(pair["first"], pair["second"], pair["decision"]) for pair in pairs] == [
        ("model", "copy", "cannot decide"),
        ("model", "logged", "better"),
        ("copy", "logged", "better"),
    ]
    assert pairs[0]["interval"] == [0, 0]

    def get_reason(lists, scores, **options):
        return compare(lists, {"model": scores}, **options)["pairs"][0]["reason"]

    assert get_reason(lists, scores, trained_names=["model"]) == "model was trained on this log"
    assert get_reason(lists, -scores, trained_names=["model"]) is None  # It loses nonetheless.
    given = {"propensities": 1 / np.arange(1, 5) ** 2}
    assert "number of queries" in get_reason(*simulate_lists(rng, 5, page_count=2000))
    assert "sample size" in get_reason(*simulate_lists(rng, 30, page_count=2), **given)
    fixed = simulate_lists(rng, 300, noise=0)
    assert get_reason(*fixed) == propensity.FIXED_ORDER_MESSAGE
    assert get_reason(*fixed, **given) is None

    for unshown_count, options, message in [
        (3, {}, "never showed most"),
        (2, {"estimator": "ips"}, "depends on documents that the log never showed"),
    ]:
        extended, order = lists.add_unshown_items(np.arange(300).repeat(unshown_count))
        extended_scores = np.r_[scores, np.full(300 * unshown_count, 9)][order]
        assert message in get_reason(extended, extended_scores, **given, **options)
