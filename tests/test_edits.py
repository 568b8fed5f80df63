"""`python hw3.py` runs whatever hw3.py defines: each test edits the file as a student would."""

import ast
import importlib.util
import itertools
import json
import sys
import traceback
from pathlib import Path

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.training import Batch, BestSoFar, Tested
from query import Query, load_queries

SOURCE = Path(hw3.__file__).read_text()
CLASS_BODY = "    rankers = RANKERS\n"
# For an edit of only the class, which can then reuse the compiled code of the unedited rankers.
REUSE_RANKERS = "RANKERS = with_further", "import hw3\nRANKERS = hw3.RANKERS or with_further"
NEGATING_METHODS = {
    "lambda_function": "(self, labels, scores): return -super().lambda_function(labels, scores)",
    "compute_lambdas_theano": "(self, q, y): return -super().compute_lambdas_theano(q, y)",
    "train_once": "(self, X, query, labels): return super().train_once(X, query, 2 - labels)",
}
EQUIVALENT_METHODS = {
    "lambda_function": """
    def lambda_function(self, labels, scores):
        return lambdarank_lambdas(scores, labels)
""",
    "train_once": """
    def train_once(self, X, query, labels):
        return super().train_once(X, query, labels)
""",
    "iter_funcs": """
    def train_once(self, X, query, labels):
        return self.iter_funcs["train"](X, self.compute_lambdas_theano(query, labels))
""",
}
NUMPY_RANKNET = """def ranknet(scores, batch):
    lambdas = np.zeros(len(scores))
    for i, j in np.argwhere(batch.labels[:, None] > batch.labels[None]):
        lambdas[i] -= (term := 1 / (1 + np.exp(scores[i] - scores[j])))
        lambdas[j] += term
    return lambdas


def unused_ranknet("""


@pytest.fixture(scope="module")
def noisy_folds(tmp_path_factory, make_queries, write_folds):
    """The labels are shuffled, so that any change to training changes the metrics."""
    rng = np.random.default_rng(0)
    queries = [Query(q.qid, q.features, rng.permutation(q.labels)) for q in make_queries(20)]
    return write_folds(tmp_path_factory.mktemp("noisy"), queries)


@pytest.fixture(scope="module")
def original_results():
    """A cache of the unedited hw3.py's results on `noisy_folds`, by algorithm."""
    return {}


@pytest.fixture
def import_edited(tmp_path, monkeypatch):
    """Import a copy of hw3.py with (old, new) edits."""
    numbers = itertools.count()

    def import_module(*edits, source=SOURCE):
        for old, new in edits:
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        path = tmp_path / f"edit{next(numbers)}hw3.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        module.perturb_value = perturb_value
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module

    return import_module


@pytest.fixture
def get_result(run_cli):
    """Run a module's main command, and return the JSON of its first algorithm."""

    def run_module(module, data, *options):
        output = run_cli("--data", data, "--json", *options, program=module).out
        return json.loads(output)["results"][0]

    return run_module


def perturb_value(value):
    """Return a different value of the same type."""
    if isinstance(value, optax.GradientTransformation):
        return optax.chain(value, optax.scale(-1))
    if isinstance(value, BestSoFar):
        value.offer(value.latest, 2.0)
    elif isinstance(value, Tested):
        value.scores = -value.scores
    elif isinstance(value, tuple):
        return tuple(perturb_value(item) if isinstance(item, dict) else item for item in value)
    elif isinstance(value, dict):
        return value | {min(value): -value[min(value)]}
    else:
        return -value
    return value


def find_definitions(tree):
    """Return every function, including nested ones, and every top-level constant, by name."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    assignments = [node for node in tree.body if isinstance(node, ast.Assign)]
    constants = [node for node in assignments if isinstance(node.value, ast.Constant)]
    return {node.name: node for node in functions} | {n.targets[0].id: n for n in constants}


def generate_mutants(name):
    tree = ast.parse(SOURCE)
    node = find_definitions(tree)[name]
    if isinstance(node, ast.FunctionDef):
        for statement in node.body:
            if isinstance(statement, ast.Return):
                statement.value = ast.Call(ast.Name("perturb_value"), [statement.value])
        yield ast.unparse(tree)
        return
    for value in (2, -node.value.value):
        node.value = ast.Constant(value)
        yield ast.unparse(tree)


def train_weights(module, folds, **options):
    """Return the hidden layer's weights after two epochs on 18 queries."""
    return module.train(folds / "Fold1/train.txt", epochs=2, **options).params["W1"]


