"""Loading folds from directories and files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from experiments.errors import InputError
from experiments.io.folds import load_folds, load_training_data
from query import Queries, load_queries


def get_split(folded, fold, role):
    return folded.dataset.select(folded.splits[fold][role].indices)


def format_rows(*qids):
    return "".join(f"{label} qid:{qid} 1:{qid}.{label}\n" for qid in qids for label in (0, 1))


def test_five_folds_store_each_query_once_and_match_their_files(folds):
    folded = load_folds(folds)
    assert len(folded.dataset) == 30 and sorted(folded.splits) == [1, 2, 3, 4, 5]
    for fold, splits in folded.splits.items():
        for role in splits:
            expected = load_queries(folds / f"Fold{fold}/{role}.txt").to_dataset()
            actual = get_split(folded, fold, role)
            assert actual.qids == expected.qids
            assert_array_equal(actual.features, expected.features)
            assert_array_equal(actual.labels, expected.labels)


def test_same_qid_with_other_rows_is_stored_separately(write_file, tmp_path):
    write_file("train.txt", format_rows(1, 2))
    write_file("test.txt", format_rows(1).replace("1:1.", "1:9."))
    folded = load_folds(tmp_path)
    assert get_split(folded, 1, "test").features[:, 0] == pytest.approx([9, 9.1])
    assert get_split(folded, 1, "train").features[:, 0] == pytest.approx([1, 1.1, 2, 2.1])


def test_concatenated_file_keeps_interleaved_row_order(write_file, tmp_path):
    interleaved = "0 qid:1 1:1\n0 qid:2 1:2\n1 qid:1 1:3\n"
    for fold, (train, test) in enumerate([(format_rows(3), interleaved), (interleaved,) * 2], 1):
        write_file(f"Fold{fold}/train.txt", train)
        write_file(f"Fold{fold}/test.txt", test)
    folded = load_folds(tmp_path)
    for fold, role in ((1, "test"), (2, "test"), (2, "train")):
        values = get_split(folded, fold, role).features[:, 0]
        assert folded.splits[fold][role].to_source_order(values).tolist() == [1, 2, 3]


def test_partitions_rotate_through_roles(write_file, tmp_path):
    for number in range(1, 6):
        write_file(f"archive/set/s{number}.txt", format_rows(number))
    folded = load_folds(tmp_path, 3)
    qids = {role: folded.get_qids(3, role) for role in folded.splits[3]}
    assert qids == {"train": ["3", "4", "5"], "vali": ["1"], "test": ["2"]}


@pytest.mark.parametrize(
    "names",
    [
        "train.txt val.txt test.txt test.json train.zip",
        "Train.dat DEV.dat Test.dat",
        "train.txt vali.txt test.txt dev.txt old_train.txt old_test.txt test.scores.txt",
        "set1.train.txt set1.valid.txt set1.test.txt",
        "rank.train rank.valid rank.test",
        "training_set.svm validation_set.svm testing_set.svm train.log",
        "train_v2.txt dev_v2.txt test_v2.txt",
        "train/train.txt valid/valid.txt test/test.txt train/notes.txt",
        "train/data.txt dev/data.txt test/data.txt train/README.txt",
        "Fold1/train/train.txt Fold1/val/val.txt Fold1/test/test.txt",
        "train/Fold1/train.txt train/Fold1/vali.txt train/Fold1/test.txt",
    ],
)
def test_finds_role_of_each_file(write_file, tmp_path, names):
    for qid, name in enumerate(names.split()):
        write_file(name, format_rows(qid))
    folded = load_folds(tmp_path)
    qids = {role: folded.get_qids(1, role) for role in folded.splits[1]}
    assert qids == {"train": ["0"], "vali": ["1"], "test": ["2"]}


@pytest.mark.parametrize("template", ["{}.parquet", "{0}/{0}-00000-of-00001.parquet"])
def test_finds_role_of_each_parquet_table(tmp_path, template):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for qid, name in enumerate(["train", "val", "test"]):
        (path := tmp_path / template.format(name)).parent.mkdir(exist_ok=True)
        parquet.write_table(pyarrow.table({"q": [qid, qid], "y": [0, 1], "x": [0.1, 0.2]}), path)
    folded = load_folds(tmp_path, qid="q", label="y")
    assert [folded.get_qids(1, role) for role in folded.splits[1]] == [["0"], ["1"], ["2"]]


def test_prefix_selects_one_of_several_sets(write_file, tmp_path):
    for qid, name in enumerate(["set1.train", "set1.test", "set2.train", "set2.test"]):
        write_file(f"{name}.txt", format_rows(qid))
    with pytest.raises(InputError, match=r"holds 2 data sets; name one of them: .*set1, .*set2"):
        load_folds(tmp_path)
    assert load_folds(tmp_path / "set2").get_qids(1, "test") == ["3"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "found no Fold1"),
        (["Fold1/train.txt"], "holds no test.txt"),
        (["a/train.txt", "b/train.txt"], "holds 2 data sets"),
        (["train.txt", "trainingset.txt", "test.txt"], "holds both train.txt and trainingset.txt"),
    ],
)
def test_rejects_invalid_directory(write_file, tmp_path, names, message):
    for name in names:
        write_file(name, format_rows(1))
    with pytest.raises(InputError, match=message):
        load_folds(tmp_path)


@pytest.mark.parametrize(
    "qids_by_stem",
    [
        {"all": range(5)},
        {f"S{number}": [number] for number in range(1, 6)},
        {"train": [1, 2], "vali": [1], "test": [2]},
    ],
    ids=["file", "partitions", "fold"],
)
@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_unjudged_rows_are_dropped_only_from_training(write_file, qids_by_stem, suffix):
    header, template, options = "", "{} qid:{} 1:{}\n", {}
    if suffix == ".csv":
        pytest.importorskip("pyarrow")
        header, template, options = "y,q,x\n", "{},{},{}\n", {"qid": "q", "label": "y"}
    for stem, qids in qids_by_stem.items():
        rows = (template.format(label, qid, qid + label) for qid in qids for label in (-1, 0, 1))
        path = write_file(stem + suffix, header + "".join(rows))
    source = path if "all" in qids_by_stem else path.parent
    folded = load_folds(source, 1, negative_labels="unjudged", **options)
    splits = {role: get_split(folded, 1, role) for role in folded.splits[1]}
    labels = {role: split.labels[: split.lengths[0]].tolist() for role, split in splits.items()}
    assert labels == {"train": [0, 1], "vali": [0, 0, 1], "test": [0, 0, 1]}


def test_test_table_uses_training_columns_and_codes(write_file, tmp_path, capsys):
    pytest.importorskip("pyarrow")
    write_file("train.csv", "q,y,x,kind\n1,1,5,a\n1,0,6,b\n")
    write_file("test.tsv", "KIND\tnote\tx\ty\tq\nb\tu\t7\t1\t2\nc\tv\t8\t0\t2\n")
    test = get_split(load_folds(tmp_path, qid="q", label="y"), 1, "test")
    assert_array_equal(test.features, [[7, 1], [8, np.nan]])
    assert "new since training count as missing: 'c' in 'kind'" in capsys.readouterr().err


def test_queries_that_differ_only_beyond_float32_stay_distinct():
    train, vali = (
        Queries.from_arrays([[20240311.0], [date]], [1, 0], [1, 1]) for date in (20240311, 20240312)
    )
    folded = load_training_data(train, vali)
    assert folded.dataset.features[:, 0].tolist() == [20240311, 20240311, 20240311, 20240312]
    assert len(load_training_data(train, train).dataset) == 1
