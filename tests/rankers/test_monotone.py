"""Monotone constraints for trees."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.errors import InputError
from experiments.serving.export import export
from experiments.settings.rankers import TreeSettings
from query import Queries

lightgbm = pytest.importorskip("lightgbm")
pandas = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

OPTIONS = {"qid": "query", "label": "grade", "epochs": 6, "leaves": 16}


@pytest.fixture(scope="module")
def frame():
    """The grade oscillates in `rating` and in `price, net`."""
    rng = np.random.default_rng(0)
    rating, price, colour = *rng.random((2, 800)), rng.choice(["red", "blue", "green"], 800)
    signal = np.sin(9 * rating) + 2 * rating + np.sin(9 * price) - 2 * price + (colour == "red")
    columns = {"query": np.arange(800) // 20, "colour": colour, "rating": rating}
    return pandas.DataFrame(
        columns | {"price, net": price, "grade": np.digitize(signal, [0, 1, 2])}
    )


def compute_steps(model, frame, column):
    """Return the changes of 30 rows' scores, as `column` rises from 0 to 1."""
    rows = frame.loc[np.repeat(np.arange(30), 40), ["colour", "rating", "price, net"]]
    scores = model.predict(rows.assign(**{column: np.tile(np.linspace(0, 1, 40), 30)}))
    return np.diff(scores.reshape(30, 40))


@pytest.mark.parametrize("algorithm", ["lambdamart", "gbrank"])
def test_scores_follow_constraints_also_after_continued_training(algorithm, frame):
    unconstrained = hw3.train(frame, None, algorithm, **OPTIONS)
    assert compute_steps(unconstrained, frame, "rating").min() < -0.01
    model = hw3.train(frame, None, algorithm, monotone="price, net:-1,Rating:+1", **OPTIONS)
    for constrained in (model, hw3.train(frame, init_model=model, **OPTIONS)):
        steps = [compute_steps(constrained, frame, name) for name in ("rating", "price, net")]
        assert steps[0].min() >= 0 and steps[0].max() > 0.01
        assert steps[1].max() <= 0 and steps[1].min() < -0.01
    with pytest.raises(InputError, match="monotone cannot change"):
        hw3.train(frame, init_model=unconstrained, monotone={"rating": 1}, **OPTIONS)


@pytest.mark.parametrize("options", [["901:-1"], ["900:-1", "--zero-based"]])
def test_feature_number_selects_column_of_sparse_file(options, run_cli, tmp_path):
    values, offset = np.random.default_rng(0).integers(1, 6, (400, 2)), len(options) == 1
    lines = [
        f"{a // 2 + b // 2} qid:{row // 20} {7 + offset}:{a} {900 + offset}:{b}\n"
        for row, (a, b) in enumerate(values)
    ]
    (data_path := tmp_path / "train.txt").write_text("".join(lines))
    command = "train", data_path, "--algo", "lambdamart", "--epochs", 2, "--monotone", *options
    run_cli(*command, "--model", tmp_path / "model.npz")
    model, x = hw3.load_model(tmp_path / "model.npz"), np.zeros((10, 901))
    assert model.scaling.sparse
    x[:, [7, 900]] = [(3, b) for b in range(1, 6)] + [(a, 3) for a in range(1, 6)]
    scores = model.predict(x)
    assert np.diff(scores[:5]).max() <= 0 < scores[9] - scores[5]
    export(model, tmp_path / "model.txt")
    assert_allclose(lightgbm.Booster(model_file=tmp_path / "model.txt").predict(x), scores, 1e-5)


def test_text_list_and_dictionary_are_equivalent():
    for value in ("b:-1, a,1:1,c:0", ["a,1:+1", "b:-1"], {"b": -1, "a,1": 1, "c": 0}):
        assert TreeSettings(monotone=value).monotone == ("a,1:+1", "b:-1")


@pytest.mark.parametrize(
    ("algorithm", "monotone", "message"),
    [
        ("lambdamart", "rating", "must be a list of COLUMN:\\+1"),
        ("lambdamart", "rating:2", "must be a list of COLUMN:\\+1"),
        ("lambdamart", [1, 0, -1], "must be a list of COLUMN:\\+1"),
        ("lambdamart", "stars:+1", "'stars' is not a feature"),
        ("lambdamart", "colour:+1", "holds categories"),
        ("lambdamart", "rating:+1,rating:-1", "both"),
        ("lambdarank", "rating:+1", "lambdarank cannot guarantee"),
        ("lambdamart,blend", "rating:+1", "blend cannot guarantee"),
    ],
)
def test_invalid_constraint_is_rejected(algorithm, monotone, message, frame):
    with pytest.raises(InputError, match=message):
        hw3.cross_validate(frame, algorithm, fold=1, monotone=monotone, **OPTIONS)


def test_unnamed_features_are_numbered_from_one(frame):
    queries = Queries.from_arrays(frame[["rating"]].to_numpy(), frame["grade"], frame["query"])
    with pytest.raises(InputError, match="a number from 1 to 1, got '0'"):
        hw3.train(queries, None, "lambdamart", monotone={0: 1}, epochs=1)