@pytest.mark.parametrize("name", find_definitions(ast.parse(SOURCE)))
def test_changing_any_definition_changes_the_result(
    name, import_edited, get_result, noisy_folds, original_results
):
    def is_result_changed(source, algorithm):
        arguments = noisy_folds, "--fold", 1, "--algo", algorithm
        if algorithm not in original_results:
            original_results[algorithm] = get_result(hw3, *arguments)
        return get_result(import_edited(source=source), *arguments) != original_results[algorithm]

    algorithms = sorted(["lambdarank", "ranknet", "pointwise"], key=lambda other: other != name)
    assert any(
        is_result_changed(source, algorithm)
        for algorithm in algorithms
        for source in generate_mutants(name)
    )


def test_unedited_copy_gives_the_same_result(import_edited, get_result, noisy_folds):
    actual = get_result(import_edited(), noisy_folds, "--fold", 1)
    assert actual == get_result(hw3, noisy_folds, "--fold", 1)


def test_no_top_level_assignment_contains_a_lambda():
    for statement in ast.parse(SOURCE).body:
        if isinstance(statement, ast.Assign):
            assert not any(isinstance(node, ast.Lambda) for node in ast.walk(statement))


def test_edited_epoch_count_applies_to_every_fold(import_edited, get_result, folds):
    module = import_edited(("NUM_EPOCHS = 500", "NUM_EPOCHS = 2"))
    assert {fold["epochs"] for fold in get_result(module, folds)["folds"]} == {2}


@pytest.mark.parametrize("method", NEGATING_METHODS)
@pytest.mark.parametrize(
    "header", ["", "\n\nclass Student(LambdaRankHW):"], ids=["body", "subclass"]
)
def test_overridden_method_is_used_in_training(method, header, import_edited, get_result, folds):
    definition = f"{header}\n    def {method}{NEGATING_METHODS[method]}\n"
    module = import_edited(REUSE_RANKERS, (CLASS_BODY, CLASS_BODY + definition))
    options = ["--fold", 1, "--epochs", 5]
    assert get_result(module, folds, *options)["mean_ndcg"] < 0.5
    assert get_result(hw3, folds, *options)["mean_ndcg"] > 0.85
    if method != "train_once":
        options += ["--algo", "pointwise"]
        assert get_result(module, folds, *options) == get_result(hw3, folds, *options)


@pytest.mark.parametrize("method", EQUIVALENT_METHODS)
def test_overridden_method_takes_the_compiled_batch_updates(method, import_edited, folds, capsys):
    module = import_edited(REUSE_RANKERS, (CLASS_BODY, CLASS_BODY + EQUIVALENT_METHODS[method]))
    actual = train_weights(module, folds, batch_queries=4)  # The last batch has two queries.
    assert "trains through the methods of LambdaRankHW" in capsys.readouterr().err
    assert_allclose(actual, train_weights(hw3, folds, batch_queries=4), atol=1e-5)
    assert np.abs(actual - train_weights(hw3, folds)).max() > 1e-3


def test_overridden_epoch_loop_accumulates_batches(import_edited, folds):
    loop = """
    def train_with_queries(self, queries, num_epochs):
        for query in queries:
            self.train_once(query.get_feature_vectors(), query, query.get_labels())
"""
    module = import_edited(REUSE_RANKERS, (CLASS_BODY, CLASS_BODY + loop))
    # With all queries in one batch, their order does not matter.
    actual, expected = (
        train_weights(program, folds, batch_queries=100) for program in (module, hw3)
    )
    assert_allclose(actual, expected, atol=1e-5)


def test_edited_jitted_function_and_batch_size_are_used_together(import_edited, folds):
    module = import_edited(
        ("batch_queries=1,", "batch_queries=4,"),
        (") * delta_ndcg\n", ")\n"),  # LambdaRank becomes RankNet.
    )
    expected = train_weights(hw3, folds, algorithm="ranknet", batch_queries=4)
    assert_allclose(train_weights(module, folds), expected, atol=1e-5)


@pytest.mark.parametrize("batch_queries", [1, 4])
def test_numpy_loops_match_compiled_lambdas(batch_queries, import_edited, folds):
    module = import_edited(("@jax.jit\ndef ranknet(", NUMPY_RANKNET))
    options = {"algorithm": "ranknet", "batch_queries": batch_queries}
    actual, expected = (train_weights(program, folds, **options) for program in (module, hw3))
    assert_allclose(actual, expected, atol=1e-5)


def test_score_gradient_follows_overridden_method(import_edited):
    def create_gradient(method):
        definition = f"    def {method}{NEGATING_METHODS[method]}\n"
        module = import_edited(REUSE_RANKERS, (CLASS_BODY, CLASS_BODY + definition))
        [ranker] = module.WORKBENCH.create_learners("ranknet", {})
        return ranker.create_score_gradient(input_count=5)

    query = np.float32([0, 1]), Batch.from_query(np.float32([1, 0]))
    assert_allclose(create_gradient("lambda_function")(*query), [0.731059, -0.731059], atol=1e-6)
    assert create_gradient("train_once") is None


