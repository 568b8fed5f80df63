"""On seeded random tables with every column type, all ways of scoring give the same scores."""

import json
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.serving.client import encode_cell
from experiments.serving.export import export

pandas = pytest.importorskip("pandas")
lightgbm = pytest.importorskip("lightgbm")
pytest.importorskip("pyarrow")
pytest.importorskip("sklearn")

from experiments.estimator import RankingEstimator  # noqa: E402

ROW_COUNT, QUERY_LENGTH = 1200, 30
DATE_FORMATS = ("%d %b %Y", "%d.%m.%Y", "%m/%d/%Y %I:%M %p", "%B %d, %Y", "%Y/%m/%d")
AMOUNT_FORMATS = ("${:,.2f}", "{:.1f} €", "(£{:.2f})", "USD {:.2f}")
CASES = [("lambdamart", 1), ("gbrank", 2), ("lambdamart", 3), ("lambdarank", 0)]  # With seeds.
DECLARED = ["shop", "is new", "zip"]


def draw_table(seed):
    """Return a frame as a user holds it, and the numbers that its numeric columns stand for."""
    rng = np.random.default_rng(seed)
    levels = rng.integers(0, 4, (12, ROW_COUNT))
    days, times = (
        pandas.Timestamp("2024-01-25") + pandas.to_timedelta(values, unit)
        for values, unit in ((levels[0] * 13, "D"), (levels[1], "s"))
    )
    amount_format, amounts = AMOUNT_FORMATS[seed % len(AMOUNT_FORMATS)], 900.5 + 200 * levels[2]
    conditions = np.array([["new", "NEW"], ["None", "None"], ["used", " Used"], ["NA", "télé"]])
    frame = pandas.DataFrame(
        {
            "day": days.strftime(DATE_FORMATS[seed % len(DATE_FORMATS)]),
            "time": times,
            "price": list(map(amount_format.format, amounts)),
            "discount": [f"{12.5 * level:g}%" for level in levels[3]],
            "in stock": levels[4] > 1,
            "step": levels[5] * 0.2,
            "views": 2**25 + levels[6],
            "bm25": np.exp(levels[7] + rng.random(ROW_COUNT)),
            "condition": conditions[levels[8], rng.integers(0, 2, ROW_COUNT)],
            "shop": np.array([3, 7, 10, 20])[levels[9]],
            "is new": levels[10] > 1,
            "zip": np.array(["007", "010", "1a", "200"])[levels[11]],
        }
    )
    for name in ("day", "time", "price", "discount", "step", "bm25", "condition"):
        frame[name] = frame[name].mask(rng.random(ROW_COUNT) < 0.05)
    epoch, second = pandas.Timestamp(0), pandas.Timedelta(1, "s")
    numbers = {
        "day": (days - epoch) / second,
        "time": (times - epoch) / second,
        "price": amounts * (-1 if amount_format.startswith("(") else 1),
        "discount": levels[3] / 8,
    }
    numbers = pandas.DataFrame(numbers).mask(frame[list(numbers)].isna())
    frame = frame.astype(dict.fromkeys(DECLARED, "category")).iloc[:, rng.permutation(12)]
    grades = ((levels > 1).sum(axis=0) - 3).clip(0, 6)
    return frame.assign(query=np.arange(ROW_COUNT) // QUERY_LENGTH, grade=grades), numbers


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    """A directory with the model and one query's rows, those rows, and their expected scores."""
    (algorithm, seed), directory = request.param, tmp_path_factory.mktemp("case")
    table, numbers = draw_table(seed)
    train, served = table[:-200], table[-200:].assign(query=0, step=np.arange(200) % 8 * 0.1)
    served.loc[served.index[:2], "condition"] = ["refurbished", "New"]
    train.to_csv(directory / "judgments.csv", index=False)
    served.drop(columns="grade").iloc[:, ::-1].to_csv(directory / "candidates.csv", index=False)
    options = {"algorithm": algorithm, "epochs": 10}
    model = hw3.train(
        directory / "judgments.csv", qid="query", label="grade", categories=DECLARED, **options
    )
    model.save(directory / "model.npz")
    expected = model.predict(directory / "candidates.csv")
    assert hw3.ndcg(expected, served["grade"]) > 0.6
    return {
        "directory": directory,
        "model": model,
        "options": options,
        "train": train,
        "served": served,
        "numbers": numbers[-200:],
        "expected": expected,
    }


def assert_scores_match(actual, case):
    assert_allclose(actual, case["expected"], rtol=0, atol=1e-4)


def test_reloaded_model_matches_on_every_source(case, run_cli):
    directory, served = case["directory"], case["served"]
    served.to_parquet(directory / "candidates.parquet")
    for name in ("candidates.csv", "candidates.parquet"):
        output = run_cli("predict", directory / "model.npz", directory / name).out
        assert_scores_match(np.float32(output.split()), case)
    assert_scores_match(hw3.load_model(directory / "model.npz").predict(served), case)


def test_estimator_matches(case):
    train = case["train"]
    estimator = RankingEstimator(**case["options"])
    estimator.fit(train, train["grade"].to_numpy(), qid=train["query"].to_numpy())
    assert_scores_match(pickle.loads(pickle.dumps(estimator)).predict(case["served"]), case)


def test_documented_onnx_client_matches(case, root, monkeypatch):
    pytest.importorskip("jax2onnx")
    monkeypatch.chdir(case["directory"])
    export(case["model"], "model.onnx")
    page, namespace = (root / "docs/serving.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    assert_scores_match(namespace["scores"], case)
    invalid_cells = [("day", "45355"), ("time", "20240304"), ("time", "1701010112345")]
    for column, cell in [*invalid_cells, ("discount", "50"), ("bm25", "5%"), ("price", "¥5")]:
        with pytest.raises(ValueError, match=f"{column}: expected the type"):
            encode_cell(cell, column, namespace["metadata"])


@pytest.mark.parametrize("case", CASES[:-1], indirect=True)
def test_lightgbm_matches_on_frame_and_on_encoded_cells(case):
    export(case["model"], path := case["directory"] / "trees.txt")
    booster = lightgbm.Booster(model_file=path)
    assert booster.feature_importance().all()
    metadata = json.loads(re.search(r"(?m)^hw3_metadata:(.*)", path.read_text())[1])
    columns = metadata["columns"]
    frame = case["served"].assign(**case["numbers"]).astype({"condition": "category"})[columns]
    assert_scores_match(booster.predict(frame, num_threads=1), case)
    cells = pandas.read_csv(case["directory"] / "candidates.csv", dtype=str, na_filter=False)
    rows = [[encode_cell(cell, name, metadata) for cell in cells[name]] for name in columns]
    assert_scores_match(booster.predict(np.transpose(rows), num_threads=1), case)
