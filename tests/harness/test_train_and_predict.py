"""`train`, `predict` and `evaluate` together, and the model file that connects them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.errors import InputError
from experiments.storage import model_file
from query import load_queries

FORMAT_1_MODELS = sorted((Path(__file__).parent.parent / "fixtures/format1").glob("*.npz"))


@pytest.fixture
def model_path(run_cli, folds, tmp_path):
    train, vali, path = folds / "Fold1/train.txt", folds / "Fold1/vali.txt", tmp_path / "new/m.npz"
    run_cli("train", train, "--vali", vali, "--model", path, "--epochs", 9)
    return path


@pytest.fixture
def test_file(folds):
    return folds / "Fold1/test.txt"


def test_commands_agree_with_python_api(run_cli, folds, model_path, test_file, tmp_path):
    scores_file = tmp_path / "scores"
    scores_file.write_text(run_cli("predict", model_path, test_file).out)
    model = hw3.train(folds / "Fold1/train.txt", folds / "Fold1/vali.txt", epochs=9)
    assert_array_equal(np.loadtxt(scores_file, np.float32), hw3.predict(model, test_file))
    metrics = json.loads(run_cli("evaluate", test_file, scores_file, "--json").out)
    assert metrics["ndcg"] > 0.85
    assert f"{metrics['map']:.4f}" in run_cli("evaluate", test_file, scores_file, "--per-query").out


def test_train_agrees_with_course_class(folds):
    queries, instance = load_queries(folds / "Fold1/train.txt"), hw3.LambdaRankHW(5, seed=3)
    instance.train_with_queries(queries, 4)
    model = hw3.train(queries, seed=3, epochs=4)
    assert_array_equal(model.predict([queries[0]]), instance.score(queries[0])[:, 0])


def test_scores_and_metrics_are_independent_of_row_order(model_path, test_file, tmp_path):
    lines = np.array(test_file.read_text().splitlines(True))
    order, shuffled = np.random.default_rng(0).permutation(len(lines)), tmp_path / "shuffled"
    shuffled.write_text("".join(lines[order]))
    scores = hw3.predict(model_path, test_file)
    assert_array_equal(hw3.predict(model_path, shuffled), scores[order])
    assert hw3.evaluate(shuffled, scores[order]) == pytest.approx(hw3.evaluate(test_file, scores))


def test_evaluates_trec_run_and_ranklib_scores(run_cli, model_path, test_file, tmp_path):
    run_file, scores = tmp_path / "run", hw3.predict(model_path, test_file)
    run_cli("predict", model_path, test_file, "--trec", run_file)
    first_line, queries = run_file.read_text().splitlines()[0], load_queries(test_file)
    best = scores[: len(queries[0])].argmax()
    assert first_line.split() == [
        "25",
        "Q0",
        f"D25-{best}",
        "1",
        f"{scores[best]:.9g}",
        "lambdarank",
    ]
    expected = hw3.evaluate(test_file, scores)
    assert hw3.evaluate(test_file, run_file) == expected
    rows = zip([query.qid for query in queries for _ in query.labels], scores, strict=True)
    run_file.write_text("".join(f"{qid}\t0\t{score}\n" for qid, score in rows))
    assert hw3.evaluate(test_file, run_file) == expected
    run_file.write_text(run_file.read_text().replace("25\t", "26\t", 1))
    assert "25" in run_cli("evaluate", test_file, run_file, status=2).err


@pytest.mark.parametrize(
    ("scores", "status", "expected"),
    [
        ("2\n1\n2\n1\n", 0, "of which 1 with no relevant document"),
        ("\ufeff1.00000002\r\n1.00000001\r\n\r\n2e0\r\n1", 0, "mean    0.5000"),
        ("2\n1\n2\n", 2, "has 3 scores, but the data has 4 rows"),
        ("2\nnan\n2\n1\n", 2, "line 2: 'nan'"),
        ("2\n0,5\n2\n1\n", 2, "line 2: '0,5'"),
        ("2 1 2 1\n", 2, "line 1: expected"),
    ],
)
def test_evaluate_validates_scores_file(run_cli, tmp_path, scores, status, expected):
    (tmp_path / "data").write_text("1 qid:a # x\n0 qid:a # y\n0 qid:b # x\n0 qid:b # y\n")
    (tmp_path / "scores").write_bytes(scores.encode())
    output = run_cli("evaluate", tmp_path / "data", tmp_path / "scores", status=status)
    assert expected in output.out + output.err


def test_unjudged_rows_are_scored_and_keep_their_ranks(model_path, tmp_path):
    data = tmp_path / "data"
    data.write_text("-1 qid:a 1:1\n1 qid:a 1:0.5\n0 qid:a 2:1\n")
    scores = hw3.predict(model_path, data)
    assert hw3.evaluate(data, scores, negative_labels="unjudged")["mrr"] == 0.5
    assert hw3.evaluate(data, scores, negative_labels="irrelevant")["mrr"] == 0.5


def test_omitted_features_are_zero_and_unknown_ones_are_rejected(run_cli, model_path, tmp_path):
    data = tmp_path / "data"
    data.write_text("0 qid:1 2:0.5\n0 qid:1 1:0 2:0.5 3:0 4:0 5:0\n")
    assert len(set(run_cli("predict", model_path, data).out.split())) == 1
    data.write_text("0 qid:1 6:0.5\n")
    assert "line 1: feature 6 is unknown" in run_cli("predict", model_path, data, status=2).err
    data.write_text("0 qid:1 2:500\n")
    assert (
        "feature 2 reaches a magnitude of 500" in run_cli("predict", model_path, data, status=2).err
    )


def test_model_stores_zero_based_option(tmp_path):
    train, test, path = tmp_path / "train", tmp_path / "test", tmp_path / "model"
    train.write_text("1 qid:1 0:1 2:0.7\n0 qid:1 2:0.7\n")
    test.write_text("1 qid:2 2:0.7\n")
    hw3.train(train, zero_based=True, epochs=1).save(path)
    assert hw3.predict(path, test) == hw3.predict(path, train)[1]


def test_overwrites_models_but_not_inputs_or_other_files(run_cli, model_path, test_file):
    content, other_file = test_file.read_bytes(), model_path.with_name("data.npz")
    np.savez(other_file, x=[1])
    for command in (
        ("train", test_file, "--model", test_file),
        ("predict", model_path, test_file, "--trec", test_file),
        ("train", test_file, "--model", other_file),
    ):
        assert "not overwritten" in run_cli(*command, status=2).err
    assert test_file.read_bytes() == content
    assert "saved" in run_cli("train", test_file, "--model", model_path, "--epochs", 1).err


def test_corrupt_model_is_rejected_or_gives_the_same_scores(model_path, test_file, tmp_path):
    content, expected = model_path.read_bytes(), hw3.predict(model_path, test_file)
    queries, corrupt_path, rejected_count = load_queries(test_file), tmp_path / "corrupt", 0
    random_offsets = np.random.default_rng(0).integers(len(content), size=100)
    for offset in [*random_offsets, *range(len(content) - 300, len(content))]:
        flipped = bytearray(content)
        flipped[offset] ^= 0x55
        for corrupt_content in (content[:offset], flipped):
            corrupt_path.write_bytes(corrupt_content)
            try:
                assert_array_equal(hw3.predict(corrupt_path, queries), expected)
            except InputError as error:
                assert str(error).startswith(f"{corrupt_path}: ")
                rejected_count += 1
    assert rejected_count > 500


def test_rejects_model_of_another_kind_or_newer_format(run_cli, test_file, tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    model_file.save_model(path, "pamir", {}, {})
    error = run_cli("predict", path, test_file, status=2).err
    assert f"{path}: expected a ranking model, got a pamir model" in error
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT", model_file.FORMAT + 1)
        model_file.save_model(path, "ranking", {}, {})
    assert f"{path}: saved by a newer hw3" in run_cli("predict", path, test_file, status=2).err


@pytest.mark.parametrize("path", FORMAT_1_MODELS, ids=lambda path: path.stem)
def test_format_1_model_gives_recorded_scores(path):
    if path.stem == "lambdamart":
        pytest.importorskip("lightgbm")
    scores = hw3.predict(path, path.with_name("data.txt"))
    assert_allclose(scores, np.loadtxt(path.with_suffix(".scores")), atol=1e-5)


def test_help_and_evaluate_do_not_import_jax(run_python, test_file, tmp_path):
    (tmp_path / "scores").write_text("1\n" * len(test_file.read_text().splitlines()))
    for arguments in (["--help"], ["evaluate", test_file, tmp_path / "scores"]):
        process = run_python("-X", "importtime", "hw3.py", *arguments)
        assert "NDCG@10" in process.stdout
        assert " jax" not in process.stderr
