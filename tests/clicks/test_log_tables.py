"""Log tables as they are exported in practice: their ids, their rows, and columns that leak."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from experiments.clicks import feature_log, feature_vectors, propensity, training_log
from experiments.clicks.counts import aggregate_clicks
from experiments.clicks.settings import LogColumns
from experiments.console.options import pop_settings
from experiments.errors import InputError
from experiments.io.settings import ReadSettings

pandas = pytest.importorskip("pandas")

EXAMINATION = 1 / np.arange(1, 5)
FEATURE_NAMES = ("match", "promoted")


@pytest.fixture(scope="module")
def frame():
    """A shuffled log of 30 queries, each with 100 pages of the same four products."""
    rng = np.random.default_rng(0)
    match, promoted = rng.random((2, 30, 4))
    query = np.arange(30).repeat(100)[:, None]
    product = np.argsort(rng.normal(0, 0.5, (len(query), 4)) - promoted[query[:, 0]])
    columns = {
        "session": np.arange(len(query))[:, None],
        "query": query,
        "product_id": 4 * query + product,
        "position": np.arange(1, 5),
        "click": (rng.random(product.shape) < (0.2 + 0.7 * match[query, product]) * EXAMINATION)
        + 0,
        "match": match[query, product],
        "promoted": promoted[query, product],
    }
    return pandas.DataFrame(
        {name: np.broadcast_to(values, product.shape).ravel() for name, values in columns.items()}
    )


def read_log(frame, **options):
    """Return the features' names, and the estimated examination."""
    settings = pop_settings(LogColumns, options), pop_settings(ReadSettings, options)
    log = training_log.read_training_log(frame, *settings)
    return log.schema.names, log.propensity_estimate.examination


def log_clicks_as_events(frame):
    """Each click is a second row, with a dwell time and without one of the features."""
    clicks = frame[frame["click"] == 1].assign(dwell=5.0, promoted=np.nan)
    return pandas.concat([frame.assign(click=0, dwell=0.0), clicks], ignore_index=True)


def sample_uniform(frame):
    return np.random.default_rng(1).random(len(frame))


def test_click_events_are_merged_into_impressions(frame):
    events = log_clicks_as_events(frame)
    double_clicks = events[events["click"] == 1][::7]
    names, examination = read_log(pandas.concat([events, double_clicks]).sample(frac=1))
    assert names == FEATURE_NAMES
    assert_allclose(examination, read_log(frame)[1])
    assert_allclose(examination, EXAMINATION, atol=0.03)


def test_fit_merges_click_events(frame, run_clicks, tmp_path):
    pytest.importorskip("pyarrow")
    plain, events = tmp_path / "plain.csv", tmp_path / "events.csv"
    frame[:800].to_csv(plain, index=False)
    log_clicks_as_events(frame[:800]).to_csv(events, index=False)
    actual, expected = (
        run_clicks("fit", path, plain, "--models", "pbm", "--json").json["models"][0]
        for path in (events, plain)
    )
    assert_allclose(actual["examination"], expected["examination"])


