"""`check_lambda_function`, on errors that are written in loops, independently of the answer key."""

# ruff: noqa: E501

import re

import numpy as np
import pytest

import hw3
from experiments.grading import check_lambda_function
from experiments.grading.checks import answer_key

PAIR_CONDITION = "if labels[i] > labels[j]:"
PAIR_TERM = "term = -1 / (1 + np.exp(scores[i] - scores[j]))"
RANKS = "np.argsort(np.argsort(-scores))"
RETURN = "return lambdas"
INNER_LOOP = "for j in range(n)"


@pytest.fixture
def check_edited(edit_course_class):
    def check_class(algorithm, *edits):
        exec(edit_course_class(*edits), namespace := {})
        model = namespace["LambdaRankHW"](3, algorithm)
        return check_lambda_function(model.lambda_function, algorithm)

    return check_class


def test_answer_key_matches_theano_recordings(root):
    with np.load(root / "tests/fixtures/theano/lambda_cases.npz") as recording:
        for case in ("all_tied", "some_tied", "all_relevant", "far_apart", "one_document"):
            labels, scores = recording[f"{case}_labels"], recording[f"{case}_scores"]
            for algorithm in ("ranknet", "lambdarank"):
                actual = answer_key.compute_lambdas(algorithm, labels, scores)
                np.testing.assert_allclose(actual, recording[f"{case}_{algorithm}"], atol=1e-6)


def test_correct_lambdas_pass_without_remarks(check_edited):
    for verdict in (check_edited("pairwise"), check_edited("listwise")):
        assert verdict and verdict.remarks == ()
    assert check_edited("listwise", ("/ ideal", "/ (ideal + 1e-6)"))
    assert "passed all" in str(check_lambda_function(hw3.LambdaRankHW(3).lambda_function))


def test_rejects_algorithm_without_lambdas():
    with pytest.raises(ValueError, match="only ranknet and lambdarank"):
        check_lambda_function(print, "pointwise")


@pytest.mark.parametrize("algorithm", ["pairwise", "listwise"])
@pytest.mark.parametrize(
    ("edit", "remark"),
    [
        ((PAIR_CONDITION, "if labels[i] == 1 and labels[j] == 0:"), "not on graded ones"),
        ((RETURN, "assert labels.max() < 2\n        " + RETURN), "AssertionError"),
        ((RETURN, RETURN + " / 1000"), "0.001 times"),
        ((PAIR_TERM, "term = -2 / (1 + np.exp(2 * (scores[i] - scores[j])))"), "sigma = 2,"),
        ((PAIR_TERM, "term = -1 / (1 + np.exp(0.01 * (scores[i] - scores[j])))"), "sigma = 0.01,"),
        ((PAIR_TERM, "term = -30 / (1 + np.exp(30 * (scores[i] - scores[j])))"), "sigma = 30,"),
    ],
)
def test_accepted_difference_passes_with_remark(check_edited, algorithm, edit, remark):
    verdict = check_edited(algorithm, edit)
    assert verdict and remark in str(verdict)


