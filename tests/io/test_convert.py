"""`convert`, and reading its output. Limits are lowered, so that small data counts as large."""

import gzip
import json
import tracemalloc
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hw3
from experiments.data.dataset import QueryDataset
from experiments.data.features import MixedPrecisionRows, SparseRows, StackedRows
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.harness.evaluators import select_best_feature
from experiments.harness.fingerprint import compute_data_fingerprint
from experiments.io.conversion import convert_dataset
from experiments.io.converted import FILE_NAME
from experiments.io.folds import load_folds, load_training_data
from experiments.io.sources import read_dataset
from experiments.training.part import Part
from query import load_queries

ROW_TEMPLATES = {
    "dense": "{label} qid:{qid} 1:{row}.25 2:nan",
    "dates and comments": "{label} qid:{qid} 1:{date} 2:{row}.1 # docid = é{row}",
    "interleaved with nulls": "{label} qid:{other_qid} 1:{date} 2:{null}",
    "sparse": "{label} qid:{other_qid} {column}:{row}.5 900:1",
}


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr("experiments.data.features.MAX_FLOAT64_CELLS", 100)
    monkeypatch.setattr("experiments.data.features.COPY_BLOCK_CELLS", 64)
    monkeypatch.setattr("experiments.data.feature_buffer.MAX_HEAP_CELLS", 10)
    monkeypatch.setattr("experiments.data.feature_buffer.MIN_SEGMENT_BYTES", 1024)
    monkeypatch.setattr("experiments.data.spill.MIN_SPILLED_BYTES", 512)
    monkeypatch.setattr("experiments.io.dataset_file.TEXTS_PER_ARRAY", 7)
    monkeypatch.setattr("experiments.io.text.BLOCK_LENGTH", 1000)
    monkeypatch.setattr("experiments.storage.array_file.WRITE_BYTES", 100)


@pytest.fixture
def converted(tmp_path, folds):
    convert_dataset(folds / "Fold1/test.txt", tmp_path / "converted")
    return tmp_path / "converted"


def format_rows(template, rows=range(300)):
    lines = (
        template.format(
            row=row,
            label=row % 3,
            qid=row // 10,
            other_qid=row % 7,
            date=20240301 + row % 9,
            null=row % 5 or "NULL",
            column=row + 1,
        )
        for row in rows
    )
    return "\n".join(lines) + "\n"


def assert_datasets_equal(actual, expected):
    assert type(actual.features) is type(expected.features)
    assert actual.features.dtype == expected.features.dtype
    assert_array_equal(actual.max_magnitude, expected.max_magnitude)
    for name in (field.name for field in fields(actual)):
        np.testing.assert_equal(*(get_comparable(getattr(d, name)) for d in (actual, expected)))


def get_comparable(value):
    return vars(value) if is_dataclass(value) else value


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("style", ROW_TEMPLATES)
def test_converted_file_equals_parsed_file(write_file, tmp_path, style):
    path = write_file("data.txt.gz", gzip.compress(format_rows(ROW_TEMPLATES[style]).encode()))
    convert_dataset(path, output := tmp_path / "output")
    assert {file.name for file in output.iterdir()} == {FILE_NAME, ".hw3-outputs.jsonl"}
    actual = read_dataset(output, keep_comments=True)
    assert_datasets_equal(actual, read_dataset(path, keep_comments=True))
    expected_type = {"dense": np.ndarray, "sparse": SparseRows}.get(style, MixedPrecisionRows)
    assert isinstance(actual.features, expected_type)
    assert read_dataset(output).comments is None


def test_weights_and_extras_are_stored(make_queries, tmp_path):
    dataset = make_queries(3).to_dataset()
    dataset = replace(dataset, weights=np.arange(3.0), extras={"a/b": dataset.labels > 0})
    convert_dataset(dataset, tmp_path)
    assert_datasets_equal(read_dataset(tmp_path, keep_comments=True), dataset)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_converted_table_keeps_schema_ids_and_dates(tmp_path, suffix):
    pandas, _ = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    rows, path = np.arange(200), tmp_path / f"data.{suffix}"
    columns = {"q": rows % 9, "y": rows % 4, "id": [f"d{row}" for row in rows], "x": rows / 8}
    columns |= {"day": 20240301 + rows % 7, "kind": np.where(rows % 5, "tv", "phone")}
    getattr(pandas.DataFrame(columns), f"to_{suffix.removesuffix('.gz')}")(path, index=False)
    options = {"qid": "q", "label": "y", "docid": "id"}
    convert_dataset(path, tmp_path / "output", **options)
    actual = read_dataset(tmp_path / "output", keep_comments=True, **options)
    assert actual.features.float64_columns.tolist() == [1]
    assert_datasets_equal(actual, read_dataset(path, keep_comments=True, **options))
    with pytest.raises(InputError, match="converted with label='y', but is read with label='x'"):
        read_dataset(tmp_path / "output", label="x")
    convert_dataset(path, tmp_path / "unlabelled", docid="id")
    assert read_dataset(tmp_path / "unlabelled", read_labels=False).qid_origin == "none"
    with pytest.raises(InputError, match="has no labels; convert the table with --qid and --label"):
        read_dataset(tmp_path / "unlabelled")


