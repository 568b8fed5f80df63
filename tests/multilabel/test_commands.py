"""`hw3 multilabel`, and the files that it reads."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from experiments.errors import InputError
from experiments.multilabel.measures import LabelRanking
from experiments.multilabel.reader import open_table, read_items, resolve_label_names
from experiments.multilabel.settings import MultilabelSettings
from experiments.multilabel.synthetic import FEATURE_NAMES, LABEL_NAMES, generate_items

pytest.importorskip("scipy")
pytest.importorskip("arff")
pytest.importorskip("pyarrow")

from experiments.multilabel.model import load_model, score_items

ONE_LOSS = ("--loss", "lsep", "--epochs", 8)


@pytest.fixture
def run(run_cli):
    return partial(run_cli, "multilabel")


@pytest.fixture
def run_json(run):
    return lambda *args: json.loads(run(*args, "--json").out)


@pytest.fixture
def item_files(tmp_path, monkeypatch):
    """Write the same items as ARFF and CSV. The first item has no label, and the second has all."""
    monkeypatch.chdir(tmp_path)
    attributes = [f"@attribute {name} numeric\n" for name in FEATURE_NAMES]
    attributes += [f"@attribute {name} {{0,1}}\n" for name in LABEL_NAMES]
    for role, count in (("train", 600), ("test", 100)):
        items = generate_items(count, seed=count)
        items.labels[0], items.labels[1] = False, True
        rows = np.hstack([items.features, items.labels])
        body = "".join(",".join(f"{value:.4g}" for value in row) + "\n" for row in rows)
        Path(f"{role}.arff").write_text(f"@relation r\n{''.join(attributes)}@data\n{body}")
        Path(f"{role}.csv").write_text(",".join([*FEATURE_NAMES, *LABEL_NAMES]) + "\n" + body)
    elements = "".join(f'<label name="{name}"></label>' for name in LABEL_NAMES)
    Path("labels.xml").write_text(f'<labels xmlns="urn:labels">{elements}</labels>')


def replace_in_file(name, pattern, replacement):
    Path(name).write_text(re.sub(pattern, replacement, Path(name).read_text(), flags=re.M))


def test_loss_with_lowest_held_out_ranking_loss_is_selected(run):
    process = run("--loss", "all", "--json")
    output = json.loads(process.out)
    assert output["synthetic"] and "synthetic" in process.err
    held_out = {trial["loss"]: trial["ranking_loss"] for trial in output["held_out"]}
    assert held_out.keys() == {"pairwise", "lsep", "warp", "bce"}
    assert output["loss"] == min(held_out, key=held_out.get)
    assert max(output["ranking_loss"], *held_out.values()) < 0.08  # A random order gives 0.5.


def test_default_is_ridge_without_jax_and_saved_model_keeps_scores(run, run_python, item_files):
    files = [Path(name).resolve() for name in ("train.arff", "test.arff")]
    flags = ["--labels", 6, "--json"]
    process = run_python("-X", "importtime", "-m", "experiments.multilabel", *files, *flags)
    assert not re.search(r"\| +jax$", process.stderr, re.M)
    output = json.loads(process.stdout)
    assert output["loss"] == "ridge"
    assert max(output["ranking_loss"], output["held_out"][0]["ranking_loss"]) < 0.08
    run("train.arff", *flags, "--model", "m.npz")
    test = read_items(open_table("test.arff"), LABEL_NAMES)
    metrics = LabelRanking(test.labels, score_items(load_model("m.npz"), test)).means()
    assert metrics == pytest.approx({name: output[name] for name in metrics})


def test_option_of_gradient_descent_selects_its_losses():
    assert MultilabelSettings(epochs=5).loss == ("pairwise", "lsep", "warp", "bce")


def test_batch_queries_sets_items_in_update(run_json):
    default, small = (run_json(*ONE_LOSS, "--epochs", 1, "--batch-queries", n) for n in (128, 8))
    assert small["settings"]["batch_queries"] == 8
    assert small["ranking_loss"] < default["ranking_loss"]  # 75 updates against 5.


def test_all_label_specifications_give_same_result(run_json, item_files):
    specifications = [("arff", "labels.xml"), ("arff", 6), ("csv", ",".join(LABEL_NAMES))]
    first, *others = (
        run_json(f"train.{suffix}", f"test.{suffix}", "--labels", labels, *ONE_LOSS)
        for suffix, labels in specifications
    )
    assert first["ranking_loss"] < 0.08
    assert all(other["ranking_loss"] == pytest.approx(first["ranking_loss"]) for other in others)
    no_label_note, every_label_note = first["notes"]
    assert no_label_note.startswith("1 of 100 test items have no label")
    assert every_label_note.startswith("1 of 100 test items have every label")


def test_saved_model_predicts_names_and_is_independent_of_test_file(run, run_json, item_files):
    expected = run_json("train.arff", "test.arff", "--labels", 6, *ONE_LOSS)
    run("train.arff", "--labels", 6, "--model", "m.npz", *ONE_LOSS)
    rows = [line.split(",") for line in Path("test.csv").read_text().splitlines()]
    reordered_features = [",".join([f"id{k}", *row[:-6][::-1]]) for k, row in enumerate(rows)]
    Path("new.csv").write_text("\n".join(reordered_features))

    items = run_json("predict", "m.npz", "new.csv", "--top", 9)["items"]
    scores = [[-item["labels"].index(name) for name in LABEL_NAMES] for item in items]
    for name, value in LabelRanking(np.array(rows[1:])[:, -6:] == "1", scores).means().items():
        assert value == pytest.approx(expected[name])
    lines = run("predict", "m.npz", "new.csv", "--id", "id0").out.splitlines()
    assert lines[3].split() == ["id3", *items[2]["labels"][:3]]
    assert "top must be" in run("predict", "m.npz", "new.csv", "--top", 0, status=2).err
    replace_in_file("new.csv", "x12", "other")
    assert "'x12'" in run("predict", "m.npz", "new.csv", status=2).err


def test_documented_examples_run(run, root, item_files):
    Path("new.csv").write_text(Path("test.csv").read_text())
    paths = "docs/multilabel.md", "tests/fixtures/release-0.2.0/examples/multilabel.md"
    page = "".join((root / path).read_text() for path in paths)
    commands = re.findall(r"^python (?:hw3\.py |-m experiments\.)multilabel (.*)", page, re.M)
    for command in dict.fromkeys(commands):  # One that both pages have runs once.
        arguments = shlex.split(command, comments=True)
        output = run(*arguments, *(() if arguments[0] == "predict" else ONE_LOSS)).out
    assert len(output.splitlines()) == 101
    for example in re.findall(r"^```python\n(.*?)^```", page, re.S | re.M):
        exec(example, {})


def test_test_items_are_dropped_from_training(run, run_json, item_files):
    header, *test_rows = Path("test.csv").read_text().splitlines()
    leaky_rows = [*Path("train.csv").read_text().splitlines()[1:], *test_rows[:70]]
    numbered_rows = [f"{number},{row}" for number, row in enumerate(leaky_rows)]
    Path("leaky.csv").write_text("\n".join([f"image_id,{header}", *numbered_rows]))
    actual, expected = (
        run_json(name, "test.csv", "--labels", 6, *ONE_LOSS) for name in ("leaky.csv", "train.csv")
    )
    assert actual["notes"][0] == "70 training items equal a test item, and are dropped"
    assert actual["ranking_loss"] == expected["ranking_loss"]
    assert "also test items" in run("test.csv", "test.arff", "--labels", 6, status=2).err


@pytest.mark.parametrize(
    ("option", "labels", "expected_labels", "expected_features"),
    [("3", 3, "abc", "def"), ("3", None, "abc", "def"), ("3", "a,b", "ab", "def"),
     ("-2 -split-number 9", "2", "ef", "abcd")],
)  # fmt: skip
def test_meka_relation_declares_labels(
    tmp_path, option, labels, expected_labels, expected_features
):
    attributes = "".join(f"@attribute {name} {{0,1}}\n" for name in "abcdef")
    (path := tmp_path / "a.arff").write_text(
        f"@relation 'news: -C {option}'\n{attributes}@data\n1,0,0,1,1,0\n"
    )
    table = open_table(path)
    assert (label_names := resolve_label_names(table, labels)) == list(expected_labels)
    assert read_items(table, label_names).schema.names == tuple(expected_features)
    with pytest.raises(InputError, match="but --labels is 4"):
        resolve_label_names(table, 4)


def test_module_prints_help_without_importing_jax(run_python):
    process = run_python("-X", "importtime", "-m", "experiments.multilabel", "--help")
    assert "--batch-queries" in process.stdout and "predict" in process.stdout
    assert not re.search(r"\| +jax$", process.stderr, re.M)


def test_sparse_features_use_cosine_distance(run_json, tmp_path):
    rng = np.random.RandomState(0)
    header = "".join(f"@attribute a{k} {{0,1}}\n" for k in range(903)) + "@data\n{}\n"
    for role in ("train", "test"):
        topics = rng.randint(3, size=100)
        rows = [sorted({*(300 * t + rng.geometric(0.05, 8) % 300), 900 + t}) for t in topics]
        lines = ["{" + ",".join(f"{column} 1" for column in row) + "}\n" for row in rows]
        (tmp_path / f"{role}.arff").write_text(header + "".join(lines))
    output = run_json(tmp_path / "train.arff", tmp_path / "test.arff", "--labels", 3, *ONE_LOSS)
    assert output["settings"]["distance"] == "cosine" and output["ranking_loss"] < 0.02


def test_read_items_handles_arff_ids_categories_missing_values_and_label_hierarchy(tmp_path):
    (tmp_path / "a.arff").write_text(
        "@attribute 'r&b' {1,0}\n@attribute id string\n@attribute soul {0,1}\n"
        "@attribute key {major,minor}\n@attribute tempo real\n@data\n"
        "1,a,0,minor,90\n0,b,1,major,?\n0,c,1,?,70\n"
    )
    (tmp_path / "a.xml").write_text('<l><label name="r&amp;b"><label name="soul"/></label></l>')
    table = open_table(tmp_path / "a.arff")
    label_names = resolve_label_names(table, tmp_path / "a.xml")
    items = read_items(table, label_names)
    assert (label_names, items.labels.tolist()) == (["r&b", "soul"], [[1, 0], [0, 1], [0, 1]])
    assert items.schema.names == ("key", "tempo")
    assert items.schema.categories == (("major", "minor"), None)
    np.testing.assert_equal(items.features, [[1, 90], [0, np.nan], [np.nan, 70]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "specify the label columns"),
        (("--labels", 7), "the label 'x12' must be 0 or 1"),
        (("--labels", 18), "cannot be the labels"),
        (("--labels", 1), "2 to 50,000 labels"),
        (("--labels", "beach,twon"), "'twon'"),
        (("--labels", "none.xml"), "none.xml"),
        (("--labels", 6, "--model", "test.csv"), "test.csv"),
        (("--labels", 6, "--loss", "hinge"), "hinge"),
        (("--labels", 6, "--loss", "ridge,bce"), "cannot list auto or ridge"),
        (("--labels", 6, "--loss", "ridge", "--epochs", 3), "epochs is not a setting of ridge"),
        (("--labels", 6, "--loss", ""), "at least one"),
        (("--labels", 6, "--batch-queries", 0), "batch_queries must be"),
    ],
)
def test_train_rejects_invalid_options(run, item_files, options, message):
    assert message in run("train.csv", "test.csv", *options, status=2).err


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("train.csv", r"(,[01]){6}$", ",0" * 6, "both a true and a false label"),
        ("train.csv", r"(,[01]){6}$", ",1" * 6, "both a true and a false label"),
        ("train.csv", r"^.*\d((,[01]){6})$", "1" + ",1" * 11 + r"\1", "the same features"),
        ("test.csv", r",1$", ",", "'town' must be 0 or 1, got an empty cell"),
        ("test.csv", "town", "city", "'town'"),
        ("labels.xml", "</labels>", "", "expected XML"),
    ],
)
def test_train_rejects_invalid_files(run, item_files, name, pattern, replacement, message):
    replace_in_file(name, pattern, replacement)
    assert message in run("train.csv", "test.csv", "--labels", "labels.xml", status=2).err


@pytest.mark.parametrize("loss", ["ridge", "lsep"])
def test_scene_ranking_loss_reaches_svm(run_json, real_data, loss):
    train, test = (real_data / f"mulan/scene-{role}.arff.gz" for role in ("train", "test"))
    output = run_json(train, test, "--labels", real_data / "mulan/scene.xml", "--loss", loss)
    assert output["ranking_loss"] <= 0.063
