"""Synthetic submissions: a filled starter, and a class in the course's style."""

import io
import json
import sys
import textwrap
import zipfile
from types import ModuleType

import pytest

from experiments.grading.checks.fixture_folds import write_fixtures
from experiments.grading.errors import (
    SUBMISSION_MODULE,
    create_exception_result,
    failed_definitions,
)
from experiments.grading.execution.loader import SubmissionLoader
from experiments.grading.execution.worker import check_step, defer_environment_failure
from experiments.grading.grades import Grade
from experiments.grading.rubric import STEPS
from experiments.grading.starter.template import create_starter_source
from experiments.grading.submissions.selection import read_submission
from experiments.storage.atomic import encode_content

SEED = 7
# Written from the starter's docstrings alone.
ANSWERS = {
    "ranknet": """
        lambdas = np.zeros(len(scores))
        for i, j in np.argwhere(np.greater.outer(batch.labels, batch.labels)):
            pair_term = -1 / (1 + np.exp(scores[i] - scores[j]))
            lambdas[i] += pair_term
            lambdas[j] -= pair_term
        return lambdas""",
    "lambdarank": """
        def compute_dcg(ranked):
            return (2 ** np.array(ranked) - 1) @ (1 / np.log2(2 + np.arange(len(ranked))))

        order = np.argsort(-scores)
        ranked, lambdas = batch.labels[order], np.zeros(len(scores))
        current, ideal = compute_dcg(ranked), compute_dcg(sorted(ranked, reverse=True))
        for a, b in np.argwhere(np.greater.outer(ranked, ranked)):
            swapped = ranked.copy()
            swapped[[a, b]] = ranked[[b, a]]
            i, j = order[a], order[b]
            pair_term = -abs(compute_dcg(swapped) - current) / ideal
            pair_term /= 1 + np.exp(scores[i] - scores[j])
            lambdas[i] += pair_term
            lambdas[j] -= pair_term
        return lambdas""",
    "lambda_loss": "return lambdas * output",
    "train_and_choose": """
        tracker = BestSoFar(ranker.patience)
        for epoch, model in enumerate(ranker.stages(train, vali), 1):
            tracker.offer(model, vali.measure(model))
            if tracker.stalled or epoch == ranker.epochs:
                return tracker""",
    "run_fold": "return Tested(train_and_choose(ranker, fold.train, fold.vali), fold.test)",
    "mean_over_folds": "return sum(sum(fold) / len(fold) for fold in folds) / len(folds)",
}

COURSE_CLASS = '''
"""Conclusions: <b>pairs</b> beat points."""
import numpy as np


class LambdaRankHW:
    def __init__(self, feature_count, algorithm="pointwise"):
        self.algorithm, self.w = algorithm, np.random.normal(0, 0.1, feature_count)

    def score(self, query):
        return query.get_feature_vectors() @ self.w[:, None]

    def lambda_function(self, labels, scores):
        n = len(labels)
        rank = np.argsort(np.argsort(-scores))
        ideal = sum((2**y - 1) / np.log2(2 + r) for r, y in enumerate(sorted(labels)[::-1]))
        lambdas = np.zeros(n)
        for i in range(n):
            for j in range(n) if labels[i] else ():
                if labels[i] > labels[j]:
                    term = -1 / (1 + np.exp(scores[i] - scores[j]))
                    if self.algorithm == "listwise":
                        delta = 1 / np.log2(2 + rank[i]) - 1 / np.log2(2 + rank[j])
                        term *= abs((2 ** labels[i] - 2 ** labels[j]) * delta) / ideal
                    lambdas[i] += term
                    lambdas[j] -= term
        return lambdas

    def train_once(self, X_train, query, labels):
        scores = self.score(query).flatten()
        if self.algorithm in ("pairwise", "listwise"):
            self.w -= 0.01 * X_train.T @ self.lambda_function(labels, scores)
        else:
            self.w += 0.01 * X_train.T @ (labels - scores)
'''