@pytest.mark.parametrize(
    ("algorithm", "edit", "message", "length"),
    [
        ("listwise", (RETURN, "return -lambdas"), "flipped sign", 2),
        ("pairwise", (f" if labels[i] else ():\n{' ' * 16}{PAIR_CONDITION}", f":\n{' ' * 16}if labels[i] >= labels[j]:"), "tied labels", 2),
        ("pairwise", (INNER_LOOP, "for j in range(i + 1, n)"), "half of the pairs", 2),
        ("listwise", (INNER_LOOP, "for j in range(i)"), "half of the pairs", 2),
        ("pairwise", (INNER_LOOP, "for j in range(0, n, 2)"), "half of the pairs", 2),
        ("pairwise", ("lambdas[j] -= term", "pass"), "half of each pair", 2),
        ("pairwise", ("lambdas[j] -= term", "lambdas[j] += term"), "worse document's sign", 2),
        ("listwise", ("lambdas[j] -= term", "lambdas[j] += 2 * term"), "worse document's sign", 2),
        ("pairwise", ("lambdas[j] -= term", "lambdas[j] += 1 + term"), "worse document's sign", 2),
        ("pairwise", ("exp(scores[i]", "exp(labels[i]"), "label is inside the sigmoid", 2),
        ("listwise", ("- scores[j]))", "- scores[j] * labels[i] * 2))"), "label is inside", 2),
        ("pairwise", ("scores[i] - scores[j]", "labels[i] - labels[j]"), "label is inside", 2),
        ("pairwise", ("scores[i] - scores[j]", "scores[j] - scores[i]"), "reversed in the sigmoid", 2),
        ("pairwise", (PAIR_CONDITION, PAIR_CONDITION[:-1] + " and scores[i] < scores[j]:"), "wrong order", 2),
        ("pairwise", (PAIR_CONDITION, PAIR_CONDITION[:-1] + " and i == labels.argmax():"), "first relevant", 3),
        ("pairwise", (RETURN, RETURN + " / n"), "changes from query to query", 2),
        ("listwise", (RANKS, "np.arange(n)"), "list index", 3),
        ("listwise", (RANKS, "np.arange(n) + 1"), "list index", 2),
        ("listwise", (RANKS, "np.argsort(-scores)"), "argsort", 3),
        ("listwise", (RANKS, "np.argsort(scores)"), "argsort", 3),
        ("listwise", (RANKS, "np.argsort(-scores) + 1"), "argsort", 2),
        ("listwise", (RANKS, "np.argsort(scores) + 2"), "argsort", 2),
        ("listwise", (RANKS, "np.argsort(-scores) - 1"), "argsort", 2),
        ("listwise", (RANKS, f"np.where({RANKS} < 30, {RANKS}, np.inf)"), "cutoff", 120),
        ("listwise", (RANKS, f"np.where({RANKS} < 999, {RANKS}, np.inf)"), "cutoff", 1000),
        ("listwise", ("sorted(labels)[::-1]", "sorted(labels)[::-1][:100]"), "cutoff", 120),
        ("pairwise", ("range(n)", "range(min(n, 100))"), "0 after the first 100 documents", 120),
        ("pairwise", ("range(n)", "range(min(n, 500))"), "not on 1,000 documents", 1000),
        ("pairwise", (INNER_LOOP, "for j in range(min(n, 999))"), "not on 1,000 documents", 1000),
        ("listwise", (RANKS, f"np.where({RANKS} < 10, {RANKS}, np.inf)"), "NDCG@10", 11),
        ("listwise", ("/ ideal", "* ideal"), "multiplied by the ideal DCG", 3),
        ("listwise", ("/ ideal", "* (ideal + 1)"), "multiplied by the ideal DCG", 2),
        ("pairwise", (PAIR_CONDITION, "if i == labels.argmax() != j and labels[i]:"), "first relevant", 2),
        ("listwise", ("/ ideal", ""), "not divided by the ideal DCG", 3),
        ("listwise", (RETURN, RETURN + " * ideal / ideal"), "ideal DCG of 0", 2),
        ("listwise", ('== "listwise"', '== "typo"'), "other algorithm", 2),
        ("pairwise", (RETURN, "return 1 / 0"), "ZeroDivisionError", 1),
        ("pairwise", (RETURN, "return np.zeros(1000)"), "shape (1000,)", 1),
        ("pairwise", (RETURN, "pass"), "returned None", 1),
    ],
)  # fmt: skip
def test_error_is_named_on_smallest_failing_case(check_edited, algorithm, edit, message, length):
    verdict = check_edited(algorithm, edit)
    assert not verdict and message in verdict.slip
    assert len(verdict.labels) == length and "expected" in str(verdict)


def test_failure_on_long_list_shows_only_documents_that_differ(check_edited):
    verdict = check_edited("pairwise", (INNER_LOOP, "for j in range(min(n, 999))"))
    heading, indices, *_ = verdict.format_failing_case()
    assert heading == "1 of its 1,000 documents:"
    assert indices.split() == ["index", "999"]


def test_seed_selects_other_cases_than_the_public_ones():
    def get_scores(seed):
        return np.concatenate([scores for _, scores in answer_key.iter_queries(seed)])

    assert len({get_scores(seed).tobytes() for seed in (None, 0, 1, 1)}) == 3


def test_error_is_named_despite_other_sigma_and_factor(check_edited):
    sigma_edit = PAIR_TERM, "term = -5 / (1 + np.exp(0.5 * (scores[i] - scores[j])))"
    verdict = check_edited("listwise", sigma_edit, ("/ ideal", "* ideal"))
    assert "multiplied by the ideal" in verdict.slip


def test_two_simultaneous_errors_are_both_named(check_edited):
    message = check_edited("listwise", ("abs(", "("), ("/ ideal", "* (ideal + 0.5)")).slip
    assert "multiplied by the ideal" in message and "keeps its sign" in message


def test_unknown_error_gets_no_diagnosis(check_edited):
    edit = PAIR_TERM, "term = -np.exp(-abs(scores[i] - scores[j]) ** 1.5)"
    verdict = check_edited("pairwise", edit)
    assert (verdict.passed, verdict.slip) == (False, None)
    np.testing.assert_allclose(verdict.actual, [-np.exp(-1), np.exp(-1)], rtol=1e-6)


@pytest.mark.parametrize("directory", ["docs", "tests/fixtures/release-0.2.0/examples"])
def test_documented_example_runs(root, directory, capsys):
    page = (root / directory / "teaching.md").read_text("utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code, {})
    assert "flipped sign" in capsys.readouterr().out
