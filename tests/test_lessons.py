"""Each lesson opens as a notebook, runs, and ends with exercises that detect a wrong answer."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import hw3
from experiments.grading.exercises import check_exercise
from experiments.harness import synthetic
from experiments.metrics.significance import apply_holm_correction

pytestmark = pytest.mark.usefixtures("optimized_xla")

LESSONS = sorted((Path(__file__).parent.parent / "docs/lessons").glob("*.py"))


def compute_random_ndcg(length):
    return hw3.ndcg(np.zeros(length), np.arange(length) == 0)


def compute_pair_lambda(s_i, s_j, sigma):
    return sigma * hw3.ranknet_lambdas([sigma * s_i, sigma * s_j], [1, 0])[0]


def compute_swap_weight(labels, i, j):
    swapped = labels.copy()
    swapped[[i, j]] = labels[[j, i]]
    return abs(1 / (1 + (labels > 0).argmax()) - 1 / (1 + (swapped > 0).argmax()))


def compute_exact_p_value(differences):
    sums = np.array(list(product([1, -1], repeat=len(differences)))) @ differences
    return np.mean(abs(sums) >= abs(differences.sum()))


def estimate_clipped_ips(clicks, impressions, propensities, max_weight):
    return clicks @ np.minimum(1 / propensities, max_weight) / impressions.sum()


def compute_cascade_examination(attractiveness):
    return np.r_[1, np.cumprod(1 - attractiveness)[:-1]]


ANSWERS = {  # By the lesson's number, in the order of its exercises.
    "1": [hw3.ndcg, compute_random_ndcg],
    "2": [compute_pair_lambda, compute_swap_weight],
    "3": [compute_exact_p_value, apply_holm_correction],
    "4": [estimate_clipped_ips, compute_cascade_examination],
}


def add_offset(function, offset):
    return lambda *arguments: np.add(function(*arguments), offset)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_lesson_runs_and_checks_its_exercises(lesson, tmp_path, monkeypatch, capsys):
    jupytext = pytest.importorskip("jupytext")
    pytest.importorskip("matplotlib").use("Agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(synthetic, "QUERY_COUNT", 10)
    jupytext.write(jupytext.read(lesson), "lesson.ipynb")
    notebook = jupytext.read("lesson.ipynb")
    assert notebook.metadata.kernelspec.name == "python3"
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert re.findall(r"^## (.*)", prose, re.MULTILINE)[-1] == "Exercises"

    namespace, cells = {}, [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    for code in cells:
        exec(code, namespace)
    exercise_names = re.findall(r"^(\w+): not written yet$", capsys.readouterr().out, re.MULTILINE)

    for name, answer in zip(exercise_names, ANSWERS[lesson.name[0]], strict=True):
        [code] = [code for code in cells if f"def {name}(" in code]
        call_pattern = rf"^check_exercise\(\s*{name},.*?\)$(?!\n\))"
        [call] = re.findall(call_pattern, code, re.MULTILINE | re.DOTALL)
        for offset, verdict in ((0, "right"), (0.01, "wrong")):
            exec(call, namespace | {name: add_offset(answer, offset)})
            assert f": {verdict}" in capsys.readouterr().out, name


def test_wrong_answer_is_shown_with_its_input(capsys):
    def double_values(values):
        return values**2

    check_exercise(double_values, (([2],), [4]), (([1, 3],), [2, 6]))
    expected = "double_values: wrong; double_values([1, 3]) should be [2, 6], not [1. 9.]\n"
    assert capsys.readouterr().out == expected
