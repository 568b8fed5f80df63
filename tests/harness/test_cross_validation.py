"""Cross-validation: folds, the selection of epochs, reproducibility, and invalid input."""

import gzip
import json
import os
import shutil

import numpy as np
import pytest

import hw3
from experiments.errors import InputError
from experiments.io.folds import load_folds
from query import Queries, Query


@pytest.fixture
def get_results(run_cli):
    """Return the value of "results" that the main command prints."""

    def run(data, *options):
        return json.loads(run_cli("--data", data, "--epochs", 4, "--json", *options).out)["results"]

    return run


@pytest.fixture
def editable_folds(folds, tmp_path):
    return shutil.copytree(folds, tmp_path / "copy")


def test_json_and_table_agree(run_cli, folds):
    printed = json.loads(run_cli("--data", folds, "--algo", "ALL", "--epochs", 9, "--json").out)
    assert (printed["data"]["name"], printed["data"]["synthetic"]) == (str(folds), False)
    assert [entry["algo"] for entry in printed["results"]] == ["pointwise", "ranknet", "lambdarank"]
    for entry in printed["results"]:
        runs = entry["folds"]
        assert [(run["fold"], run["queries"]) for run in runs] == [(k, 6) for k in range(1, 6)]
        assert entry["mean_ndcg"] == pytest.approx(np.mean([run["ndcg"] for run in runs]))
        assert entry["mean_ndcg"] > 0.85
    table = run_cli("--data", folds, "--epochs", 9).out
    assert f"{printed['results'][2]['mean_ndcg']:.4f}" in table
    assert "Convention: standard. Test queries: 30, of which 0 with no relevant" in table


def test_result_has_named_metrics_for_each_algorithm_fold_and_seed(folds):
    result = hw3.cross_validate(folds, "pointwise,ranknet", epochs=2, seeds=2)
    first, second = result["ranknet"].folds[2:4]
    assert [(run.fold, run.seed) for run in (first, second)] == [(2, 0), (2, 1)]
    test_file = folds / "Fold2/test.txt"
    expected = [hw3.evaluate(test_file, run.scores, k=3)["ndcg"] for run in (first, second)]
    assert result["ranknet"].per_query("NDCG@3")[1].mean() == pytest.approx(np.mean(expected))
    with pytest.raises(InputError, match="several algorithms"):
        print(result.mean_ndcg)


def test_run_depends_only_on_seed_and_fold(get_results, make_queries, write_folds, tmp_path):
    [long] = make_queries(1, sizes=(90, 91))
    data = write_folds(tmp_path, [*make_queries(29), Query("long", long.features, long.labels)])
    runs = get_results(data, "--algo", "pointwise,lambdarank", "--seeds", 2)[1]["folds"]
    assert get_results(data, "--fold", 3)[0]["folds"] == [runs[4]]
    assert get_results(data, "--seed", 1)[0]["folds"] == runs[1::2]
    assert [run["ndcg"] for run in runs[::2]] != [run["ndcg"] for run in runs[1::2]]


def test_keeps_best_epoch_and_counts_patience_from_it(folds):
    for run in hw3.cross_validate(folds, patience=3).folds:
        assert run.best_epoch == np.argmax(run.vali_curve) + 1 == run.epochs - 3
        vali = folds / f"Fold{run.fold}/vali.txt"
        assert hw3.evaluate(vali, hw3.predict(run.model, vali))["ndcg"] == max(run.vali_curve)
    assert hw3.cross_validate(folds, fold=1, patience=0, epochs=60).folds[0].epochs == 60


def test_model_is_independent_of_test_labels(folds, editable_folds):
    test_file = editable_folds / "Fold1/test.txt"
    lines = test_file.read_text().splitlines(True)
    test_file.write_text("".join(f"{index % 2}{line[1:]}" for index, line in enumerate(lines)))
    [original] = hw3.cross_validate(folds, fold=1, epochs=9).folds
    [relabeled] = hw3.cross_validate(editable_folds, fold=1, epochs=9).folds
    assert original.ndcg != relabeled.ndcg
    np.testing.assert_array_equal(original.scores, relabeled.scores)


def test_identical_documents_tie_at_any_index():
    rng = np.random.default_rng(0)
    queries = [Query(k, np.tile(rng.random(5), (19, 1)), np.arange(19) == k % 3) for k in range(30)]
    random_order_ndcg = hw3.ndcg(np.zeros(19), queries[0].labels)
    assert hw3.cross_validate(queries, epochs=2).mean_ndcg == pytest.approx(random_order_ndcg)


def test_reads_layout_of_published_archive(get_results, folds, tmp_path):
    names = {"train": "trainingset.TXT", "vali": "validationset.txt", "test": "testset.txt"}
    for path in folds.glob("*/*.txt"):
        target = tmp_path / "Gov/2003_hp" / path.parent.name / f"{names[path.stem]}.gz"
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(gzip.compress(path.read_bytes()))
    (tmp_path / "__MACOSX/Fold1").mkdir(parents=True)
    assert get_results(tmp_path) == get_results(folds)
    assert get_results(folds / "Fold2") == get_results(folds, "--fold", 2)


