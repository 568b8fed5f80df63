import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("scipy")

from experiments import cli
from experiments.pamir.matrices import read_matrix, write_matrix
from experiments.pamir.model import PamirModel
from experiments.pamir.synthetic import synthetic_corpus

DOCS_PAGE = (Path(__file__).parents[2] / "docs/pamir.md").read_text(encoding="utf-8")
TRAIN = "train_query.bin train_image.bin train_relevance.bin"
TEST = "test_query.bin test_image.bin test_relevance.bin"
VALID = (
    "-valid_query_f valid_query.bin -valid_image_f valid_image.bin "
    "-valid_relevance_f valid_relevance.bin"
)


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    """The synthetic corpus as matrix files, and a file `model` that was trained on them."""
    directory = tmp_path_factory.mktemp("export")
    train_paths = [directory / name for name in TRAIN.split()]
    cli.main(["pamir", "export", "--out", directory])
    cli.main(["pamir", "train", *train_paths, "0.1", "5e3", directory / "model"])
    return directory


@pytest.fixture
def run_pamir(export_directory, tmp_path, monkeypatch, run_cli):
    """Run `hw3 pamir ARGUMENTS` in a fresh copy of `export_directory`."""
    monkeypatch.chdir(shutil.copytree(export_directory, tmp_path / "files"))
    return lambda arguments, status=0: run_cli("pamir", *shlex.split(arguments), status=status)


def write_corel_files(directory, shuffle_test_images):
    pytest.importorskip("arff")
    corpus = synthetic_corpus()
    names = [f"Cluster{number}" for number in range(1, 101)] + corpus.words
    header = "".join(f"@attribute {name} {{0,1}}\n" for name in names) + "@data"
    Path(directory).mkdir()
    for split, collection in (("train", corpus.train), ("test", corpus.test)):
        images = collection.pictures.toarray()
        if split == "test" and shuffle_test_images:
            images = np.random.default_rng(0).permutation(images)
        table = np.hstack([images, collection.captions.toarray()])
        np.savetxt(f"{directory}/{split}.arff", table, "%d", ",", header=header, comments="")


def test_documented_commands_run(run_pamir):
    script = "".join(re.findall(r"```sh\n(.*?)```", DOCS_PAGE, re.DOTALL)).replace("\\\n", "")
    lines = [line for line in script.splitlines() if "data/corel5k" not in line]
    lines = [line.split("#")[0].removeprefix("python hw3.py pamir") for line in lines]
    demo, search, export, train, test, column_search = (run_pamir(line).out for line in lines)
    assert all("SYNTHETIC" in output for output in (demo, search, export))
    assert "on validation: AvgP 0." in train
    assert test.startswith("AvgP 0.")
    assert len(column_search.splitlines()) == 12


def test_documented_python_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", DOCS_PAGE, re.DOTALL)[1], {})
    assert "'avgp': 0." in capsys.readouterr().out


def test_module_entry_point_matches_hw3_and_imports_no_jax(run_python, run_pamir):
    model_path, image_path = Path("model").resolve(), Path("test_image.bin").resolve()
    arguments = "search", "0", "3", "--model", str(model_path), "--pictures", str(image_path)
    process = run_python("-X", "importtime", "-m", "experiments.pamir", *arguments)
    assert process.stdout == run_pamir(shlex.join(arguments)).out
    assert " jax" not in process.stderr


def test_train_saves_best_checkpoint_and_test_reproduces_its_metrics(run_pamir):
    run_pamir(f"train {VALID} -measure_file log -measure_freq 3000 {TRAIN} 1 17000 best")
    log = np.loadtxt("log")
    assert log[:, 0].tolist() == [*range(3000, 17000, 3000), 17000]
    assert log[:, 1].argmax() < len(log) - 1
    report = json.loads(run_pamir(f"test {TEST.replace('test', 'valid')} again best --json").out)
    assert Path("again").read_text().startswith("# iteration\tAvgP\tP10\tBEP\n")
    np.testing.assert_array_equal(np.loadtxt("again"), log[log[:, 1].argmax()])
    assert report["avgp"] == pytest.approx(log[:, 1].max(), abs=1e-6)


