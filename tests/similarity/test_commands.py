"""The three experiments, `embed` and `search`, from the command line."""

import json
import re
import shlex
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("equinox")
pytest.importorskip("matplotlib")
pytest.importorskip("PIL")
pytest.importorskip("pyarrow")
pytest.importorskip("regex")
pytest.importorskip("sklearn")

from experiments import cli
from experiments.errors import InputError
from experiments.similarity.embedding_file import read_embeddings
from experiments.similarity.image_text.captions import drop_test_files
from experiments.similarity.images.dataset import ImageDataset
from experiments.similarity.images.decoding import Preprocessing
from experiments.similarity.images.experiment import select_unseen_images
from experiments.similarity.images.synthetic import generate_glyphs
from experiments.similarity.model_file import load_embedding_model
from experiments.similarity.text.synthetic import generate_pair_dataset
from experiments.similarity.training import EpochRecord, TrainingResult
from experiments.storage.model_file import load_model, save_model

TEST_DIRECTORY = Path(__file__).parent
DOCS_PAGE = (TEST_DIRECTORY.parents[1] / "docs/similarity.md").read_text(encoding="utf-8")
QUESTIONS = ["Who would pay me for a big sofa?", "Where can I purchase a used bicycle?", "a\tb\x1b"]
PNG_SIGNATURE = b"\x89PNG"


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    """The inputs that the docs name. The tests of this module share it."""
    directory = tmp_path_factory.mktemp("similarity")
    (directory / "questions.txt").write_text("\n".join(QUESTIONS))
    glyphs = generate_glyphs(range(100, 104))
    for name in glyphs.names:
        (path := directory / "drawings" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(glyphs.read_bytes(name))
    return directory


@pytest.fixture(scope="module")
def documented_outputs(work_directory):
    """Run the docs' first block once. Return the last output of each command, by its name."""
    outputs = {}
    for line in re.search(r"```sh\n(.*?)```", DOCS_PAGE, re.DOTALL)[1].splitlines():
        arguments = shlex.split(line.removeprefix("python hw3.py "))
        out, err = StringIO(), StringIO()
        with chdir(work_directory), redirect_stdout(out), redirect_stderr(err):
            cli.main(arguments)
        outputs[arguments[1]] = SimpleNamespace(out=out.getvalue(), err=err.getvalue())
    return outputs


@pytest.fixture
def run_similarity(documented_outputs, work_directory, monkeypatch, run_cli):
    """Run `hw3 similarity ARGUMENTS` in `work_directory`, where the docs' models are saved."""
    monkeypatch.chdir(work_directory)
    return lambda line, status=0: run_cli("similarity", *shlex.split(line), status=status)


def read_report(directory):
    return json.loads(Path(directory, "results.json").read_text())


def test_documented_examples_run(documented_outputs):
    assert all("SYNTHETIC" in output.out + output.err for output in documented_outputs.values())
    assert "% active" in documented_outputs["images"].err
    exec(re.search(r"```python\n(.*?)```", DOCS_PAGE, re.DOTALL)[1], {})


def test_text_model_beats_lexical_baselines(run_similarity):
    report = read_report("runs/text")
    trained, *baselines = report["results"]
    assert [result["method"] for result in report["results"]] == ["softmax", "bm25", "tf-idf"]
    assert report["auc"] > 0.8 > baselines[-1]["labelled"]["auc"]
    assert report["mrr"] > 1.5 * max(result["retrieval"]["mrr"] for result in baselines)
    for record in trained["history"]:
        metrics = record["figures"]
        assert record["validation"] == (metrics["dev AUC"] + metrics["dev Recall@10"]) / 2
    assert Path("runs/text/auc.png").read_bytes().startswith(PNG_SIGNATURE)


def test_text_search_ranks_paraphrase_first_and_marks_duplicates(
    documented_outputs, run_similarity
):
    lines = documented_outputs["search"].out.splitlines()
    assert QUESTIONS[1] in lines[1]
    assert any(r"a\tb\x1b" in line for line in lines)
    output = run_similarity(
        f"search runs/text/model.npz questions.txt '{QUESTIONS[0].upper()}'"
    ).out
    assert [line.endswith("(duplicate)") for line in output.splitlines()[1:3]] == [True, False]


def test_saved_text_model_gives_reported_accuracy(run_similarity):
    model, test = load_embedding_model("runs/text/model.npz").model, generate_pair_dataset().test
    first, second = model.embed_queries(test.texts)[test.indices.T]
    is_correct = ((first * second).sum(axis=1) > model.threshold) == test.is_duplicate
    assert is_correct.mean() == read_report("runs/text")["accuracy"]


def test_config_reproduces_run_and_replaces_its_outputs(run_similarity):
    expected = load_embedding_model("runs/text/model.npz").fingerprint
    assert "saved in" in run_similarity("text --config runs/text/config.toml --out runs/text").err
    assert load_embedding_model("runs/text/model.npz").fingerprint == expected


@pytest.mark.parametrize("name", ["model.npz", "results.json", "config.toml", "auc.png"])
def test_unrecorded_file_is_not_replaced(run_similarity, tmp_path, name):
    """Even a copy of an output, which only its content would identify."""
    content = Path("runs/text", name).read_bytes()
    (tmp_path / name).write_bytes(content)
    assert "--force" in run_similarity(f"text --out '{tmp_path}'", status=2).err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


def test_embed_replaces_only_its_own_file(run_similarity):
    np.savez("user.npz", embeddings=np.eye(3))
    line = "embed runs/text/model.npz questions.txt --out user.npz"
    assert "--force" in run_similarity(line, status=2).err
    run_similarity(f"{line} --force")
    assert json.loads(run_similarity(f"{line} --json").out)["items"] == QUESTIONS


def test_embedding_file_is_searchable_only_by_its_model(run_similarity):
    stored_output, direct_output = (
        run_similarity(f"search runs/text/model.npz {items} 'a used bike' sofa --json").out
        for items in ("questions.npz", "questions.txt")
    )
    assert stored_output == direct_output
    arrays, metadata, _ = load_model("runs/text/model.npz", "similarity")
    save_model("other.npz", "similarity", arrays | {"idf": arrays["idf"] + 1}, metadata)
    assert "another model" in run_similarity("search other.npz questions.npz bike", status=2).err
    Path("truncated.npz").write_bytes(Path("questions.npz").read_bytes()[:-30])
    assert "corrupt" in run_similarity("search other.npz truncated.npz bike", status=2).err


def test_corrupt_byte_in_embedding_file_is_detected_or_harmless(run_similarity, tmp_path):
    content, path = Path("questions.npz").read_bytes(), tmp_path / "corrupt.npz"
    fingerprint = load_embedding_model("runs/text/model.npz").fingerprint
    expected_items, expected, _ = read_embeddings(Path("questions.npz"), fingerprint)
    for offset in [*range(0, len(content), 37), *range(len(content) - 200, len(content))]:
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        with suppress(InputError):
            items, embeddings, _ = read_embeddings(path, fingerprint)
            assert items == expected_items and np.array_equal(embeddings, expected)
    path.write_bytes(content[:1000] + bytes(100) + content[1100:])
    assert "corrupt" in run_similarity(f"search runs/text/model.npz '{path}' bike", status=2).err


def test_module_entry_point_matches_hw3_and_imports_no_jax(run_similarity, run_python):
    paths = [str(Path(name).resolve()) for name in ("runs/text/model.npz", "questions.npz")]
    arguments = "search", *paths, "bike"
    process = run_python("-X", "importtime", "-m", "experiments.similarity", *arguments)
    assert process.stdout == run_similarity(shlex.join(arguments)).out
    assert " jax" not in process.stderr


def test_bilstm_learns_and_distinguishes_long_texts(run_similarity, monkeypatch):
    """One layer compiles three times as fast. The tests of stored models cover all three."""
    monkeypatch.setattr("experiments.similarity.text.lstm.HIDDEN_SIZES", (48,))
    monkeypatch.setattr("experiments.similarity.text.lstm.EMBEDDING_DIM", 96)
    line = "text --loss contrastive --epochs 4 --learning-rate 0.003 --out lstm --json"
    assert json.loads(run_similarity(line).out)["auc"] > 0.8
    prefix = "how do I buy a bike " * 6
    texts = ["C++", "C#", "किताब", "कताब", prefix + "to sell", prefix + "to clean"]
    embeddings = load_embedding_model("lstm/model.npz").model.embed_queries(texts)
    assert (np.abs(embeddings[::2] - embeddings[1::2]).max(axis=1) > 1e-3).all()


def test_loss_all_selects_best_loss_on_dev(run_similarity, monkeypatch):
    """Training is stubbed, since other tests cover it and each loss takes seconds to compile."""
    network = load_embedding_model(TEST_DIRECTORY / "text_format_1.npz").model.encoder.network
    dev_aucs = {"contrastive": 0.6, "triplet": 0.8, "quadruplet": 0.7}

    def train_stub(vocabulary, word_embeddings, pairs, dev_texts, evaluate, settings):
        assert pairs.is_duplicate.mean() == 0.5
        metrics = dict.fromkeys(["dev AUC", "dev Recall@10"], dev_aucs[settings.loss])
        return TrainingResult(network, 1, [EpochRecord(1, 0.1, 0.5, False, metrics, 0)])

    monkeypatch.setattr("experiments.similarity.text.experiment.train_lstm", train_stub)
    rows = "".join(f"word{k},other{k},1\n" for k in range(30))
    Path("duplicates.csv").write_text("question1,question2,is_duplicate\n" + rows)
    assert "--negatives random" in run_similarity("text duplicates.csv", status=2).err
    flags = "--negatives random --loss all --max-words 8 --out all --json"
    report = json.loads(run_similarity(f"text duplicates.csv {flags}").out)
    assert [result["method"] for result in report["results"]] == [*dev_aucs, "bm25", "tf-idf"]
    assert (report["chosen"], report["auc"]) == ("triplet", None)
    assert report["data"]["synthetic"] is False


def test_image_model_beats_pixels_and_retrieves_class(run_similarity):
    trained, *baselines = read_report("runs/images")["results"]
    assert trained["map"] > 0.8 > max(result["map"] for result in baselines)
    assert Path("runs/images/neighbours.png").read_bytes().startswith(PNG_SIGNATURE)
    with np.load("drawings.npz") as file:
        items, embeddings = json.loads(file["items"].item()), file["embeddings"]
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), np.ones(32), 1e-5)
    line = "search runs/images/model.npz drawings.npz drawings/glyph101/3.png --top 3 --json"
    matches = json.loads(run_similarity(line).out)["results"][0]["matches"]
    assert matches[0] == {"item": items[11], "score": pytest.approx(1, 1e-5)}
    assert [match["item"][:8] for match in matches] == ["glyph101"] * 3


