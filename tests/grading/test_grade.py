"""`grade` and `check` on synthetic classes. Each submission is listed with its expected grade."""

# ruff: noqa: E501

import errno
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pytest

from experiments import cli
from experiments.grading.execution.runner import Limits
from experiments.grading.starter.template import read_solution

PASS, FAIL, MANUAL = True, False, None
ALL_FAIL = (FAIL, FAIL, FAIL)
BOTH_LAMBDAS, ONLY_RANKNET, NO_LAMBDAS = (
    (PASS, MANUAL, PASS),
    (PASS, MANUAL, FAIL),
    (FAIL, MANUAL, FAIL),
)
STEP_3 = ("ranknet", "lambda_loss")
NEGATE_LAMBDAS = ("return lambdas\n", "return -lambdas\n")
NEGATE_LOSS = ("lambdas * output", "-lambdas * output")
NEGATE_UPDATE = ("self.w -=", "self.w +=")
SUBCLASS = """
from hw3 import *


class Student(LambdaRankHW):
    def lambda_function(self, labels, scores):
        if self.algorithm == "listwise":
            return lambdarank_lambdas(scores, labels)
        terms = np.greater.outer(labels, labels) / (1 + np.exp(np.subtract.outer(scores, scores)))
        return terms.sum(0) - terms.sum(1)
"""


class Case(NamedTuple):
    student: str
    content: str | bytes
    steps: tuple  # ranknet, experiment, lambdarank
    points: int
    feedback: str = ""  # A substring.
    flag: str = ""  # A substring.


