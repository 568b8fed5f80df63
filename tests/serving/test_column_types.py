"""Feature columns: how their types are read and verified, and which are never features."""

from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.io.sources import read_arrays, read_dataset
from experiments.multilabel.reader import open_table, read_items
from experiments.training import Model
from query import Queries

pandas = pytest.importorskip("pandas")


MARCH_4 = datetime(2024, 3, 4, tzinfo=UTC).timestamp()
ISO_DATES = ["2024-03-04", "2024-03-05"]


def create_frame(cells):
    return pandas.DataFrame({"query": "a", "grade": np.arange(len(cells)) % 2, "x": cells})


def read_column(cells, **options):
    return read_dataset(create_frame(cells), qid="query", label="grade", **options)


def create_model(cells, **options):
    """Return a linear model with the scaling that training on the column `x` would give."""
    scaling = Scaling.fit("standard", read_column(cells, **options))
    weights = np.arange(1, scaling.output_count + 1, dtype=np.float32)[:, None]
    params = {"W1": weights, "b1": np.zeros(1, np.float32)}
    return Model("linear", hw3.RANKERS["ranknet"].scorer, params, scaling, {})


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        *((cell, 0) for cell in ("4 Mar 2024", "04-MAR-24", "March 4, 2024", "4th March 2024")),
        *((cell, 0) for cell in ("2024-3-4", "2024.03.04", "04Mar2024", "Mar. 4 2024")),
        ("Mon, 04 Mar 2024 10:30:00 GMT", 10.5),
        ("Mar 4, 2024, 5:30 PM", 17.5),
        ("4 March 2024 12:00:00.0 +0200", 10),
        ("14.03.2024", 240),
        ("3/14/24 1:00", 241),
    ],
)
def test_date_is_read_as_seconds(cell, hours):
    dataset = read_column([cell, None])
    assert_array_equal(dataset.features[:, 0], [MARCH_4 + 3600 * hours, np.nan])
    assert dataset.schema.types[0].name == "date"


def test_date_order_comes_from_option_then_model_then_column(tmp_path):
    assert read_column(["04/03/2024", "31/01/2024"]).features[0] == MARCH_4
    assert read_column(["03/04/2024", "01/31/2024"]).features[0] == MARCH_4
    assert read_column(["03.04.2024"], date_order="mdy").features[0] == MARCH_4
    create_model(["04/03/2024", "05/03/2024"], date_order="dmy").save(tmp_path / "model.npz")
    model = hw3.load_model(tmp_path / "model.npz")
    assert model.read(create_frame(["04/03/2024"])).features[0] == MARCH_4
    assert model.read(create_frame(["03/04/2024"]), date_order="mdy").features[0] == MARCH_4
    with pytest.raises(InputError, match="not a valid date in the order dmy; check --date-order"):
        model.predict(create_frame(["01/31/2024"]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1259.9", "$1,259.90", "-$5", "$-5", "($5.50)", "7"], [1259.9, 1259.9, -5, -5, -5.5, 7]),
        (["1.259,90 €", "-5€", "€ 3"], [1259.9, -5, 3]),
        (["USD 5", "6.5 usd", "N/A"], [5, 6.5, np.nan]),
    ],
)
def test_amount_is_read_as_number(cells, expected):
    assert_allclose(read_column(cells).features[:, 0], expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["02/03/2024", "04/03/2024"], "may have the day or the month first; pass --date-order"),
        (["31/01/2024", "01/31/2024"], "row 1: '01/31/2024' in 'x' is not a valid date"),
        (["30 Feb 2024"], "not a valid date"),
        (["2024-03-04", "45355"], "row 1: '45355' in 'x' is unlike the earlier cells"),
        (["$5", "€5"], r"earlier cells, which are amounts in \$"),
        (["1.2.10"], "not a number"),
    ],
)
def test_ambiguous_or_mixed_column_is_rejected(cells, message):
    with pytest.raises(InputError, match=message):
        read_column(cells)