def test_copies_of_training_classes_are_not_tested(capsys):
    train, test = (
        ImageDataset(generate_glyphs(class_ids, 2), Preprocessing(16, trim=True))
        for class_ids in (range(3), range(2, 5))
    )
    assert select_unseen_images(train, test).tolist() == [2, 3, 4, 5]
    assert "such as glyph02, are copies" in capsys.readouterr().err
    larger_classes = ImageDataset(generate_glyphs(range(2, 4), 5), train.preprocessing)
    assert select_unseen_images(train, larger_classes).tolist() == [*range(2, 10)]


def test_captioned_test_images_are_dropped_from_training(tmp_path):
    for name, content in {"a": "1", "b": "2", "c": "3", "copy of b": "2"}.items():
        (tmp_path / name).write_text(content)
    train, test = ({name: {"word"} for name in names} for names in ("abc", ["a", "copy of b"]))
    assert list(drop_test_files(train, test, tmp_path)) == ["c"]
    with pytest.raises(InputError, match="all 2 training images are also test images"):
        drop_test_files(test, train, tmp_path)


def test_image_text_learns_and_is_reproducible(documented_outputs, run_similarity):
    report = json.loads(run_similarity("image-text --loss triplet --epochs 1 --json").out)
    assert report["avgp"] > 0.2  # A random ranking gets under 0.1.
    row = f"triplet  {report['avgp']:.4f}  {report['p10']:.4f}"
    assert row in documented_outputs["image-text"].out