def test_npz_files_and_double_dash_flags_give_same_model(run_pamir):
    run_pamir("export --out . --format npz")
    run_pamir(f"train {VALID} {TRAIN} 0.1 5000 first")
    flags = VALID.replace("-valid_query_f", "--valid-query-f").replace(" -v", " --v")
    run_pamir(f"train {TRAIN} 0.1 5000 second {flags}".replace(".bin", ".npz"))
    first, second = PamirModel.load("first"), PamirModel.load("second")
    np.testing.assert_array_equal(first.weights, second.weights)


def test_train_warns_about_counts(run_pamir):
    assert not run_pamir(f"train {TRAIN} 0.1 100 m").err
    write_matrix("train_image.bin", read_matrix("train_image.bin").sign())
    assert "add --tfidf" in run_pamir(f"train {TRAIN} 0.1 100 m").err


def test_model_applies_tfidf_exactly_once(run_pamir):
    def evaluate_avgp(files, flags=""):
        return json.loads(run_pamir(f"test {files} out m {flags} --json").out)["avgp"]

    write_matrix("train_image.bin", read_matrix("train_image.bin").sign())
    run_pamir(f"train {TRAIN} 0.1 5000 m --tfidf")
    write_matrix("counts.bin", counts := 3 * read_matrix("test_image.bin").sign())
    expected = evaluate_avgp(TEST.replace("test_image", "counts"))
    assert expected > 0.2

    weighting = PamirModel.load("m").weighting
    write_matrix("test_image.bin", weighting.transform_images(counts))
    write_matrix("test_query.bin", weighting.transform_queries(read_matrix("test_query.bin")))
    error = run_pamir(f"test {TEST} out m", status=2).err
    assert re.search("weighted already.*--rows weighted", error)
    assert evaluate_avgp(TEST, "--rows weighted") == pytest.approx(expected, abs=1e-5)
    assert evaluate_avgp(TEST, "--rows counts") != pytest.approx(expected, abs=1e-5)
    search = "search 0 3 --model m --pictures"
    weighted_output = run_pamir(f"{search} test_image.bin --rows weighted").out
    assert weighted_output == run_pamir(f"{search} counts.bin").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"train {TRAIN} 0 10 m", "c must be a finite number of at least 1e-30"),
        (f"train {TRAIN} nan 10 m", "c must be a finite number of at least 1e-30"),
        (f"train {TRAIN} 10000 0.1 m", "iterations must be an integer"),
        (f"train {TRAIN} 1 10", "required: model_file"),
        (f"train {TRAIN} 1 10 m --gamma 2", "add --kernel rbf"),
        (f"train {TRAIN} 1 10 m -measure_file log", "needs all three"),
        (f"train {TRAIN} 1 10 ./train_image.bin", "is also an input"),
        (f"train {TRAIN} 1 10 m {VALID} -measure_file m", "or another output"),
        (f"train {TRAIN} 1 1e12 model/m", "cannot be written"),
        (f"train {TRAIN.replace('train_image', 'test_image')} 1 10 m", "test_image.bin has 100"),
        (f"train {TRAIN.replace('train_image', 'none')} 1 10 m", "none.bin"),
        (f"train {TRAIN.replace('train_image.bin', 'words.txt')} 1 10 m", "words.txt: expected"),
        (f"test {TEST} model model", "is also an input"),
        (f"test {TEST} out test_query.bin", "not an hw3 model"),
        (f"test {TEST.replace('test_query', 'test_relevance')} out model", "expected 12 columns"),
        (f"test {TEST} out model --rows counts", "train it with --tfidf"),
        ("search 1 --model model", "name the images"),
        ("search 1 --model model --pictures test_query.bin", "test_query.bin: expected 100 blobs"),
        ("search 1 --pictures test_image.bin", "needs --model"),
        ("search skye", "the nearest are: sky"),
        ("search ,", "at least one word"),
        ("search 1 --model model --pictures test_image.bin --seed 1", "would not be used"),
        (f"train {TRAIN} 1 10 words.txt", "not an unmodified pamir model"),
        (f"train {TRAIN} 1 10 m {VALID} -measure_file words.txt", "unmodified PAMIR measure file"),
        (f"test {TEST} words.txt model", "not an unmodified PAMIR measure file"),
        ("corel --model words.txt", "not an unmodified pamir model"),
        ("corel .", "got none"),
        ("corel --baselines tree", "some of svm"),
        ("trian", "did you mean train?"),
    ],
)
def test_invalid_command_names_reason_and_writes_nothing(run_pamir, arguments, message):
    contents_before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run_pamir(arguments, status=2).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == contents_before


