"""`RankingEstimator`, alone and within scikit-learn."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.console.options import get_option_values
from experiments.errors import InputError
from query import Queries

sklearn = pytest.importorskip("sklearn")

from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.model_selection import GridSearchCV, GroupKFold  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import MinMaxScaler  # noqa: E402

from experiments.estimator import RankingEstimator  # noqa: E402

OPTIONS = {"epochs": 15, "batch_queries": 3}


@pytest.fixture(scope="module")
def rows(products):
    """The features, labels and qids, with the queries' rows interleaved."""
    shuffled = products.sample(frac=1, random_state=0)
    return shuffled.iloc[:, 1:-1], shuffled["grade"], shuffled["query"]


@pytest.fixture(scope="module")
def estimator(rows):
    x, y, qid = rows
    return RankingEstimator(**OPTIONS).fit(x, y, qid=qid)


def test_predict_matches_train_in_row_order(estimator, rows):
    x, y, qid = rows
    queries = Queries.from_arrays(x, y, qid)
    expected = hw3.train(queries, **OPTIONS).predict(queries)
    assert estimator.model_.settings["batch_queries"] == 3
    assert_allclose(estimator.predict(x), expected, atol=1e-5)
    assert_array_equal(estimator.predict(x.iloc[:, ::-1], qid=qid), expected)
    assert list(estimator.feature_names_in_) == list(x) and estimator.n_features_in_ == 4


def test_score_is_weighted_mean_ndcg(estimator, rows):
    x, y, qid = rows
    scores = estimator.predict(x, qid=qid)
    expected = hw3.evaluate(Queries.from_arrays(x, y, qid), scores)["ndcg"]
    assert estimator.score(x, y, qid=qid) == pytest.approx(expected)
    assert expected > 0.95
    is_selected = (qid == "q3").to_numpy()
    expected = hw3.ndcg(scores[is_selected], 4 - y[is_selected])
    assert estimator.score(x, 4 - y, is_selected, qid=qid) == pytest.approx(expected)


def test_clone_is_unfitted_and_pickle_keeps_scores(estimator, rows):
    x, clone = rows[0], sklearn.clone(estimator).set_params(l2=0.1)
    assert repr(clone) == "RankingEstimator(batch_queries=3, epochs=15, l2=0.1)"
    with pytest.raises(NotFittedError):
        pickle.loads(pickle.dumps(clone)).predict(x)
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(x), estimator.predict(x))


def test_parameters_are_options_of_all_rankers():
    names = {name for learner in hw3.RANKERS.values() for name in get_option_values(learner)}
    names |= {"init_model", "keep", "date_order"}
    assert RankingEstimator().get_params().keys() == names | {"algorithm", "holdout", "measure"}


def test_grid_search_routes_qids_through_pipeline(rows):
    pytest.importorskip("lightgbm")
    x, y, qid = rows[0][["bm25", "day"]], *rows[1:]
    pipeline = make_pipeline(MinMaxScaler(), RankingEstimator("lambdamart", leaves=2))
    grid = {"rankingestimator__epochs": [1, 20]}
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, cv=GroupKFold(2), error_score="raise")
        search.fit(x, y, groups=qid, qid=qid)
        train, test = next(GroupKFold(2).split(x, y, qid))
        pipeline.set_params(**search.best_params_)
        pipeline.fit(x.iloc[train], y.iloc[train], qid=qid.iloc[train])
        scores = pipeline.predict(x.iloc[test], qid=qid.iloc[test])
    assert search.best_params_ == {"rankingestimator__epochs": 20}
    held_out = Queries.from_arrays(x.iloc[test], y.iloc[test], qid.iloc[test])
    expected = hw3.evaluate(held_out, scores)["ndcg"]
    assert search.cv_results_["split0_test_score"][1] == pytest.approx(expected)


def test_validation_rows_select_epoch(rows):
    pytest.importorskip("lightgbm")
    x, y, qid = rows
    trees = RankingEstimator("lambdamart", epochs=20, leaves=2)
    assert trees.fit(x, y, qid=qid).model_.settings["best_epoch"] == 20
    trees.fit(x, y, qid=qid, X_val=x, y_val=4 - y, qid_val=qid)
    assert trees.model_.settings["best_epoch"] < 20


def test_rejects_invalid_arguments(estimator, rows):
    x, y, qid = rows
    for call, message in (
        (lambda: RankingEstimator().fit(x, y), "enable_metadata_routing"),
        (lambda: RankingEstimator().fit(x, y, qid="query"), "one query id for each row"),
        (lambda: RankingEstimator(leaves=4).fit(x, y, qid=qid), "not a setting of lambdarank"),
        (lambda: RankingEstimator("gbrank", **OPTIONS).fit(x, y, qid=qid), "batch_queries is not"),
        (lambda: RankingEstimator().fit(x, y, qid=qid, X_val=x), "qid_val"),
        (lambda: estimator.predict(x.drop(columns="day")), "no column 'day'"),
        (lambda: estimator.predict(np.zeros((2, 3))), "expecting 4 features"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_weights_and_qids_are_not_features_and_score_reads_qid_column(estimator, rows):
    x, y, qid = rows
    wide = x.assign(query=qid, sample_weight=y + 1.0, group=qid)
    fitted = RankingEstimator(**OPTIONS).fit(wide, y, qid=wide["query"])
    assert list(fitted.feature_names_in_) == list(x)
    assert fitted.score(wide, y) == estimator.score(x, y, qid=qid)


def test_explain_sums_to_predictions_in_row_order(estimator, rows):
    x, qid = rows[0][rows[2] < "q10"], rows[2][rows[2] < "q10"]
    explanation = estimator.explain(x, qid=qid, permutations=1)
    actual = explanation.base + explanation.contributions.sum(axis=1)
    assert explanation.features == list(x)
    assert_allclose(actual, estimator.predict(x), atol=1e-4)


def test_keep_and_date_order_apply_to_frame(rows):
    pytest.importorskip("lightgbm")
    x, y, qid = rows
    x = x[["bm25"]].assign(click_weight=y * 0.5, listed=np.where(y > 1, "02/03/2024", "03/02/2024"))
    options = {"algorithm": "lambdamart", "epochs": 1, "keep": "Click Weight"}
    for date_order, sign in (("dmy", 1), ("mdy", -1)):
        fitted = RankingEstimator(date_order=date_order, **options).fit(x, y, qid=qid)
        assert list(fitted.feature_names_in_) == list(x)
        dates = fitted.explain(x).values[:, 2]
        assert np.sign(dates[y > 1][0] - dates[y <= 1][0]) == sign
    with pytest.raises(InputError, match="keep is an option for a frame"):
        RankingEstimator(**options).fit(x[["bm25"]].to_numpy(), y, qid=qid)