def test_image_text_trains_on_image_files(run_similarity, monkeypatch):
    for name, value in {
        "training.MEMBER_COUNT": 1,
        "training.IMAGE_HIDDEN_SIZE": 64,
        "training.TEXT_HIDDEN_SIZE": 16,
        "training.BATCH_SIZE": 64,
        "contexts.MAX_CONTEXT_FEATURES": 64,
        "captions.MAX_QUERIES_PER_IMAGE": 25,
    }.items():
        monkeypatch.setattr(f"experiments.similarity.image_text.{name}", value)
    grids = {"GAMMA_GRID": [1.0], "EPOCH_GRID": [4], "C_GRID": {"linear": [0.1], "rbf": [0.3]}}
    for name, value in grids.items():
        monkeypatch.setattr(f"experiments.pamir.selection.{name}", value)
    rare_words = "one two three four five six seven C++ 猫 किताब"
    captions = {100: "Red fox", 101: "red, hen", 102: "blue fox", 103: f"blue hen {rare_words}"}
    for split, indices in (("train", range(6)), ("test", range(6, 8))):
        rows = "".join(f'glyph{k}/{i}.png,"{captions[k]}"\n' for k in captions for i in indices)
        Path(f"drawings/{split}.csv").write_text(f"Photo,Says\n{rows}", "utf-8-sig", newline="\r\n")
    flags = "--backbone runs/images/model.npz --columns photo,says --epochs 2 --out joint --json"
    results = json.loads(run_similarity(f"image-text drawings {flags}").out)["results"]
    methods = [result["method"].split("-")[0] for result in results]
    assert methods == ["softmax", "triplet", "cross", "pamir"]
    assert min(result["avgp"] for result in results) > 0.8

    search = "search joint/model.npz drawings"
    assert "glyph102/" in run_similarity(f"{search} 'blue fox' --top 1").out
    results = json.loads(run_similarity(f"{search} {rare_words} --json").out)["results"]
    assert [result["matches"][0]["item"][:8] for result in results] == ["glyph103"] * 10
    assert "nearest are: fox" in run_similarity(f"{search} foxx", status=2).err


