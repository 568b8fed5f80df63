"""Mutates the solution's graded functions. A mutant keeps its points only if it is equivalent."""

import ast
import copy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import hw3
from experiments.grading.starter.template import read_solution

SOURCE = read_solution()
STEPS = {  # The step that must detect a mutation of each function.
    "pair_lambda": "ranknet",
    "aggregate_lambdas": "ranknet",
    "lambda_loss": "ranknet",
    "lambdarank": "lambdarank",
    "train_and_choose": "experiment",
    "run_fold": "experiment",
    "mean_over_folds": "experiment",
}
OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
# Each replaces a name, an attribute or a function.
REPLACEMENTS = {
    "vali": "train",
    "test": "vali",
    "epochs": "patience",
    "patience": "smoothing",
    "sigmoid": "softplus",
    "log2": "log",
    "abs": "square",
    "mean": "max",
    "sum": "max",
    "compute_ranks": "argsort_descending",
}
# Errors that no single operator produces, as (function, old, new).
EDITS = [
    ("pair_lambda", "S_ij == 1", "S_ij >= 0"),
    ("pair_lambda", "scores[j] - scores[i]", "jnp.clip(scores[j] - scores[i], -3, 3)"),
    ("aggregate_lambdas", "columns=batch.mask", "columns=batch.mask | True"),
    ("aggregate_lambdas", "columns=batch.mask", "columns=batch.mask & (batch.mask.cumsum() < 900)"),
    ("lambdarank", "1 / jnp.log2(1 + rank)", "(rank <= 30) / jnp.log2(1 + rank)"),
    ("lambda_loss", "output * lambdas", "jnp.tanh(output) * lambdas"),
    ("lambda_loss", "output * lambdas", "output * lambdas**3"),
    ("train_and_choose", "ranker.epochs)", "1, ranker.epochs)"),
    ("train_and_choose", "if best.stalled", "if not best.stalled"),
    ("run_fold", "fold.vali)", "fold.test)"),
    ("run_fold", "fold.train,", "fold.test,"),
    ("mean_over_folds", "np.mean", "np.median"),
    ("mean_over_folds", "in folds", "in folds[:4]"),
]


def get_function(name):
    return next(node for node in ast.parse(SOURCE).body if getattr(node, "name", "") == name)


def mutate_node(node):
    """Modify `node` in place, and return whether any operator applies to it."""
    match node:
        case ast.BinOp(op=operator) if type(operator) in OPERATORS:
            node.op = OPERATORS[type(operator)]()
        case ast.UnaryOp(op=ast.USub()):
            node.op = ast.UAdd()
        case ast.Constant(value=int() | float()):
            node.value += 1
        case ast.Attribute(attr=name) if name in REPLACEMENTS:
            node.attr = REPLACEMENTS[name]
        case ast.Name(id="vali"):
            node.id = "train"
        case _:
            return False
    return True


def generate_mutants():
    for name in STEPS:
        function = get_function(name)
        for index in range(len(list(ast.walk(function)))):
            mutant = copy.deepcopy(function)
            if mutate_node(node := list(ast.walk(mutant))[index]):
                yield pytest.param(name, ast.unparse(mutant), id=f"{index}: {ast.unparse(node)}")
    for name, old, new in EDITS:
        code = ast.unparse(get_function(name))
        assert old in code, old
        yield pytest.param(name, code.replace(old, new), id=new)


MUTANTS = list(generate_mutants())


def assert_equivalent_lambdas(module, algorithm):
    """The docs accept a constant positive factor, and a difference on graded labels only."""
    rng, factors = np.random.default_rng(0), []
    for length, relevant_count in [(2, 1), (9, 0), (9, 9), (30, 3), (30, 20), (1000, 4)]:
        labels, scores = rng.permutation(length) < relevant_count, rng.normal(0, 3, length)
        actual, expected = (
            getattr(program, f"{algorithm}_lambdas")(scores, labels) for program in (module, hw3)
        )
        if expected.any():
            factors.append(actual @ expected / (expected @ expected))
        np.testing.assert_allclose(actual, factors[0] * expected, rtol=1e-3, atol=1e-5)
    assert factors[0] > 0


def assert_equivalent_selection(module):
    """The docs accept another patience or smoothing, so these rankers have neither."""
    for curve in np.random.default_rng(0).random((20, 12)):
        ranker = SimpleNamespace(
            epochs=10, patience=0, smoothing=0, stages=lambda train, vali: iter(range(12))
        )
        train, vali = (SimpleNamespace(measure=partial(np.take, c)) for c in (-curve, curve))
        assert module.train_and_choose(ranker, train, vali).model == curve[:10].argmax()


@pytest.mark.parametrize(("name", "code"), MUTANTS)
def test_mutant_fails_its_step_or_is_equivalent(name, code, import_submission, check_in_process):
    function, lines = get_function(name), SOURCE.split("\n")
    lines[function.lineno - 1 - len(function.decorator_list) : function.end_lineno] = [code]
    module = import_submission(source := "\n".join(lines))
    result = check_in_process(module, source, STEPS[name])
    assert result.passed is not None, result
    if result.passed:
        assert name not in ("lambda_loss", "run_fold", "mean_over_folds")
        if name == "train_and_choose":
            assert_equivalent_selection(module)
        else:
            assert_equivalent_lambdas(module, STEPS[name])


def test_there_are_enough_mutants_and_the_solution_passes(import_submission, check_in_process):
    assert len(MUTANTS) >= 50
    module = import_submission(SOURCE)
    for step in dict.fromkeys(STEPS.values()):
        result = check_in_process(module, SOURCE, step)
        assert result.passed and not result.remarks