@pytest.mark.usefixtures("small_limits")
def test_converted_table_adopts_columns_and_categories_of_training_data(tmp_path):
    pandas = pytest.importorskip("pandas")
    rows, options = np.arange(200), {"qid": "q", "label": "y"}
    columns = {"q": rows // 8, "y": rows % 4, "x": rows / 8}
    train = pandas.DataFrame(columns | {"kind": np.where(rows % 5, "tv", "phone")})
    test = pandas.DataFrame({"kind": np.where(rows % 3, "tv", "watch")} | columns)
    schema = read_dataset(train, **options).schema
    convert_dataset(test, tmp_path, **options)
    assert_datasets_equal(*(read_dataset(data, schema=schema) for data in (tmp_path, test)))


def test_fold_directory_may_hold_converted_files(folds, tmp_path):
    for role in ("train", "vali", "test"):
        convert_dataset(folds / f"Fold1/{role}.txt", tmp_path / role)
    actual, expected = load_folds(tmp_path), load_folds(folds, 1)
    for role, split in actual.splits[1].items():
        assert actual.get_qids(1, role) == expected.get_qids(1, role)
        expected_features = expected.dataset.select(expected.splits[1][role].indices).features
        assert_array_equal(actual.dataset.select(split.indices).features, expected_features)


@pytest.mark.usefixtures("small_limits")
def test_converted_folds_have_same_fingerprint(folds, tmp_path):
    convert_dataset(folds, tmp_path)
    for fold in (None, 3):
        actual, expected = (load_folds(path, fold) for path in (tmp_path, folds))
        assert compute_data_fingerprint(actual) == compute_data_fingerprint(expected)
    assert list(actual.splits) == [3] and not actual.dataset.features.flags.writeable
    with pytest.raises(InputError, match="holds folds, which --data takes"):
        read_dataset(tmp_path)


def test_commands_give_same_output_for_converted_data(run_cli, folds, tmp_path):
    originals = {role: folds / f"Fold1/{role}.txt" for role in ("train", "vali", "test")}
    originals["folds"] = folds
    for name, path in originals.items():
        report = json.loads(run_cli("convert", path, tmp_path / name, "--json").out)
    assert (report["queries"], report["features"], report["folds"]) == (30, 5, [1, 2, 3, 4, 5])

    def run_commands(paths):
        model, run = tmp_path / "model.npz", tmp_path / "run.txt"
        run_cli("train", paths["train"], "--vali", paths["vali"], "--model", model, "--epochs", 2)
        study = run_cli("--data", paths["folds"], "--fold", 2, "--epochs", 2, "--json").out
        return [
            json.loads(study)["results"][0]["mean_ndcg"],
            run_cli("predict", model, paths["test"], "--trec", run).out,
            run.read_text(),
            run_cli("evaluate", paths["test"], run).out,
            run_cli("importance", model, paths["test"], "--repeats", 1).out,
        ]

    assert run_commands({name: tmp_path / name for name in originals}) == run_commands(originals)


@pytest.mark.usefixtures("small_limits")
def test_training_and_validation_data_stay_memory_mapped(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.training.device_rows.MAX_PADDED_CELLS", 0)
    texts = {
        "train": format_rows(ROW_TEMPLATES["dates and comments"]),
        "vali": format_rows("{label} qid:{qid} 1:{row}", range(300, 400)),  # float32, one column.
    }
    for role, text in texts.items():
        convert_dataset(write_file(f"{role}.txt", text), tmp_path / role)
    mapped = load_training_data(tmp_path / "train", tmp_path / "vali")
    merged = QueryDataset.concatenate([read_dataset(tmp_path / f"{role}.txt") for role in texts])
    stacked, rows = mapped.dataset.features, np.array([399, 0, 300, 299])
    assert isinstance(stacked, StackedRows) and isinstance(merged.features, MixedPrecisionRows)
    assert_array_equal(stacked[rows], merged.features[rows])
    assert_array_equal(stacked, merged.features)
    assert np.shares_memory(stacked[10:20].values, stacked.blocks[0].values)
    assert mapped.dataset.max_magnitude == merged.max_magnitude

    indices = mapped.splits[0]["vali"].indices
    scaling = hw3.RANKERS["lambdarank"].fit_scaling(merged, np.arange(30), 2)
    device_rows = Part.from_indices(mapped.dataset, indices, scaling).device_rows
    assert device_rows.features.unsafe_buffer_pointer() == stacked.blocks[1].ctypes.data
    assert device_rows.feature_offsets[:3].tolist() == [0, 10, 20]


def test_conversion_does_not_hold_features_in_memory(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.data.features.MAX_FLOAT64_CELLS", 2**12)
    monkeypatch.setattr("experiments.data.features.COPY_BLOCK_CELLS", 2**14)
    monkeypatch.setattr("experiments.io.text.BLOCK_LENGTH", 2**13)
    monkeypatch.setattr("experiments.io.letor.parser.RETAINED_HEAP_BYTES", 0)
    features = " ".join(f"{index}:{index}.5" for index in range(1, 1500, 8)) + " 1500:1"
    path = write_file("data.txt", format_rows("{label} qid:{other_qid} " + features, range(1500)))
    tracemalloc.start()
    dataset = convert_dataset(path, tmp_path / "output")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dataset.features.shape == (1500, 1500) and peak_bytes < 1500 * 1500 * 4 / 2


def test_run_is_written_in_blocks_of_queries(write_file, tmp_path, monkeypatch):
    text = format_rows("{label} qid:{other_qid} 1:0.{row} 5:1", range(100))
    model, path, run = (
        hw3.train(write_file("a.txt", text), epochs=1),
        tmp_path / "a",
        tmp_path / "run",
    )
    convert_dataset(tmp_path / "a.txt", path)
    monkeypatch.setattr("experiments.io.trec.QUERIES_PER_RUN_BLOCK", 3)
    scores = hw3.predict(model, path, trec=run)
    lines = map(str.split, run.read_text().splitlines())
    actual = {(qid, docid): np.float32(score) for qid, _, docid, _, score, _ in lines}
    assert actual == {(str(row % 7), f"row{row + 1}"): scores[row] for row in range(100)}


@pytest.mark.parametrize("max_cells", [2**22, 500, 1])
def test_best_feature_is_selected_in_chunks(make_queries, monkeypatch, max_cells):
    monkeypatch.setattr("experiments.harness.evaluators.MAX_GATHERED_CELLS", max_cells)
    queries = make_queries()
    for index, query in enumerate(queries):  # Feature 4 is perfect, except in the last query.
        query.features[:, 3] = query.labels * (-1 if index < 29 else 1)
    assert select_best_feature(Part.of(queries, Scaling(5))) == (3, -1)


def test_options_of_conversion_apply_to_later_reads(write_file, tmp_path):
    path = write_file("data.txt", "1 qid:1 0:0.5\n0 qid:1 1:1\n-1 qid:2 1:1\n")
    convert_dataset(path, tmp_path / "a", zero_based=True, negative_labels="unjudged")
    assert read_dataset(tmp_path / "a").labels.tolist() == [1, 0, -1]
    model = hw3.train(tmp_path / "a", epochs=1)
    assert len(model.predict(tmp_path / "a")) == 3
    assert_array_equal(model.predict(tmp_path / "a"), model.predict(path))
    convert_dataset(write_file("b.txt", "0 qid:1 1:1\n"), tmp_path / "b")
    with pytest.raises(InputError, match=r"converted with zero_based=False, .* zero_based=True"):
        model.predict(tmp_path / "b")


def test_changes_to_loaded_queries_do_not_reach_file(converted):
    load_queries(converted)[0].features[:] = 7
    assert read_dataset(converted).features.max() <= 1


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: b"", "it has only 0 bytes"),
        (lambda content: content[:-1], "it does not end with"),
        (lambda content: content[:100] + content[1000:], "the array .*(incomplete|checksum)"),
        (lambda content: content.replace(b'"shape"', b'"shapf"'), "its index does not match"),
        (lambda content: content.replace(b'["25"', b'["24"'), "the array 'qids/0' does not match"),
    ],
)
def test_rejects_corrupt_file(converted, corrupt, message):
    path = converted / FILE_NAME
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=rf"dataset\.hw3: truncated or corrupt: {message}"):
        read_dataset(converted)


def test_rejects_newer_format(converted, make_queries, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("experiments.io.dataset_file.FORMAT", 2)
        convert_dataset(make_queries(1), converted)
    with pytest.raises(InputError, match="has dataset format 2, but this version of hw3 reads"):
        read_dataset(converted)


def test_replaces_only_its_own_output(run_cli, folds, converted, write_file):
    source, path = folds / "Fold1/train.txt", converted / FILE_NAME
    run_cli("convert", source, converted)
    content = path.read_bytes()
    assert "line 1" in run_cli("convert", write_file("bad.txt", "x"), converted, status=2).err
    assert "also the input" in run_cli("convert", converted, converted, "--force", status=2).err
    assert "other files" in run_cli("convert", source, converted.parent, status=2).err
    assert path.read_bytes() == content
    path.write_text("notes")
    assert "--force" in run_cli("convert", source, converted, status=2).err
    run_cli("convert", source, converted, "--force")
    assert path.read_bytes() == content