@pytest.mark.parametrize(
    ("trained", "served"),
    [
        (ISO_DATES, [45355, 45356]),
        (ISO_DATES, ["20240304", "20240305"]),
        (pandas.to_datetime(ISO_DATES), [MARCH_4 * 1000] * 2),
        ([45355, 45356], pandas.to_datetime(ISO_DATES)),
        (pandas.to_timedelta([1, 2], "h"), [1, 2]),
        (["50%", "20%"], [50, 20]),
        (["50%", "20%"], ["50%", "20"]),
        ([50, 20], ["50%", "20%"]),
        (["$5", "$6"], ["£5", "£6"]),
        (["yes", "no"], [True, False]),
        (["red", "blue"], [1, 0]),
    ],
)
def test_column_that_changed_type_is_rejected(trained, served):
    model, frame = create_model(trained), create_frame(served)
    queries = Queries.from_arrays(frame[["x"]], frame["grade"], frame["query"])
    for data in (frame, queries):
        with pytest.raises(InputError, match="'x' changed type"):
            model.predict(data)
    with pytest.raises(InputError, match="'x' changed type"):
        hw3.train(read_column(trained), queries)


def test_commands_verify_types_in_csv_and_parquet(run_cli, tmp_path):
    pytest.importorskip("pyarrow")
    create_model(ISO_DATES).save(model_path := tmp_path / "model.npz")
    create_frame([45355, 45356]).to_csv(tmp_path / "serials.csv")
    create_frame(["04/03/2024", "05/03/2024"]).to_csv(tmp_path / "days.csv")
    create_frame(pandas.to_datetime(ISO_DATES).date).to_parquet(tmp_path / "days.parquet")
    assert "changed type" in run_cli("predict", model_path, tmp_path / "serials.csv", status=2).err
    expected = run_cli("predict", model_path, tmp_path / "days.parquet").out
    assert_allclose(np.float32(expected.split()), [-1, 1], atol=1e-5)
    days = run_cli("predict", model_path, tmp_path / "days.csv", "--date-order", "dmy")
    assert days.out == expected


@pytest.mark.parametrize(
    ("trained", "served", "options"),
    [
        (ISO_DATES, ["4 Mar 2024", "5 Mar 2024"], {}),
        (ISO_DATES, pandas.to_datetime(ISO_DATES), {}),
        (["$5", "$6"], [5, 6], {}),
        (["true", "false"], [1, 0], {}),
        (["50%", "0%"], ["50 %", "0"], {}),
        (["007", "0.50"], [7, 0.5], {"categories": ["x"]}),
        ([True, False], [1, 0], {"categories": ["x"]}),
    ],
)
def test_other_spelling_of_same_values_gives_same_scores(trained, served, options):
    model = create_model(trained, **options)
    expected = model.predict(create_frame(trained))
    assert expected[0] != expected[1]
    assert_array_equal(model.predict(create_frame(served)), expected)


@pytest.mark.parametrize(
    ("trained", "valid", "invalid", "message"),
    [
        (pandas.Categorical([10, 20]), None, [10, 20], "confuses with their codes"),
        (pandas.Categorical([1, 2]), None, [1, 1], "confuses with their codes"),
        (pandas.Categorical([0, 1]), [0, 1], [0, 2], "codes from 0 to 1"),
        (["red", "blue"], [1, 0], [0.5, 1], "codes from 0 to 1"),
        (ISO_DATES, [MARCH_4, MARCH_4 + 86400], [20240304, 20240305], "seconds since 1970"),
        (ISO_DATES, None, [MARCH_4 * 1000] * 2, "seconds since 1970"),
        (["50%", "20%"], [0.5, 0.2], [50, 20], "as fractions"),
    ],
)
def test_matrix_is_scored_only_if_its_values_are_unambiguous(trained, valid, invalid, message):
    model = create_model(trained)
    if valid:
        assert_array_equal(model.predict(np.c_[valid]), model.predict(create_frame(trained)))
    with pytest.raises(InputError, match=message):
        model.predict(np.c_[invalid])
    with pytest.raises(InputError, match=message):
        hw3.train(read_column(trained), Queries.from_arrays(np.c_[invalid], [0, 1], ["b", "b"]))


@pytest.fixture(scope="module")
def leaking_frame():
    rng, qids = np.random.default_rng(0), np.arange(300) // 10
    grades = rng.integers(0, 3, 300)
    columns = {"query": qids, "grade": grades, "bm25": rng.random(300), "group": qids}
    weights = {"sample_weight": grades + 1.0, "Propensity Score": rng.random(300)}
    return pandas.DataFrame(columns | weights | {"weight": qids % 4, "user_id": np.arange(300)})


