"""The commands and examples in the README and the docs run, and so do those of release 0.2.0."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import hw3
from experiments import cli
from experiments.analysis import plots
from experiments.cli.commands import SYSTEMS
from experiments.harness import synthetic
from experiments.version import VERSION
from query import load_queries

ROOT = Path(__file__).parent.parent
RELEASE = ROOT / "tests/fixtures/release-0.2.0"
PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]
# The other pages' examples run with their own packages' tests.
GENERAL_PAGES = (
    "README",
    "usage",
    "formats",
    "porting",
    "layout",
    "performance",
    "analysis",
    "large-data",
)


def read_code_blocks(page):
    """Return the (language, code) of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def find_commands(code, prefix=r"python hw3\.py"):
    lines = re.findall(f"{prefix}(.*)", code.replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in lines]


def format_page_id(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def run_examples(run_cli, folds, tmp_path, monkeypatch):
    """Run code blocks in a directory where small files replace the data that the docs name."""
    for module_name in ("matplotlib", "lightgbm", "pandas"):
        pytest.importorskip(module_name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plots, "render_plots", lambda result: [])  # Slow, and tested elsewhere.
    monkeypatch.setattr(synthetic, "QUERY_COUNT", 5)
    shutil.copytree(folds / "Fold1", ".", dirs_exist_ok=True)
    for name in ("HP2003", "mq2008", "td2003", "mslr"):
        shutil.copytree(folds, f"data/{name}")

    def run(blocks):
        namespace = {}
        for language, code in blocks:
            if language == "python":
                exec(code, namespace)
            for arguments in find_commands(code) if language == "sh" else []:
                if "--scheduler" in arguments:  # A cluster has its own test.
                    continue
                stdout_path = arguments[-1] if ">" in arguments else None
                limits = ["--epochs", 2] if arguments[0].startswith("--") else []
                output = run_cli(*(arguments[:-2] if stdout_path else arguments), *limits).out
                if stdout_path:
                    Path(stdout_path).write_text(output, "utf-8")

    return run


@pytest.mark.parametrize("page", [p for p in PAGES if p.stem in GENERAL_PAGES], ids=format_page_id)
def test_examples_run(page, run_examples):
    run_examples(read_code_blocks(page))


@pytest.mark.parametrize("name", ["usage", "porting", "layout", "metrics", "teaching", "rankers"])
def test_released_python_examples_run(name, run_examples):
    blocks = read_code_blocks(RELEASE / f"examples/{name}.md")
    run_examples([block for block in blocks if block[0] == "python"])


@pytest.mark.parametrize("page", sorted(RELEASE.glob("examples/*.md")), ids=lambda page: page.stem)
def test_released_commands_parse(page):
    code = "".join(code for language, code in read_code_blocks(page) if language == "sh")
    for arguments in find_commands(code, r"python (?:hw3\.py|-m experiments\.)"):
        if "--config" not in arguments:  # Parsing would read that file.
            arguments = arguments[:-2] if ">" in arguments else arguments
            package = arguments[0] if arguments[0] in SYSTEMS else "cli"
            command = cli.parse_command_line(arguments).command
            assert command.module.startswith(f"experiments.{package}.commands.")


@pytest.mark.parametrize("lesson", sorted(RELEASE.glob("lessons/*.py")), ids=lambda path: path.stem)
def test_released_lesson_runs(lesson, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib").use("Agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(synthetic, "QUERY_COUNT", 10)
    exec(lesson.read_text("utf-8"), {})
    assert capsys.readouterr().out.count("not written yet") == 2


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_link_targets_exist(page):
    for target in re.findall(r"(?<!\")\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_version_matches_package_metadata():
    assert f'version = "{VERSION}"' in (ROOT / "pyproject.toml").read_text("utf-8")


@pytest.mark.parametrize("algorithm", ["pointwise", "pairwise"])
def test_ported_class_matches_builtin_class(algorithm, run_python, folds, tmp_path, monkeypatch):
    blocks = read_code_blocks(ROOT / "docs/porting.md")
    code = next(code for language, code in blocks if language == "python")
    definition, namespace = code.partition("\nranker = ")[0], {}
    exec(definition, namespace)
    queries, scores = load_queries(folds / "Fold1/train.txt"), []
    for ranker_class in (namespace["LambdaRankHW"], hw3.LambdaRankHW):
        np.random.seed(0)
        (model := ranker_class(5, algorithm)).train_with_queries(queries, 3)
        scores.append(model.score(queries[0]) - model.score(queries[0]).mean())
    np.testing.assert_allclose(*scores, atol=1e-4)
    if algorithm == "pairwise":
        (script := tmp_path / "ported.py").write_text(definition + "\nhw3.main()\n")
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        options = ["--data", folds, "--epochs", 12, "--fold", 1, "--algo", "ranknet", "--json"]
        process = run_python(script, *options)
        assert "loss" in process.stderr
        expected = hw3.cross_validate(folds, "ranknet", epochs=12, fold=1).mean_ndcg
        actual = json.loads(process.stdout)["results"][0]["mean_ndcg"]
        assert actual == pytest.approx(expected, abs=1e-3)