def test_edited_output_is_replaced_only_with_force(run_pamir):
    run_pamir("export --out . --seed 1")
    write_matrix("test_image.bin", np.eye(3))
    content_before = Path("train_image.bin").read_bytes()
    assert "test_image.bin: exists and is not" in run_pamir("export --out .", status=2).err
    assert Path("train_image.bin").read_bytes() == content_before
    run_pamir("export --out . --force")
    assert read_matrix("test_image.bin").shape == (100, 100)
    for flag in ("--force", ""):
        run_pamir(f"test {TEST} words.txt model {flag}")
    assert Path("words.txt").read_text().startswith("# iteration")


def test_config_file_replaces_arguments(run_pamir):
    run_pamir("export --out one --seed 2 --format npz")
    run_pamir("export --config one/config.toml --out two")
    assert (read_matrix("one/valid_image.npz") != read_matrix("two/valid_image.npz")).nnz == 0
    paths = "".join(f'{name.removesuffix(".bin")}_f = "{name}"\n' for name in TRAIN.split())
    Path("run.toml").write_text(f'{paths}C = 0.1\niterations = 5e3\nmodel_file = "m"\nseed = 9\n')
    run_pamir("train --config run.toml --seed 0")
    np.testing.assert_array_equal(PamirModel.load("m").weights, PamirModel.load("model").weights)


def test_train_rejects_graded_relevance(run_pamir):
    write_matrix("train_relevance.bin", 2 * read_matrix("train_relevance.bin"))
    error = run_pamir(f"train {TRAIN} 1 10 m", status=2).err
    assert "train_relevance.bin may hold only 0 and 1" in error


def test_corel_tunes_without_test_images_and_saves_searchable_model(run_pamir):
    write_corel_files("intact", shuffle_test_images=False)
    write_corel_files("shuffled", shuffle_test_images=True)
    intact, shuffled = (
        json.loads(run_pamir(f"corel {name} --baselines plsa --model {name}.npz --json").out)
        for name in ("intact", "shuffled")
    )
    assert intact["avgp"] > 2 * shuffled["avgp"]
    for key in ("settings", "validation_avgp"):
        assert [row[key] for row in intact["results"]] == [row[key] for row in shuffled["results"]]
    best = max(intact["results"][:2], key=lambda row: row["validation_avgp"])
    assert all(intact[key] == best[key] for key in ("avgp", "p10", "bep", "queries"))

    output = run_pamir("search Sky,WATER --model intact.npz --pictures intact --json").out
    results = json.loads(output)["results"]
    scores = [result["score"] for result in results]
    assert len(scores) == 10
    assert scores == sorted(scores, reverse=True)
    assert sum({"sky", "water"} <= set(result["caption"]) for result in results) >= 5


def test_corel_skips_baselines_that_need_missing_scikit_learn(run_pamir, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.svm", None)
    monkeypatch.setitem(sys.modules, "sklearn.linear_model", None)
    output = run_pamir("corel --kernel linear --json")
    report = json.loads(output.out)
    assert [row["method"] for row in report["results"]] == ["pamir-linear", "plsa"]
    assert report["data"]["synthetic"] is True
    assert output.err.count('pip install ".[pamir]"') == 1


def test_missing_scipy_names_extra(run_pamir, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    assert 'pip install ".[pamir]"' in run_pamir("", status=2).err
