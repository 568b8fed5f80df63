"""Tables in Parquet parts, Feather, JSON Lines and workbooks."""

import gzip
import json
from datetime import date
from uuid import UUID

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from experiments.errors import InputError
from experiments.io.folds import load_folds
from experiments.io.sources import read_dataset
from experiments.io.tabular.reader import is_table, read_table

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

COLUMNS = {
    "q": ["007", "007", "7", "7"],
    "y": [1, 0, 2, 0],
    "x": [1.234, None, 3.0, -0.5],
    "new": [True, False, False, True],
    "kind": ["a", "é", None, "a"],
}
FEATURES = [[1.234, 1, 0], [np.nan, 0, 1], [3, 0, np.nan], [-0.5, 1, 0]]
RECORDS = pa.table(COLUMNS).to_pylist()
ROWS = [list(COLUMNS), *(list(record.values()) for record in RECORDS)]
OPTIONS = {"qid": "q", "label": "y"}


def assert_has_columns(path, **options):
    dataset = read_dataset(path, **OPTIONS, **options)
    assert (dataset.qids, dataset.labels.tolist()) == (["007", "7"], COLUMNS["y"])
    assert_array_equal(dataset.features, FEATURES)


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def write_parts(tmp_path):
    def write(columns_by_name, directory_name="export"):
        for name, columns in columns_by_name.items():
            (path := tmp_path / directory_name / name).parent.mkdir(parents=True, exist_ok=True)
            parquet.write_table(pa.table(columns), path)
        return tmp_path / directory_name

    return write


@pytest.fixture
def write_workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")

    def write(merged_range=None, **rows_by_sheet):
        workbook = openpyxl.Workbook()  # Its first sheet stays empty.
        for name, rows in rows_by_sheet.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if merged_range:
            sheet.merge_cells(merged_range)
        workbook.save(path := tmp_path / "a.xlsx")
        return path

    return write


def test_parts_are_promoted_to_common_type_and_union_of_columns(write_parts):
    kinds = pa.array(["b"]).dictionary_encode()
    parts = {
        "part.2.parquet": {"q": [1], "y": [1], "x": [2], "kind": kinds},
        "part.10.parquet": {"y": [0.0], "q": ["a"], "x": [0.5], "kind": ["a"], "late": [9]},
    }
    dataset = read_dataset(write_parts(parts), **OPTIONS)
    assert (dataset.qids, dataset.schema.names) == (["1", "a"], ("x", "kind", "late"))
    assert_array_equal(dataset.features, [[2, 1, np.nan], [0.5, 0, 9]])


def test_large_integer_ids_survive_part_with_floats(write_parts):
    directory = write_parts({"0.parquet": {"q": [2**60 + 1]}, "1.parquet": {"q": [7.0]}})
    assert read_table(directory).read_ids("q").values == [str(2**60 + 1), "7"]


def test_partition_values_are_text(write_parts):
    names = ["q=007/n=2/000000_0", "q=7/n=10/0", "q=a%2Fb/n=__HIVE_DEFAULT_PARTITION__/0.parquet"]
    directory = write_parts({name: {"y": [1, 0]} for name in names})
    (directory / "_SUCCESS").touch()
    dataset = read_dataset(directory, **OPTIONS)
    assert dataset.qids == ["007", "7", "a/b"]
    assert_array_equal(dataset.features[::2, 0], [2, 10, np.nan])


def test_uuid_qids_are_text(write_parts):
    ids = [UUID(int=0), UUID(int=2**127)]
    qids = pa.array([value.bytes for value in ids], pa.uuid())
    directory = write_parts({"a.parquet": {"q": qids, "y": [1, 0], "x": [1, 2]}})
    for path in (directory, directory / "a.parquet"):
        assert read_dataset(path, **OPTIONS).qids == list(map(str, ids))


def test_directory_of_parts_is_split_into_folds(write_parts):
    parts = {f"q={qid}/part-0.parquet": {"y": [1, 0], "x": [qid, 0]} for qid in range(5)}
    assert len(load_folds(write_parts(parts), **OPTIONS).splits) == 5


@pytest.mark.parametrize(
    "names",
    [
        ["train.parquet", "test.parquet"],
        ["train-00000-of-00001.parquet", "validation-00000-of-00001.parquet"],
        [f"S{number}.parquet" for number in range(1, 6)],
        ["Fold1/a.parquet"],
    ],
)
def test_directory_of_folds_is_not_one_table(write_parts, names):
    assert not is_table(write_parts(dict.fromkeys(names, COLUMNS)))


