"""`--split-by`: no model trains or validates on a query that is later than its test queries."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import hw3
from experiments.data.time_splits import split_by_time
from experiments.errors import InputError
from experiments.io.folds import load_folds

pandas = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

OPTIONS = {"qid": "q", "label": "y", "split_by": "day"}


@pytest.fixture(scope="module")
def frame(make_queries):
    """30 queries on 30 days, in another order. Their qid is the number of the day."""
    dataset = make_queries().to_dataset()
    days = np.random.default_rng(0).permutation(30)[dataset.query_indices]
    frame = pandas.DataFrame(dataset.features, columns=list("abcde"))
    dates = np.datetime64("2024-01-20") + days.astype("timedelta64[D]")
    return frame.assign(q=days, y=dataset.labels, day=dates)


@pytest.mark.parametrize("time_count", [2, 3, 7, 1000])
@pytest.mark.parametrize("max_duration", [0, 0.05])
def test_roles_are_in_chronological_order(time_count, max_duration):
    rng = np.random.default_rng(0)
    starts = rng.integers(time_count, size=200) / time_count
    ranges = np.c_[starts, starts + max_duration * rng.random(200)]
    folds = split_by_time("data", ranges, 5)
    assert len(folds) == {2: 1, 3: 1, 7: 5, 1000: 5}[time_count]
    for roles in folds.values():
        for earlier, later in pairwise(roles.values()):
            assert ranges[earlier].max() < ranges[later].min()
    tested = np.concatenate([roles["test"] for roles in folds.values()])
    assert sorted(tested) == np.flatnonzero(starts >= starts[tested].min()).tolist()


def test_table_is_split_by_its_dates(frame, tmp_path, run_cli):
    frame.to_csv(path := tmp_path / "log.csv", index=False, date_format="%d/%m/%Y")
    data = load_folds(path, **OPTIONS)
    days = {role: sorted(map(int, data.get_qids(2, role))) for role in data.splits[2]}
    assert days == {"train": list(range(15)), "vali": [15, 16, 17], "test": [18, 19, 20]}
    assert data.dataset.schema.names == tuple("abcde")
    assert load_folds(path, **OPTIONS, keep="day").dataset.schema.names[-1] == "day"
    flags = "--qid", "q", "--label", "y", "--split-by", "day"
    run_cli("convert", path, tmp_path / "converted", *flags)
    assert load_folds(tmp_path / "converted").get_qids(2, "test") == data.get_qids(2, "test")
    result = json.loads(run_cli("--data", path, *flags, "--epochs", 1, "--json").out)
    assert result["data"]["test_queries"] == 15 and result["data"]["split_by_time"]


def test_train_holds_out_the_latest_queries(frame):
    calls = []

    def record_parts(ranker, train, vali):
        calls.append([sorted(map(int, part.qids)) for part in (train, vali)])
        return hw3.train_and_choose(ranker, train, vali)

    workbench = replace(hw3.WORKBENCH, train_and_choose=record_parts)
    workbench.train(frame, **OPTIONS, epochs=2, holdout=0.2)
    assert calls == [[list(range(24)), list(range(24, 30))], [list(range(30)), []]]


def test_estimator_equals_train(frame):
    pytest.importorskip("sklearn")
    from experiments.estimator import RankingEstimator

    settings = {"epochs": 6, "holdout": 0.2, "measure": "map"}
    estimator = RankingEstimator(**settings).fit(frame, frame.y, qid=frame.q, split_by=frame.day)
    expected = hw3.train(frame, **OPTIONS, **settings).predict(frame)
    assert list(estimator.feature_names_in_) == list("abcde")
    np.testing.assert_array_equal(estimator.predict(frame), expected)
    expected_map = hw3.evaluate(frame, expected, qid="q", label="y")["map"]
    assert estimator.score(frame, frame.y, qid=frame.q) == pytest.approx(expected_map)


def test_invalid_times_are_rejected(frame, folds):
    with pytest.raises(InputError, match="later than some in the vali set"):
        hw3.train(frame[frame.q >= 10], frame[frame.q < 10], **OPTIONS)
    with pytest.raises(InputError, match="two or more times"):
        load_folds(frame.assign(day=1), **OPTIONS)
    with pytest.raises(InputError, match="not that of each document"):
        load_folds(frame.assign(day=frame.a), **OPTIONS)
    with pytest.raises(InputError, match="'day' is empty"):
        load_folds(frame.assign(day=frame.day.where(frame.q != 3)), **OPTIONS)
    with pytest.raises(InputError, match="split_by is an option for a table"):
        load_folds(folds, split_by="1")
