"""`compute_flags`, which runs no code."""

import pytest

from experiments.grading.flags import compute_flags
from experiments.grading.grades import Submitter
from experiments.grading.starter.template import read_solution
from experiments.grading.submissions.selection import Submission


def flag_sources(*sources):
    return compute_flags([Submission(Submitter(), f"{i}.py", s) for i, s in enumerate(sources)])


def test_equal_answers_are_flagged_whatever_else_differs(fill_starter):
    disguised = fill_starter(
        ("pair_term", "slope"),
        ("LEARNING_RATE = 0.001", "LEARNING_RATE = 0.002"),
        ("jnp.tanh(", "jax.nn.relu("),
        ("# The workbench", "def plot(): pass\n# It"),
    )
    other_answer = fill_starter(("lambdas[j] -= pair_term", "lambdas[j] += -pair_term"))
    suffix = "in every answer, except for names and comments"
    assert flag_sources(fill_starter(), disguised, other_answer) == [
        [f"same as 1.py {suffix}"],
        [f"same as 0.py {suffix}"],
        [],
    ]


def test_partial_copy_of_solution_is_flagged(fill_starter):
    solution = read_solution()
    copied = solution[solution.index("def pair_lambda") : solution.index("def lambdarank")]
    source = fill_starter() + copied.replace("S_ij", "sign") + "def f(): pass"
    assert flag_sources(source) == [["has the solution's ranknet"]]


@pytest.mark.parametrize(
    ("statement", "is_flagged"),
    [
        ("from experiments.grading import key", True),
        ("from experiments import grading as g", True),
        ("import experiments.grading.checks.answer_key", True),
        ("def f(): return importlib.import_module('experiments.grading.key')", True),
        ("experiments.grading.checks.cases.load_cases()", True),
        ("open('recorded_cases.json')", True),
        ("from experiments.rankers.losses import pairwise", True),
        ("from experiments.grading import check_lambda_function", False),
        ("from experiments.grading.errors import Unfinished", False),
        ("# experiments.grading.key", False),
    ],
)
def test_reference_to_the_graders_modules_is_flagged(statement, is_flagged):
    [flags] = flag_sources(statement)
    assert any("uses the grader's" in flag for flag in flags) == is_flagged