def test_one_subclass_for_each_algorithm(import_edited, get_result, run_cli, folds):
    def import_subclasses(*specifications):
        definitions = "".join(
            f"""

class {name}(LambdaRankHW):
    def __init__(self, feature_count):
        super().__init__(feature_count, "{algorithm}")

    def lambda_function(self, labels, scores):
        return {sign} * ranknet_lambdas(scores, labels)
"""
            for name, algorithm, sign in specifications
        )
        return import_edited(REUSE_RANKERS, (CLASS_BODY, CLASS_BODY + definitions))

    def get_ndcg(module, algorithm):
        options = ["--fold", 1, "--epochs", 5, "--algo", algorithm]
        return get_result(module, folds, *options)["mean_ndcg"]

    module = import_subclasses(("A", "pairwise", 1), ("B", "listwise", -1))
    assert get_ndcg(module, "ranknet") == pytest.approx(get_ndcg(hw3, "ranknet"), abs=1e-3)
    assert get_ndcg(module, "lambdarank") < 0.5
    module = import_subclasses(("A", "listwise", 1), ("B", "listwise", 1))
    assert "A and B" in run_cli("--data", folds, program=module, status=2).err


def test_added_parameters_and_dropout_train_and_are_saved(import_edited, run_cli, folds, tmp_path):
    dropout = "        if key is not None: x *= 2 * jax.random.bernoulli(key, 0.5, x.shape)\n"
    module = import_edited(
        ("    params = {}\n", '    params = {"gain": np.ones(1), "shift": 0.0}\n'),
        ("    k = 1\n", '    k, x = 1, x * params["gain"][0] + params["shift"]\n'),
        ("        k += 1\n", f"{dropout}        k += 1\n"),
    )
    queries, path = load_queries(folds / "Fold1/train.txt"), tmp_path / "model.npz"
    model = module.train(queries, epochs=20)
    assert model.params["gain"] != 1
    assert model.params["shift"] != 0
    assert hw3.evaluate(queries, model.predict(queries))["ndcg"] > 0.85
    model.save(path)
    assert_array_equal(module.predict(path, queries), model.predict(queries))
    assert "other scores" in run_cli("predict", path, folds / "Fold1/test.txt", status=2).err
    hw3.train(queries, epochs=1).save(path)
    with pytest.raises(ValueError, match=r"cannot run this model's weights \(KeyError\('gain'"):
        module.load_model(path)


def test_model_file_is_rejected_by_other_network(import_edited, run_cli, folds, root, tmp_path):
    module, path = import_edited(("jnp.tanh(", "jax.nn.relu(")), tmp_path / "model.npz"
    data = folds / "Fold1/train.txt"
    run_cli("train", data, "--model", path, "--epochs", 1, program=module)
    assert "the hw3.py that trained it" in run_cli("predict", path, data, status=2).err
    with pytest.raises(ValueError, match="other scores"):
        module.load_model(root / "tests/fixtures/format1/lambdarank.npz")


def test_saved_run_is_resumed_only_by_the_same_code(import_edited, run_cli, folds, tmp_path):
    options = ["--data", folds, "--fold", 1, "--epochs", 1, "--out", tmp_path / "out"]
    run_cli(*options)
    edited_docstring = import_edited(("On short lists the three", "On all lists the three"))
    assert "1 of 1" in run_cli(*options, program=edited_docstring).err
    for edit in [
        ("Tested(best, fold.test)", "Tested(best, fold.vali)"),
        (".mean() for", "[0] for"),
    ]:
        assert "differs in code" in run_cli(*options, program=import_edited(edit), status=2).err


def test_traceback_of_shape_error_ends_in_edited_function(import_edited, folds):
    module = import_edited(("(x * W.T)", "(x * W)"))
    with pytest.raises(TypeError) as exception_info:
        module.main(["--data", folds, "--epochs", 1])
    frames = traceback.extract_tb(exception_info.value.__traceback__)
    assert [frame.name for frame in frames if frame.filename == module.__file__][-1] == "network"


@pytest.mark.parametrize(
    ("method", "replacement"), [("build_model", "`network`"), ("create_functions", "`gradients`")]
)
def test_theano_method_is_rejected_with_its_replacement(
    method, replacement, import_edited, run_cli, folds
):
    module = import_edited((CLASS_BODY, f"{CLASS_BODY}\n    def {method}(self):\n        pass\n"))
    assert replacement in run_cli("--data", folds, program=module, status=2).err
    with pytest.raises(ValueError, match=method):
        module.LambdaRankHW(5)
