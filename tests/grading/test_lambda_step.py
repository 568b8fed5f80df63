"""The check of steps 3 and 6, in this process, on different ways to write the class."""

# ruff: noqa: E501

import pytest

from experiments.grading.checks.lambda_step import LongListLimits, check_lambda_step
from experiments.grading.starter.template import create_starter_source

ALWAYS_PAIRWISE = [(', algorithm="pointwise"):', '):\n        algorithm = "pairwise"')]
COMPUTE_LAMBDAS = """
    def compute_lambdas_theano(self, query, labels):
        self.weighted = self.algorithm == "listwise"
        lambdas = self.lambda_function(labels, self.score(query).flatten())
        lambdas.resize((1000,))
        return lambdas

    def train_once("""


@pytest.fixture
def check_source(import_submission):
    return lambda source, algorithm: check_lambda_step(import_submission(source), source, algorithm)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        (ALWAYS_PAIRWISE, [True, False]),
        ([(ALWAYS_PAIRWISE[0][0], '):\n        algorithm = "listwise"')], [False, True]),
        ([("pairwise", "PAIR"), ("listwise", "LambdaRank")], [True, True]),
        ([('"pairwise"', "1"), ('"listwise"', "2")], [True, True]),
        ([('feature_count, algorithm="pointwise"', "algorithm, feature_count")], [True, True]),
        ([("\n    def train_once(", COMPUTE_LAMBDAS), ('if self.algorithm == "listwise"', "if self.weighted")], [False, False]),
        ([("\n    def train_once(", COMPUTE_LAMBDAS), ('if self.algorithm == "listwise"', "if self.weighted"), ("self.lambda_function(labels, scores)", "self.compute_lambdas_theano(query, labels)[:16]")], [True, True]),
        ([("def train_once", "def fit")], [True, True]),
        ([('"pairwise"', "2"), ('"listwise"', "3"), ("self.w += 0.01", "raise SystemExit  #")], [True, True]),
        ([("        self.algorithm, s", "        if algorithm[4:] != 'wise': exit()\n        self.algorithm, s")], [True, True]),
        ([("import numpy as np", "import numpy as np\nTITLES = 'RankNet', 'LambdaRank'"), ("self.w += 0.01", "self.w += unknown")], [True, True]),
        ([('self.algorithm in ("pairwise", "listwise")', "False")], [None, None]),
        ([('self.algorithm in ("pairwise", "listwise")', "False"), ("return lambdas", "return -lambdas")], [False, False]),
        ([("def train_once", "def fit"), ("return lambdas", "return -lambdas")], [False, False]),
        ([("0.01 * X_train.T @ self", "1e-7 * X_train.T @ self")], [True, True]),
        ([("X_train.T @ self.lambda_function(labels, scores)", "X_train.mean(0)")], [False, False]),
        ([("def lambda_function(self, labels, scores", "def lambda_function(self, labels, scores, S")], [None, None]),
    ],
)  # fmt: skip
def test_course_class_variants(edit_course_class, check_source, edits, expected):
    results = [check_source(edit_course_class(*edits), name) for name in ("ranknet", "lambdarank")]
    assert [result.passed for result in results] == expected, results


def test_one_class_for_each_algorithm(edit_course_class, check_source):
    always_listwise = ALWAYS_PAIRWISE[0][0], '):\n        algorithm = "listwise"'
    second_class = edit_course_class(
        ("LambdaRankHW", "Listwise"), always_listwise, ("/ ideal", "* ideal")
    )
    source = edit_course_class(*ALWAYS_PAIRWISE) + second_class
    assert check_source(source, "ranknet").passed
    assert "multiplied by the ideal" in check_source(source, "lambdarank").reason


@pytest.mark.parametrize("sign", ["", "-"])
def test_nan_without_relevant_documents_fails_although_training_works(
    edit_course_class, check_source, sign
):
    edits = ("return lambdas", f"return {sign}lambdas * ideal / ideal"), ("w -= ", f"w -= {sign}")
    result = check_source(edit_course_class(*edits), "lambdarank")
    assert result.passed is False
    assert result.error_name == ("" if sign else "fails_on_edge_case")
    assert ("flipped sign" if sign else "ideal DCG of 0") in result.reason


