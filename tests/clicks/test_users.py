"""Simulated users and `clicks simulate`."""

import gzip

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.clicks import settings, users

PAGE_COUNT = 20_000
CLICKS_EVERYTHING = {"name": "threshold", "eta": 0, "threshold": 0}


def sample_click_rates(user, labels=(2, 0, 1, 2), top_grade=2, length=4):
    features = np.float32([[0], [0.1], [5], [0.2]])
    page = users.Page(np.float32(labels), np.arange(4) < length, features)
    pages = jax.tree.map(lambda array: np.repeat(array[None], PAGE_COUNT, axis=0), page)
    user_settings = settings.UserSettings(user=user, top_grade=top_grade)
    return np.mean(users.sample_batch_clicks(user_settings, pages, jax.random.key(0)), axis=0)


def compute_cascade_rates(click, stop, continuation=1):
    click = np.array(click)
    return click * np.r_[1, np.cumprod(continuation * (1 - click * stop))[:-1]]


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ("perfect", [1, 0, 0.5, 1]),
        ("navigational", compute_cascade_rates([0.95, 0.05, 0.5, 0.95], [0.9, 0.2, 0.5, 0.9])),
        ("informational", compute_cascade_rates([0.9, 0.4, 0.7, 0.9], [0.5, 0.1, 0.3, 0.5])),
        ("position-based", [0.68, 0.061, 0.48 * 0.4, 0.34]),
        ("dbn", compute_cascade_rates([0.9, 0.1, 0.5, 0.9], [0.7, 0.1, 0.4, 0.7], 0.9)),
        ("threshold", [1, 0, 1 / 3, 1 / 4]),
        ({"name": "diverse", "of": CLICKS_EVERYTHING}, [1, 0, 1, 0]),
        ({"name": "max-clicks", "most": 2, "of": "perfect"}, [1, 0, 0.5, 0.5]),
        (
            {"name": "mixture", "of": ["perfect", CLICKS_EVERYTHING], "weights": [3, 1]},
            [1, 0.25, 0.625, 1],
        ),
        ({"name": "all", "of": ["perfect", "threshold"]}, [1, 0, 1 / 6, 1 / 4]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_click_rates_match_formula(user, expected):
    assert_allclose(sample_click_rates(user), expected, atol=0.012)


def test_five_grades_use_their_own_table_and_padding_is_never_clicked():
    actual = sample_click_rates("informational", [1, 2, 4, 4], top_grade=4, length=2)
    assert_allclose(actual, [0.6, 0.7 * (1 - 0.6 * 0.2), 0, 0], atol=0.012)


def test_help_lists_every_user():
    assert list(settings.USER_NAMES) == list(users.USERS)


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ("navigationl", "did you mean navigational"),
        ('{"name": "dbn", "continuation": 2}', "at most 1"),
        ('{"name": "dbn", "gamma": 1}', "gamma is not a setting of the dbn user"),
        ('{"name": "cascade", "click": []}', "click is empty"),
        ('{"name": "mixture", "weights": [1]}', "expected 2 weights, one for each user, got 1"),
        ('{"eta": 1}', "needs a name"),
        ('{"name": ', "user must be"),
    ],
)
def test_simulate_rejects_invalid_user(run_clicks, tmp_path, user, message):
    assert message in run_clicks("simulate", "--user", user, "--out", tmp_path / "l", status=2).err


def test_simulate_with_saved_logger_and_user_from_config(
    run_clicks, make_queries, write_queries, tmp_path
):
    queries = make_queries(sizes=(4, 20))
    data = write_queries(tmp_path / "data.txt", queries)
    model, config, log = tmp_path / "model.npz", tmp_path / "user.toml", tmp_path / "log.gz"
    hw3.train(queries, epochs=1).save(model)
    config.write_text(
        'shuffle = 0\npages = 2\n[user]\nname = "max-clicks"\nmost = 2\n'
        'of = { name = "threshold", eta = 0 }\n'
    )
    run_clicks("simulate", "--data", data, "--logger", model, "--config", config, "--out", log)
    expected = []
    for query in queries:
        rows = np.argsort(-hw3.predict(model, [query]))[:10]
        is_relevant = query.labels[rows] > 0
        clicks = " ".join(map(str, (is_relevant & (is_relevant.cumsum() <= 2)).astype(int)))
        document_ids = " ".join(f"D{query.qid}-{row}" for row in rows)
        expected += 2 * [f"{query.qid}\t{document_ids}\t{clicks}"]
    assert gzip.decompress(log.read_bytes()).decode().splitlines() == expected


def test_simulate_is_seeded_and_replaces_only_its_own_output(run_clicks, folds, tmp_path):
    def simulate(name, *flags, status=0):
        data = folds / "Fold1/train.txt"
        run_clicks("simulate", "--data", data, "--out", tmp_path / name, *flags, status=status)
        return (tmp_path / name).read_text()

    first = simulate("a")
    assert simulate("b") == first != simulate("b", "--seed", 1)
    (tmp_path / "a").write_text("edited")
    assert simulate("a", status=2) == "edited"
    assert simulate("a", "--force") == first


def test_simulate_defaults_to_synthetic_data(run_clicks, tmp_path):
    result = run_clicks("simulate", "--out", tmp_path / "log", "--pages", 1, "--json")
    assert result.json["pages"] == 400 and "synthetic" in result.err