def test_caption_of_missing_image_names_its_line(run_similarity, tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text("picture,caption\nmissing.png,red fox\n")
    line = f"image-text '{tmp_path}' --backbone runs/images/model.npz"
    assert "train.csv, line 2: there is no image" in run_similarity(line, status=2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "expected a command: text, images"),
        ("text nowhere", "nowhere: No such file"),
        ("text drawings/glyph100", "holds no train.csv"),
        ("text --epochs 0", "epochs must be an integer from 1"),
        ("text --learning-rate nan", "learning_rate must be"),
        ("text --loss hinge", "loss must be one of"),
        ("text --mining hardest", "mining would not be used"),
        ("text --label-threshold 0", "applies to a file of pairs"),
        ("text --out questions.txt", "cannot be written"),
        ("images --held-out 0 --patience 2", "patience would not be used"),
        ("images --size 256 --batch-classes 99", "at most 16"),
        ("images drawings", "expected TEST_PATH"),
        ("images drawings drawings", "copies of the training images"),
        ("images drawings/glyph100 drawings", "must be in a directory for its class"),
        ("images drawings drawings --out drawings/out", "must be outside"),
        ("image-text --loss softmax --margin 1", "margin would not be used"),
        ("image-text --quoted", "applies to image files"),
        ("image-text --backbone x", "applies to image files"),
        ("image-text drawings/glyph100", "expected Corel5k's ARFF files, or train.csv"),
        ("search runs/text/model.npz questions.txt ' '", "a query is empty"),
        ("search runs/text/model.npz questions.txt why --top 0", "top must be an integer"),
        ("search questions.txt questions.txt why", "not an hw3 model"),
        ("search runs/images/model.npz drawings questions.txt", "unreadable image"),
        ("embed runs/text/model.npz questions.txt --out runs/text/model.npz", "also an input"),
    ],
)
def test_invalid_command_names_reason(run_similarity, line, message):
    assert message in run_similarity(line, status=2).err.splitlines()[-1]


def test_missing_library_names_extra(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "equinox", None)
    assert 'pip install ".[similarity]"' in run_cli("similarity", "text", status=2).err