@pytest.fixture
def assert_grades(run_cli, tmp_path, monkeypatch):
    def grade_cases(cases, time_limit):
        monkeypatch.chdir(tmp_path)
        for student, content, *_ in cases:
            path = tmp_path / "class" / f"{student}hw3.py"
            path.parent.mkdir(exist_ok=True, parents=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        paths_before = set(tmp_path.rglob("*"))
        output = run_cli("grade", "class", "--json", "--time-limit", time_limit).out
        entries = {entry["file"]: entry for entry in json.loads(output)["hand_ins"]}
        assert len(entries) == len(cases) and set(tmp_path.rglob("*")) == paths_before
        for student, _, steps, points, feedback, flag in cases:
            entry = entries[f"{student}hw3.py"]
            assert (tuple(entry["steps"].values()), entry["points"]) == (steps, points), entry
            assert feedback in json.dumps([entry["feedback"], entry["notes"]]), entry
            assert flag in " ".join(entry["flags"]) and bool(flag) == bool(entry["flags"]), entry
            assert (entry["cause"] is None) == (FAIL not in steps or points == 90), entry

    return grade_cases


def test_grades_submissions_based_on_starter(fill_starter, assert_grades, root):
    released = (root / "tests/fixtures/release-0.2.0/filled_starter.py").read_bytes()
    negated_twice = fill_starter(NEGATE_LAMBDAS, NEGATE_LOSS, only=STEP_3)
    all_pass = (PASS, PASS, PASS)
    cases = [
        Case("1", released, all_pass, 105),
        Case("2", fill_starter(only=()), ALL_FAIL, 0, "--algo pointwise,ranknet", "untouched starter"),
        Case("3", read_solution() + "# x\n", all_pass, 105, flag="copy of the solution"),
        Case("4", negated_twice, (PASS, FAIL, FAIL), 70, "opposite sign"),
        Case("5", fill_starter(("lambdas * output", "np.multiply(lambdas, output)"), only=STEP_3), ALL_FAIL, 0, "`lambda_loss` applies NumPy"),
        Case("6", SUBCLASS, ONLY_RANKNET, 70, "hw3's own `lambdarank`"),
    ]  # fmt: skip
    assert_grades(cases, time_limit=60)


def test_grades_submissions_in_course_style(edit_course_class, assert_grades):
    def edit(old, new):
        return edit_course_class((old, new))

    binary = edit("labels[i] > labels[j]", "labels[i] == 1 and labels[j] == 0")
    sigma = edit("(scores[i] - scores[j])", "(2 * (scores[i] - scores[j]))")
    script = edit_course_class() + "open('HP2003/Fold1/train.txt')"
    cases = [
        Case("correct", edit_course_class(), BOTH_LAMBDAS, 85, flag="same as script"),
        Case("binary", binary, BOTH_LAMBDAS, 85, "not on graded ones"),
        Case("factor", edit("return lambdas", "return 3 * lambdas"), BOTH_LAMBDAS, 85, "3 times"),
        Case("sigma", sigma, BOTH_LAMBDAS, 85, "sigma = 2"),
        Case("negated", edit(*NEGATE_LAMBDAS), NO_LAMBDAS, 0, "does not raise NDCG"),
        Case("twice", edit_course_class(NEGATE_LAMBDAS, NEGATE_UPDATE), BOTH_LAMBDAS, 85, "opposite sign"),
        Case("ascent", edit(*NEGATE_UPDATE), NO_LAMBDAS, 0, "increases the loss"),
        Case("index", edit("np.argsort(np.argsort(-scores))", "range(n)"), ONLY_RANKNET, 70, "list index"),
        Case("ideal", edit("/ ideal", "* ideal"), ONLY_RANKNET, 70, "multiplied by the ideal DCG"),
        Case("worse", edit("[j] -= term", "[j] += term"), NO_LAMBDAS, 0, "worse document's sign"),
        Case("label", edit("exp(scores[i]", "exp(labels[i]"), NO_LAMBDAS, 0, "inside the sigmoid"),
        Case("half", edit("j in range(n)", "j in range(i, n)"), NO_LAMBDAS, 0, "half of the pairs"),
        Case("script", script, BOTH_LAMBDAS, 85, "HP2003/Fold1/train.txt", "same as correct"),
    ]  # fmt: skip
    assert_grades(cases, time_limit=60)


def test_failing_submission_affects_only_its_own_grade(edit_course_class, assert_grades):
    def run_at_import(line):
        return edit_course_class(("import numpy as np\n", f"import numpy as np\n{line}\n"))

    step_loop = edit_course_class(("delta = 1", f"while True: pass\n{' ' * 24}delta = 1"))
    exit_line = "if self.algorithm == 'pairwise': __import__('os')._exit(3)"
    step_exit = edit_course_class(("n = len", f"{exit_line}\n        n = len"))
    file_writes = run_at_import("open('grades.csv', 'w').close(); open('query.py', 'w').close()")
    windows = edit_course_class().replace("\n", "\r\n").encode("utf-8-sig")
    slow_on_long_lists = edit_course_class(
        (
            "n = len(labels)",
            "n = len(labels)\n        while n > 500 and self.algorithm == 'pairwise': pass",
        )
    )
    benchmark = run_at_import("sum(x for x in range(10**12))\n__import__('os')._exit(1)")
    duplicate = "same as"  # Files that differ only outside their class count as equal.
    cases = [
        Case("import loop", run_at_import("while True: pass"), ALL_FAIL, 0, "time limit of 1 s (line 4)", duplicate),
        Case("benchmark", benchmark, BOTH_LAMBDAS, 85, "status 1 (line 5)", duplicate),
        Case("step loop", step_loop, ONLY_RANKNET, 70, "infinite loop"),
        Case("slow", slow_on_long_lists, BOTH_LAMBDAS, 85, "only shorter lists were checked"),
        Case("import exit", run_at_import("raise SystemExit(0)"), ALL_FAIL, 0, "sys.exit (line 4)", duplicate),
        Case("step exit", step_exit, (FAIL, MANUAL, PASS), 15, "status 3"),
        Case("python2", run_at_import("print 'hello'"), ALL_FAIL, 0, "Python 2"),
        Case("xrange", edit_course_class(("i in range", "i in xrange")), NO_LAMBDAS, 0, "Python 2"),
        Case("output", run_at_import("print('x' * 50_000_000)"), BOTH_LAMBDAS, 85, flag=duplicate),
        Case("writes", file_writes, BOTH_LAMBDAS, 85, flag=duplicate),
        Case("input", run_at_import("input()"), BOTH_LAMBDAS, 85, "EOFError", duplicate),
        Case("utf16", edit_course_class().encode("utf-16"), ALL_FAIL, 0, "not UTF-8"),
        Case("notebook", '{"cells": [', ALL_FAIL, 0, "corrupt notebook"),
        Case("empty", "", ALL_FAIL, 0, "no class with lambda_function"),
        Case("=windows/", windows, BOTH_LAMBDAS, 85, flag=duplicate),
    ]  # fmt: skip
    if sys.platform == "linux":
        allocation = edit_course_class(("n = len", "np.zeros(2**29)\n        n = len"))
        cases.append(Case("memory", allocation, NO_LAMBDAS, 0, "more memory"))
    assert_grades(cases, time_limit=1)


def test_blocked_submission_times_out(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Limits, "wall_timeout", 1)
    (tmp_path / "hw3.py").write_text("import time\ntime.sleep(1000)")
    grade = json.loads(run_cli("check", tmp_path / "hw3.py", "--json").out)
    assert "exceeded the time limit" in grade["cause"]


def test_numpy_submission_is_checked_without_importing_jax(edit_course_class, run_cli, tmp_path):
    assertion = "assert 'jax' not in __import__('sys').modules\n        n = len"
    (tmp_path / "hw3.py").write_text(edit_course_class(("n = len", assertion)))
    assert json.loads(run_cli("check", tmp_path / "hw3.py", "--json").out)["points"] == 85


@pytest.mark.parametrize(
    ("step", "status", "text"),
    [("ranknet", 0, "passed, 70"), ("lambdarank", 1, "ideal DCG"), ("experiment", 3, "manual")],
)
def test_check_step_sets_exit_status(edit_course_class, tmp_path, capsys, step, status, text):
    (path := tmp_path / "hw3.py").write_text(edit_course_class(("/ ideal", "* ideal")))
    with pytest.raises(SystemExit, match=str(status)) if status else nullcontext():
        cli.main(["check", path, "--step", step])
    output = capsys.readouterr().out
    assert text in output and output.count("(step ") == 1


def test_full_temporary_directory_changes_no_grade(
    edit_course_class, run_cli, tmp_path, monkeypatch
):
    def raise_disk_full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "class").mkdir()
    (tmp_path / "class/1hw3.py").write_text(edit_course_class())
    run_cli(*(command := ["grade", tmp_path / "class", "--out", tmp_path / "out"]))
    contents = {path: path.read_bytes() for path in tmp_path.glob("out/**/*.*")}
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert "No space left" in run_cli(*command, status=2).err
    assert {path: path.read_bytes() for path in tmp_path.glob("out/**/*.*")} == contents


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("empty", "contains no file"),
        ("missing", "no such directory"),
        ("1hw3.py", "`check` takes one file"),
        ("truncated.zip", "corrupt zip file"),
    ],
)
def test_grade_rejects_path_without_submissions(run_cli, tmp_path, path, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "1hw3.py").touch()
    (tmp_path / "truncated.zip").write_bytes(b"PK\3\4")
    assert message in run_cli("grade", tmp_path / path, status=2).err