def test_corrupt_part_is_named(write_parts):
    directory = write_parts({"a.parquet": COLUMNS})
    (directory / "b.parquet").write_text("PAR1")
    with pytest.raises(InputError, match=r"b\.parquet: not a Parquet file"):
        read_table(directory)


def test_parquet_with_gzip_suffix_may_be_compressed_or_not(write_parts, write_file):
    path = write_parts({"a.parquet.gz": COLUMNS}) / "a.parquet.gz"
    assert_has_columns(path)
    assert_has_columns(write_file("b.parquet.gz", gzip.compress(path.read_bytes())))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_reads_feather(tmp_path, library):
    frame, path = pytest.importorskip(library).DataFrame(COLUMNS), tmp_path / "a.feather"
    frame.to_feather(path) if library == "pandas" else frame.write_ipc(path)
    assert_has_columns(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", format_json_lines(RECORDS)),
        ("a.json", "\ufeff" + format_json_lines(RECORDS).replace("\n", "\r\n\r\n")),
        ("a.json", json.dumps(RECORDS, indent=1)),
        ("a.ndjson", format_json_lines(RECORDS).replace('"x": null, ', "").replace("3.0", '"3"')),
        ("a.jsonl.gz", gzip.compress(format_json_lines(RECORDS).encode())),
    ],
    ids=["lines", "windows", "array", "absent key and mixed types", "gzip"],
)
@pytest.mark.parametrize("batch_size", [1, 100])
def test_reads_json_records(write_file, monkeypatch, name, content, batch_size):
    monkeypatch.setattr("experiments.io.tabular.records.RECORDS_PER_BATCH", batch_size)
    assert_has_columns(write_file(name, content))


def test_json_keeps_ids_and_flattens_objects(write_file):
    records = [{"q": "2024-01-31", "id": 2**70, "f": {"bm25": 2}}, {"q": "2024-02-01", "id": 1}]
    table = read_table(write_file("a.jsonl", format_json_lines(records)))
    assert table.read_strings("q") == ["2024-01-31", "2024-02-01"]
    assert table.read_strings("id") == [str(2**70), "1"]
    assert_array_equal(table.read_numbers("f.bm25"), [2, np.nan])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"q": 1}\n\n{"q": 1, "y"', "line 3: invalid JSON"),
        ("a.jsonl", '{"q": 1, "q": 2}', "line 1: .* the key 'q' twice"),
        ("a.jsonl", '{"q": 1}\n[1]', "line 2: expected an object"),
        ("a.jsonl", '{"q": 1, "y": 1}\n\n{"y": 0}', "line 3: 'q' is empty"),
        ("a.json", '[{"q": 1, "y": 1}, {"y": 0}]', "record 2: 'q' is empty"),
        ("a.json", '{"q": {"0": 1}, "y": {"0": 1}}', 'orient="records"'),
    ],
)
def test_rejects_invalid_json(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_file(name, content), **OPTIONS)


def test_reads_workbook_sheet_that_has_named_columns(write_workbook):
    rows = [["Judgments"], [], *([None, *row] for row in ROWS)]
    path = write_workbook("B4:B5", notes=[["a", "b"], [1, 2]], data=rows)
    assert_has_columns(path)
    assert_has_columns(path, decimal="comma")  # Only text cells have a decimal mark.


def test_workbook_cells_keep_their_types(write_workbook):
    rows = [["q", "day", "x"], [7, date(1970, 1, 3), "#N/A"], [12345678901234, None, 1e-7]]
    table = read_table(write_workbook(data=rows))
    assert table.read_strings("q") == ["7", "12345678901234"]
    assert_array_equal(table.read_numbers("day"), [172800, np.nan])
    assert_array_equal(table.read_numbers("x"), [np.nan, 1e-7])


def test_rejects_ambiguous_sheets_and_locates_invalid_row(write_workbook):
    with pytest.raises(InputError, match="the sheets 'train', 'test' could each be the table"):
        read_dataset(write_workbook(train=ROWS, test=ROWS), **OPTIONS)
    with pytest.raises(InputError, match="row 7: 'good' in 'y'"):
        read_dataset(write_workbook(data=[*ROWS, [], ["7", "good"]]), **OPTIONS)