def test_click_events_that_cannot_be_merged_are_rejected(frame):
    with pytest.raises(InputError, match=r"each click appears to be a second row.*--page"):
        read_log(log_clicks_as_events(frame).drop(columns="session"))
    with pytest.raises(InputError, match=r"already has a result at that position.*--page"):
        read_log(log_clicks_as_events(frame.assign(session=frame["session"] // 2)))


def test_session_may_cover_several_complete_pages(frame):
    assert_allclose(read_log(frame.assign(session=frame["session"] // 5))[1], read_log(frame)[1])


def test_log_of_only_clicks_is_rejected(frame):
    clicks = frame[frame["click"] == 1]
    for log in (clicks, clicks.drop(columns="session"), pandas.concat([clicks, frame[-1:]])):
        with pytest.raises(InputError, match="100% of its results are clicked"):
            read_log(log.drop_duplicates())


def test_stray_position_zero_is_rejected(frame):
    stray = frame.assign(position=np.r_[0, frame["position"][1:]])
    with pytest.raises(InputError, match=r"row 0: position 0 is in 1 rows.*--first-position 0"):
        read_log(stray)
    with pytest.raises(InputError, match="below --first-position 1"):
        read_log(stray, first_position=1)
    assert len(read_log(stray, first_position=0)[1]) == 5
    assert_array_equal(
        read_log(frame.assign(position=frame["position"] - 1))[1], read_log(frame)[1]
    )


LEAKS = {
    "dwell_time": lambda f, u: f["click"] * u,
    "seconds_or_missing": lambda f, u: np.where(f["click"], u, np.nan),
    "seconds_on_result": lambda f, u: u + 3 * f["click"],
    "seconds_with_hovers": lambda f, u: (f["click"] | (u < 0.1)) * (1 + u),
    "ordered": lambda f, u: f["click"] * (u < 0.1),
    "outcome": lambda f, u: np.where(f["click"] * (u < 0.5), "cart", "none"),
    "propensity_score": lambda f, u: u / f["position"],
    "discount": lambda f, u: 1 / f["position"],
    "y_pixels": lambda f, u: 100 * f["position"] + 20 * u,
    "ctr": lambda f, u: f.groupby("product_id")["click"].transform("mean").round(2),
    "page_clicks": lambda f, u: f.groupby("session")["click"].transform("sum"),
}


@pytest.mark.parametrize("name", LEAKS)
def test_leaking_column_is_left_out_unless_kept(frame, name, capsys):
    log = frame.assign(**{name: LEAKS[name](frame, sample_uniform(frame))})
    assert read_log(log)[0] == FEATURE_NAMES
    assert f"unless named in --keep: {name!r}" in capsys.readouterr().err
    assert read_log(log, keep=[name])[0] == (*FEATURE_NAMES, name)


def test_leaks_are_found_without_document_and_page_ids(frame):
    leaks = {name: LEAKS[name](frame, sample_uniform(frame)) for name in ("ordered", "discount")}
    names, examination = read_log(frame.assign(**leaks).drop(columns=["product_id", "session"]))
    assert names == FEATURE_NAMES
    assert_allclose(examination, EXAMINATION, atol=0.03)


def test_predictive_and_time_varying_columns_are_features(frame):
    """The user always clicks the best products, so `match` separates clicks without leaking."""
    noise = sample_uniform(frame)
    log = frame.assign(
        click=(frame["match"] > 0.7) + 0,
        price=frame["promoted"] + 0.1 * noise,
        dwell_time=frame["promoted"] ** 2,  # A document's historical mean.
        device=np.where(noise[frame["session"]] < 0.5, "phone", "desktop"),
    )
    assert read_log(log)[0] == (*FEATURE_NAMES, "price", "dwell_time", "device")


@pytest.mark.parametrize("name", ["product_id", "SKU", "docno", "listingId", "id"])
def test_id_column_identifies_documents_whose_features_change(frame, name):
    log = frame.assign(match=sample_uniform(frame), user_id=frame["session"] // 3)
    names, examination = read_log(log.rename(columns={"product_id": name}))
    assert names == FEATURE_NAMES
    assert_allclose(examination, EXAMINATION, atol=0.03)


def test_id_column_of_row_numbers_does_not_identify_documents(frame):
    names, examination = read_log(frame.drop(columns="product_id").assign(id=range(len(frame))))
    assert names == FEATURE_NAMES
    assert_allclose(examination, EXAMINATION, atol=0.03)


def test_counts_take_memory_proportional_to_rows():
    """One document is shown at all 100 ranks, and each of the others once."""
    documents = np.r_[np.zeros(100, int), np.arange(1, 50_000)]
    ranks = np.arange(len(documents)) % 100
    clicks = (np.arange(len(documents)) % 3 == 0) + 0
    tracemalloc.start()
    counts, row_documents = aggregate_clicks(documents, ranks, clicks)
    propensity.estimate_from_counts(counts)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 200 * len(documents)  # Dense counts would take 800 bytes for each.
    assert_array_equal(counts.sum_by_rank(counts.clicks), np.bincount(ranks, clicks))
    assert_array_equal(
        np.bincount(row_documents, counts.impressions.sum(1)), np.bincount(documents)
    )


def test_long_query_is_split_into_lists(frame, monkeypatch):
    monkeypatch.setattr(feature_log, "MAX_LIST_LENGTH", 150)
    frame = frame.assign(match=sample_uniform(frame))
    log = training_log.read_training_log(frame, LogColumns(), ReadSettings())
    dataset = log.create_dataset()
    assert (len(dataset), set(dataset.lengths)) == (90, {133, 134})
    matches = dataset.to_source_order(dataset.features)[log.vectors, 0]
    assert_allclose(matches, frame["match"], atol=1e-6)


def test_large_file_is_read_in_groups_of_columns(frame, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    noise = sample_uniform(frame)
    frame = frame.assign(
        user_id=frame["session"] // 3,
        sample_weight=noise,
        ordered=LEAKS["ordered"](frame, noise),
        device=np.where(noise[frame["session"]] < 0.5, "phone", "desktop"),
        rating=np.where(frame["match"] < 0.5, np.nan, frame["match"]),
    )
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    monkeypatch.setattr(feature_vectors, "MAX_SINGLE_PASS_BYTES", 0)
    monkeypatch.setattr(feature_vectors, "MAX_LOADED_CELLS", 2 * len(frame))
    monkeypatch.setattr(feature_vectors, "MAX_ENCODED_CELLS", len(frame))
    log = training_log.read_training_log(path, LogColumns(), ReadSettings())
    assert log.schema.names == (*FEATURE_NAMES, "device", "rating")
    assert log.features.shape == (30 * 4 * 2, 4)  # Each product, on each device.
    expected = frame.assign(device=frame["device"].map(log.schema.categories[2].index))
    assert_allclose(log.features[log.vectors], expected[list(log.schema.names)], atol=1e-6)