def test_weights_and_ids_are_features_only_if_named(leaking_frame, capsys):
    def read_names(frame, **options):
        return read_dataset(frame, qid="query", label="grade", **options).schema.names

    assert read_names(leaking_frame) == ("bm25",)
    assert "--keep: 'group' equals the qids; 'sample_weight' holds" in capsys.readouterr().err
    actual = read_names(leaking_frame, keep=["sample weight"], categories=["group"])
    assert actual == ("bm25", "group", "sample_weight")
    assert read_names(leaking_frame.assign(weight=leaking_frame["grade"] * 5)) == ("bm25",)
    assert read_names(leaking_frame.assign(weight=np.arange(300) % 7)) == ("bm25", "weight")


@pytest.mark.parametrize("qid_format", ["{}", "q{}"])
def test_columns_equal_to_qid_and_label_arrays_are_not_features(leaking_frame, qid_format):
    qids = leaking_frame["query"].map(qid_format.format)
    frame = leaking_frame.assign(query=qids, group=qids)
    dataset = read_arrays(frame, frame["grade"].to_numpy(), qids.to_numpy())
    assert dataset.schema.names == ("bm25",)
    assert_array_equal(dataset.features[:, 0], np.float32(frame["bm25"]))


@pytest.mark.parametrize("scale", ["auto", "raw"])
def test_matrix_column_equal_to_qids_is_not_an_input(leaking_frame, scale):
    x = leaking_frame[["query", "bm25"]].to_numpy()
    scaling = Scaling.fit(scale, Queries.from_arrays(x, leaking_frame["grade"], x[:, 0]))
    assert_array_equal(scaling.transform(x), np.float32(x[:, 1:]))
    assert "not used, because it equals the qids: feature '1'" in scaling.describe()


def test_declared_category_of_300_values_is_learned():
    rng = np.random.default_rng(0)
    brands, is_good = rng.integers(0, 300, 6000), rng.random(300) < 0.3
    frame = pandas.DataFrame({"query": np.arange(6000) // 20, "grade": is_good[brands]})
    frame["brand"] = [f"b{brand}" for brand in brands]
    options = {"qid": "query", "label": "grade", "epochs": 3, "learning_rate": 0.01}
    with pytest.raises(InputError, match=r"looks like an id.*--categories brand"):
        hw3.train(frame, **options)
    model = hw3.train(frame[:5000], categories=["brand"], **options)
    held_out = frame[5000:]
    assert (
        hw3.evaluate(held_out, model.predict(held_out), qid="query", label="grade")["ndcg"] > 0.95
    )


def test_network_input_has_only_most_frequent_of_100000_categories():
    values = np.r_[np.arange(100_000), 99_999]
    frame = create_frame(values).assign(query=values // 100)
    dataset = read_dataset(frame, qid="query", label="grade", categories=["x"])
    scaling = Scaling.fit("auto", dataset)
    assert (len(dataset.schema.categories[0]), scaling.output_count) == (100_000, 1000)
    assert scaling.transform(dataset.features[-3:]).sum(axis=1).tolist() == [0, 1, 1]


def test_multilabel_reader_leaves_out_weights_unless_kept(tmp_path):
    pytest.importorskip("arff")
    attributes = "".join(f"@attribute {name} numeric\n" for name in ("x", "sample_weight", "y"))
    (path := tmp_path / "items.arff").write_text(f"@relation r\n{attributes}@data\n1,2,1\n3,1,0\n")
    assert read_items(open_table(path), ["y"]).schema.names == ("x",)
    kept = read_items(open_table(path), ["y"], keep=["sample_weight"])
    assert kept.schema.names == ("x", "sample_weight")


def test_simulated_click_log_keeps_column_types(run_cli, tmp_path):
    pytest.importorskip("pyarrow")
    create_frame(ISO_DATES).assign(rate=["5%", "20%"]).to_csv(data_path := tmp_path / "data.csv")
    options = ("--qid", "query", "--label", "grade", "--pages", 2)
    run_cli("clicks", "simulate", "--data", data_path, *options, "--out", tmp_path / "log.csv")
    log = pandas.read_csv(tmp_path / "log.csv").sort_values("x").drop_duplicates("x")
    actual = read_arrays(log[["x", "rate"]], [0, 1], [1, 1])
    assert [column_type.name for column_type in actual.schema.types] == ["date", "percentage"]
    assert_allclose(actual.features, [[MARCH_4, 0.05], [MARCH_4 + 86400, 0.2]])