def test_folds_share_queries_unless_a_byte_differs(folds, editable_folds):
    assert len(load_folds(folds).dataset) == 30
    train_file = editable_folds / "Fold2/train.txt"
    train_file.write_text(train_file.read_text().replace("1:0.8", "1:0.1", 1))
    data = load_folds(editable_folds)
    assert len(data.dataset) == 31
    assert 0.1 <= data.dataset.select(data.splits[2]["train"].indices).features[0, 0] < 0.2


def test_single_file_is_partitioned_by_query(make_queries, write_queries, tmp_path):
    data = load_folds(write_queries(tmp_path / "all.txt", make_queries(23)))
    test_qids = [qid for fold in data.splits for qid in data.get_qids(fold, "test")]
    assert sorted(map(int, test_qids)) == list(range(1, 24))
    for splits in data.splits.values():
        indices = np.concatenate([split.indices for split in splits.values()])
        assert sorted(indices) == list(range(23))


def test_explicit_epochs_keep_last_epoch_without_validation_file(run_cli, editable_folds):
    (editable_folds / "Fold1/vali.txt").unlink()
    options = ["--fold", 1, "--epochs", 30, "--patience", 1, "--json"]
    output = run_cli("--data", editable_folds, *options)
    assert "no validation file: training runs 30 epochs" in output.err
    assert json.loads(output.out)["results"][0]["folds"][0]["best_epoch"] == 30


def test_scales_raw_features_by_default(make_queries):
    raw = Queries.of(Query(q.qid, (q.features - 0.5) * 3e38 * 2, q.labels) for q in make_queries())
    result = hw3.cross_validate(raw, epochs=9)
    assert result.mean_ndcg > 0.85
    assert "training mean and standard deviation" in result.notes[0]


def test_divergence_error_names_fold_and_epoch(run_cli, folds):
    options = ["--algo", "pointwise", "--learning-rate", 1e30, "--fold", 2]
    assert "fold 2, epoch 1" in run_cli("--data", folds, *options, status=1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fold", 6], "no fold 6"),
        (["--fold", "x"], "'all' or a number"),
        (["--algo", "lamdarank"], "did you mean lambdarank"),
        (["--algo", ","], "at least one"),
        (["--epochs", 0], "epochs must be an integer from 1"),
        (["--batch-queries", 0], "batch_queries must be an integer from 1"),
        (["--seed", -1], "seed must be"),
        (["--hidden", "a"], "hidden must be"),
        (["--l2", "nan"], "finite"),
        (["--convention", "x"], "letor"),
        (["--data", "missing"], "missing: No such file"),
    ],
)
def test_rejects_invalid_option(run_cli, folds, options, message):
    assert message in run_cli("--data", folds, *options, status=2).err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train.txt", "1 qid:1 1:1\n1 qid:1 1:0\n0 qid:2 1:1\n", "train.txt: no query has two"),
        ("train.txt", "1 qid:1 # a\n0 qid:1 # b\n", "no features"),
        ("test.txt", "1 qid:x 9:1\n", "test.txt, query x: feature 9 is unknown"),
        ("test.txt", "1 qid:x 2:4000\n", "feature 2 reaches a magnitude of 4000"),
        ("vali.txt", "1 qid:x 1:1\n1 qid:x 1:abc\n", "vali.txt, line 2"),
        ("testset.txt", "1 qid:x 1:1\n", "keep one"),
    ],
)
def test_rejects_invalid_fold_file(run_cli, editable_folds, name, text, message):
    (editable_folds / "Fold4" / name).write_text(text)
    assert message in run_cli("--data", editable_folds, status=2).err


def test_rejects_directory_with_zero_or_several_data_sets(run_cli, folds, tmp_path):
    assert "found no Fold1" in run_cli("--data", tmp_path, status=2).err
    for name in "ab":
        shutil.copytree(folds, tmp_path / name)
    assert "2 data sets" in run_cli("--data", tmp_path, status=2).err


@pytest.mark.skipif(os.name != "posix", reason="uses the exit status of SIGPIPE")
def test_exits_silently_on_closed_pipe_and_imports_no_optional_module(start_python, folds):
    with start_python("-X", "importtime", "hw3.py", "--data", folds, "--epochs", 1) as process:
        process.stdout.close()
        lines = process.stderr.read().splitlines()
        assert process.wait() == 141
    assert all(line.startswith("import time:") for line in lines)
    modules = {line.split()[-1] for line in lines}
    assert "experiments.harness.results" in modules
    optional = {"analysis.report", "analysis.plots", "harness.tuning", "harness.trials"}
    assert not modules & {"matplotlib", "optuna", *(f"experiments.{name}" for name in optional)}


@pytest.mark.parametrize(
    ("name", "algorithm", "minimum_ndcg"),
    [
        ("mq2008", "pointwise", 0.485),
        ("mq2008", "ranknet", 0.490),
        ("mq2008", "lambdarank", 0.495),
        ("td2003", "lambdarank", 0.39),
    ],
)
def test_default_settings_on_real_data(real_data, name, algorithm, minimum_ndcg):
    assert hw3.cross_validate(real_data / name, algorithm).mean_ndcg >= minimum_ndcg