def apply_edits(source, edits):
    for old, new in edits:
        assert old in source, old
        source = source.replace(old, new)
    return source


@pytest.fixture(scope="session")
def fill_starter():
    """Return the starter with the TODOs `only` filled, or all, and then with (old, new) edits."""

    def fill_todos(*edits, only=tuple(ANSWERS)):
        bodies = {
            name: textwrap.indent(textwrap.dedent(ANSWERS[name]), "    ").strip() for name in only
        }
        return apply_edits(create_starter_source(bodies), edits)

    return fill_todos


@pytest.fixture(scope="session")
def edit_course_class():
    """Return the source of a correct class in plain NumPy, with (old, new) edits."""
    return lambda *edits: apply_edits(COURSE_CLASS, edits)


@pytest.fixture
def import_submission(monkeypatch):
    """Run source code as the submission's module, in this process."""

    def import_source(source):
        monkeypatch.setitem(sys.modules, SUBMISSION_MODULE, module := ModuleType(SUBMISSION_MODULE))
        exec(source, vars(module))
        return module

    return import_source


@pytest.fixture(scope="session")
def fixture_directory(tmp_path_factory):
    write_fixtures(directory := tmp_path_factory.mktemp("fixtures"), SEED)
    return directory


@pytest.fixture
def check_in_process(fixture_directory):
    """Return the result of one step of an imported submission, as a worker would."""

    def check_module(module, source, name):
        try:
            result = check_step(name, module, source, fixture_directory, SEED)
        except (Exception, SystemExit) as error:
            result = create_exception_result(error)
        return defer_environment_failure(result)

    return check_module


@pytest.fixture
def grade_in_process(check_in_process, tmp_path, monkeypatch):
    """Read, import and check a file like `check`, but in this process, where JAX is loaded."""
    directory = tmp_path / "work"
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])

    def grade_source(source, helpers=None, step_names=tuple(STEPS)):
        for name, text in ({"input": source} | (helpers or {})).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        submission = read_submission(tmp_path / "input")
        assert not submission.error_message
        for name, text in (submission.helpers | {"submission.py": submission.source}).items():
            (directory / name).parent.mkdir(exist_ok=True, parents=True)
            (directory / name).write_text(text, "utf-8")
        monkeypatch.chdir(directory)
        loader = SubmissionLoader(directory)
        imported = defer_environment_failure(loader.import_submission())
        results = {
            name: check_in_process(loader.module, loader.source, name)
            if imported.passed
            else imported
            for name in step_names
        }
        return Grade("input", results, conclusions=submission.conclusions, notes=imported.remarks)

    yield grade_source
    failed_definitions.clear()
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and str(directory) in str(vars(module).get("__file__")):
            del sys.modules[name]


@pytest.fixture(scope="session")
def rubric_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rubric") / "rubric.toml"
    path.write_text("""
        [steps.ranknet]
        points = 60
        parts = { lambdas = 45, update = 15 }
        errors = { half_of_pairs = 30.5 }

        [steps.lambdarank]
        points = 12
        errors = { times_ideal_dcg = 6 }

        [manual]
        analysis = 10
        code_quality = 10
    """)
    return path


@pytest.fixture(scope="session")
def create_zip():
    """Return the bytes of a zip file with text or bytes by member name."""

    def create_archive(files):
        with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return output.getvalue()

    return create_archive


@pytest.fixture(scope="session")
def write_files():
    """Write text or bytes by relative path. A path that ends in "/" is an empty directory."""

    def write_directory(directory, files):
        for name, content in files.items():
            (directory / f"{name}_").parent.mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                (directory / name).write_bytes(encode_content(content))
        return directory

    return write_directory


@pytest.fixture(scope="session")
def create_notebook():
    """Return the JSON of a notebook. A cell that starts with "## " is Markdown."""

    def format_cells(*sources):
        cells = [
            {
                "cell_type": "markdown" if source.startswith("## ") else "code",
                "source": source.splitlines(keepends=True),
            }
            for source in sources
        ]
        return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4})

    return format_cells