def test_slow_function_is_checked_on_a_shorter_list(edit_course_class, import_submission):
    def check_without_time(source):
        return check_lambda_step(import_submission(source), source, "ranknet", 1, LongListLimits(0))

    assert "checked on 520 documents" in check_without_time(edit_course_class()).remarks[0]
    truncated = edit_course_class(("j in range(n)", "j in range(min(n, 512))"))
    assert "not on 520 documents" in check_without_time(truncated).reason


def test_opposite_sign_is_checked_on_long_lists(edit_course_class, check_source):
    edits = [("return lambdas", "return -lambdas"), ("w -= ", "w += ")]
    assert "opposite sign" in check_source(edit_course_class(*edits), "ranknet").remarks[0]
    truncated = edit_course_class(*edits, ("range(n)", "range(min(n, 100))"))
    assert check_source(truncated, "ranknet").error_name == "short_lists_only"


@pytest.mark.parametrize(
    ("edit", "error_name", "parts", "message"),
    [
        (("lambdas * output", "np.multiply(lambdas, output)"), "numpy_in_loss", ["lambdas"], "`lambda_loss` applies NumPy"),
        (("lambdas * output", "jnp.sign(lambdas) * output"), "wrong_update", ["lambdas"], "derivative"),
        (("lambdas * output", "-lambdas * output"), "wrong_update", ["lambdas"], "increases the loss"),
        (("return lambdas * output", 'raise Unfinished(3, "lambda_loss")'), "", ["lambdas"], "TODO in `lambda_loss`"),
        (("lambdas = np.zeros(len(scores))", 'raise Unfinished(3, "ranknet")'), "", ["update"], "TODO in `ranknet`"),
        (("[j] -= pair_term", "[j] += pair_term"), "worse_document_sign", ["update"], "worse document's sign"),
    ],
)  # fmt: skip
def test_lambdas_and_update_are_separate_parts(
    fill_starter, check_source, edit, error_name, parts, message
):
    result = check_source(fill_starter(edit), "ranknet")
    assert (result.passed, result.error_name, result.parts) == (False, error_name, parts)
    assert message in result.reason


def test_lambdas_that_only_train_once_computes(check_source):
    """A class that is ported from the course's skeleton may have this structure."""
    template = """
import numpy as np
import hw3
from experiments.grading.checks.answer_key import compute_lambdas

class Student(hw3.LambdaRankHW):
    def lambda_function(self, labels, scores):
        return compute_lambdas("ranknet", labels, scores)

    def train_once(self, X_train, query, labels):
        name = "lambdarank" if self.algorithm == "listwise" else "ranknet"
        lambdas = compute_lambdas(name, labels, self.score(query).flatten(), {error!r})
        return self.iter_funcs["train"](X_train, np.pad(lambdas, (0, 1000 - len(lambdas))))
"""
    assert check_source(template.format(error="none"), "lambdarank").passed
    incorrect = template.format(error="list_index_as_rank")
    assert "list index" in check_source(incorrect, "lambdarank").reason


def test_overriding_method_takes_precedence_over_function(fill_starter, check_source):
    method = "    def lambda_function(self, labels, scores):\n        return 0 * scores\n"
    source = fill_starter(("    rankers = RANKERS\n", f"    rankers = RANKERS\n{method}"))
    assert "all 0" in check_source(source, "ranknet").reason


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("terms = jnp.where(batch.labels[:, None] > batch.labels[None], -jax.nn.sigmoid(scores[None] - scores[:, None]), 0)\n    return terms.sum(1) - terms.sum(0)", "padding"),
        ("return scores if scores[0] > 0 else -scores", "without @jax.jit"),
    ],
)  # fmt: skip
def test_errors_specific_to_jit_are_named(check_source, body, message):
    source = create_starter_source({"ranknet": body}).replace(
        "def ranknet", "@jax.jit\ndef ranknet"
    )
    assert message in check_source(source, "ranknet").reason
