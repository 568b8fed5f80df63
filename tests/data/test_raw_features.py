"""Training on raw features under default settings. The tests share one compiled data shape."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.io.folds import load_folds
from query import Queries, Query, load_queries

ROW_COUNT = 480
QIDS = np.arange(ROW_COUNT) // 16


def draw_features(seed=0):
    return np.random.default_rng(seed).random((ROW_COUNT, 5))


def run_first_fold(features, labels, epochs=60, **options):
    queries = Queries.from_arrays(features, labels, QIDS)
    return hw3.cross_validate(queries, fold=1, epochs=epochs, **{"patience": 0} | options)


@pytest.mark.parametrize("copy_count", [9, 2])
def test_trains_on_duplicate_queries(make_queries, copy_count):
    first, *others = make_queries()
    copies = [Query(f"copy{index}", first.features, first.labels) for index in range(copy_count)]
    queries = Queries.of(copies if copy_count == 9 else [*copies, *others[1:]])
    assert hw3.ndcg(hw3.train(queries, epochs=40).predict([first]), first.labels) > 0.9


def test_learns_from_feature_that_is_constant_within_queries():
    x = draw_features() * [1, 0, 0, 0, 0]
    x[:, 1] = QIDS % 2
    labels = np.digitize(np.where(x[:, 1], x[:, 0], 1 - x[:, 0]), [0.5, 0.8])
    x[x[:, 0].argmax(), 0] = 1.000001
    assert run_first_fold(x, labels).mean_ndcg > 0.99


@pytest.mark.parametrize("max_float64_cells", [2**24, 0], ids=["float64", "mixed precision"])
def test_learns_from_last_digit_of_date(write_queries, tmp_path, monkeypatch, max_float64_cells):
    monkeypatch.setattr("experiments.data.features.MAX_FLOAT64_CELLS", max_float64_cells)
    x, labels = np.zeros((ROW_COUNT, 5)), draw_features()[:, 0] > 0.7
    x[:, 0] = 20240311 + labels
    path = write_queries(tmp_path / "dates.txt", Queries.from_arrays(x, labels, QIDS))
    assert hw3.cross_validate(path, fold=1, epochs=60, patience=0).mean_ndcg == pytest.approx(1)


def test_trains_on_missing_values_and_sentinels_and_counts_them():
    x = draw_features() * 50
    labels = np.digitize(x[:, 0], [25, 40])
    x[x[:, 0].argmax(), 0], x[::4, 1], x[:3, 0] = 1.79769313486e308, np.nan, np.nan
    result = run_first_fold(x, labels)
    assert result.mean_ndcg > 0.95
    assert result.notes[0].startswith("123 feature values are missing")
    assert result.notes[1].startswith("1 feature value is too large")


def test_trains_on_hashed_features_and_ignores_unseen_ones(tmp_path):
    indices = np.random.default_rng(0).choice(2**20, 12, replace=False) + 1
    choices = np.random.default_rng(1).integers(0, 6, (ROW_COUNT, 2)) + np.array([0, 6])
    lines = [
        f"{int(first < 2)} qid:{qid} {indices[first]}:1 {indices[second]}:3"
        for qid, (first, second) in zip(QIDS, choices, strict=True)
    ]
    (path := tmp_path / "hashed.txt").write_text("\n".join(lines) + "\n")
    hw3.train(path, epochs=10).save(tmp_path / "model.npz")
    model = hw3.load_model(tmp_path / "model.npz")
    scores = model.predict(path)
    assert model.params["W1"].shape == (12, 200) and hw3.evaluate(path, scores)["ndcg"] > 0.999
    path.write_text("".join(f"{line} 16777216:1\n" for line in lines))
    assert_array_equal(model.predict(path), scores)


def test_letor_csv_and_parquet_give_equal_ndcg(run_cli, tmp_path, write_queries):
    pandas, _ = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    x = (draw_features() * 90).round(3)
    labels = np.digitize(x[:, 0] + 60 * draw_features(1)[:, 0], [70, 110])
    table = pandas.DataFrame(x).add_prefix("f").assign(q=QIDS, y=labels)
    table.to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    table.to_parquet(tmp_path / "a.parquet")
    write_queries(tmp_path / "a.txt", Queries.from_arrays(x, labels, QIDS))
    expected = run_first_fold(x, labels, epochs=3).mean_ndcg
    for name in ("a.txt", "a.csv", "a.parquet"):
        columns = [] if name == "a.txt" else ["--qid", "Q", "--label", "y"]
        out = run_cli("--data", tmp_path / name, *columns, "--fold", 1, "--epochs", 3, "--json").out
        assert json.loads(out)["results"][0]["mean_ndcg"] == expected


def test_train_once_loop_learns_from_raw_mslr(real_data):
    folded, values = load_folds(real_data / "mslr"), []
    for splits in folded.splits.values():
        train, test = (
            Queries.from_dataset(folded.dataset.select(splits[role].indices))
            for role in ("train", "test")
        )
        ranker, rng = hw3.LambdaRankHW(136, seed=0), np.random.default_rng(0)
        for _ in range(10):
            for query in map(train.get_query, rng.permutation(len(train)).tolist()):
                ranker.train_once(query.get_feature_vectors(), query, query.get_labels())
        values.append(ranker.ndcg(test).mean())
    assert np.mean(values) > 0.41


def test_default_settings_learn_from_raw_mslr(real_data):
    """With 86 queries, NDCG varies by about 0.01 between seeds."""
    result = hw3.cross_validate(real_data / "mslr", seeds=2)
    assert result.mean_ndcg >= 0.42
    model, queries = result.folds[0].model, load_queries(real_data / "mslr/S5.txt.gz")
    single_rows = [Query(0, queries[0].features[row : row + 1]) for row in range(8)]
    assert_allclose(model.predict(single_rows), model.predict(queries)[:8], atol=1e-5)
