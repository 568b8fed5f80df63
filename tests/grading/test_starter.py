"""The starter directory, used as a student would use it."""

import ast
import json
import os
import re
import shlex
import shutil
import tomllib
import zipfile

import numpy as np
import pytest

import hw3
from experiments.grading.starter import masks_example
from experiments.grading.starter.template import find_answer_functions, read_solution
from experiments.grading.starter.todos import TODOS

# Simulates a machine that has only the five packages and their dependencies.
HIDE_EXTRAS = """
import sys
names = "tqdm matplotlib pandas polars duckdb pyarrow scipy sklearn lightgbm equinox"
sys.modules.update(dict.fromkeys(names.split()))
"""


@pytest.fixture(scope="module")
def starter_directory(tmp_path_factory):
    hw3.main(["starter", directory := tmp_path_factory.mktemp("starter")])
    return directory


@pytest.fixture
def run_starter(starter_directory, run_python, tmp_path):
    """Run hw3.py in `tmp_path`, which becomes a copy of the starter directory."""
    shutil.copytree(starter_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(HIDE_EXTRAS)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    return lambda *args, status=0: run_python(
        "hw3.py", *args, cwd=tmp_path, env=environment, status=status
    )


def test_starter_contains_no_answer(starter_directory):
    code = "\n".join(path.read_text("utf-8") for path in starter_directory.rglob("*.py"))
    for functions in find_answer_functions(ast.parse(read_solution())).values():
        for function in functions:
            last_statement = re.escape(ast.unparse(function.body[-1]))
            assert not re.search(rf"{last_statement}$", code, re.MULTILINE), function.name
    assert not re.search(r"sigmoid\(|expit\(|\bexp\(-?\(?s(cores|\[)|delta_ndcg", code)
    assert not re.search(r"pair_lambda|aggregate_lambdas|select_best_stage|output\.reshape", code)
    assert not re.search(r"if \w+\.stalled|LambdaRank has the high", code)
    rankers = starter_directory.glob("experiments/rankers/**/*.py")
    assert [path.name for path in rankers] == ["__init__.py"]
    assert not list(starter_directory.rglob("answer_key.py"))


def test_starter_equals_solution_except_for_answers(starter_directory):
    starter = ast.parse((starter_directory / "hw3.py").read_text("utf-8"))
    statements = set(map(ast.dump, starter.body))
    removed = [n for n in ast.parse(read_solution()).body[1:] if ast.dump(n) not in statements]
    names = {node.name for node in removed if not isinstance(node, ast.ImportFrom)}
    assert names == {*TODOS, "pair_lambda", "aggregate_lambdas"}


def test_starter_has_only_the_students_commands(run_starter, starter_directory):
    commands = re.findall(r"^  ([a-z]+)  ", run_starter("--help").stdout, re.MULTILINE)
    assert commands == ["train", "predict", "evaluate", "compare", "check", "synthetic"]
    assert not {"serving", "benchmarks"} & set(os.listdir(starter_directory / "experiments"))


def test_starter_has_the_projects_requirements(starter_directory, root):
    actual, expected = (
        tomllib.loads((directory / "pyproject.toml").read_text("utf-8"))["project"]
        for directory in (starter_directory, root)
    )
    for key in ("requires-python", "dependencies"):
        assert actual[key] == expected[key], "update grading/starter/modules.py"
    assert actual["optional-dependencies"].items() <= expected["optional-dependencies"].items()


def test_starter_refers_only_to_its_own_files(starter_directory):
    for path in starter_directory.rglob("*.py"):
        assert not re.search(r"\b(docs|tests)/\w", path.read_text("utf-8")), path
    for name in ("hw3.py", "README.md", "masks_example.py"):
        text = (starter_directory / name).read_text("utf-8")
        for file in re.findall(r"[\w/]+\.(?:py|md|toml|json|html)\b", text):
            assert (starter_directory / file).exists(), file
        assert name == "masks_example.py" or "--algo pointwise,ranknet" in text


def test_versions_of_masks_example_agree(capsys):
    masks_example.main()
    *correct, unmasked = re.findall(r"\[(.*)\]", capsys.readouterr().out)
    assert {tuple(map(float, values.split())) for values in correct} == {(0.25, 4, 0.25, 4)}
    assert list(map(float, unmasked.split())) == [0.25, 12, 0.25, 4]


@pytest.mark.parametrize("name", ["ranknet", "lambdarank"])
def test_todo_examples_match_solution(name):
    example = TODOS[name].docstring.partition("Example:")[2]
    labels, scores, expected = map(json.loads, re.findall(r"\[.*?\]", example))
    actual = getattr(hw3, f"{name}_lambdas")(scores, labels)
    np.testing.assert_allclose(actual, expected, atol=5e-4)


def test_untouched_starter_trains_pointwise_and_names_each_todo(run_starter, folds):
    options = ["--data", folds, "--epochs", 1]
    process = run_starter(*options, "--algo", "pointwise", "--fold", 1, "--json")
    [run] = json.loads(process.stdout)["results"][0]["folds"]
    expected = hw3.cross_validate(folds, "pointwise", fold=1, epochs=1).mean_ndcg
    assert run["ndcg"] == pytest.approx(expected)
    assert "TODO in `run_fold`" in run_starter(*options, "--algo", "pointwise", status=2).stderr
    process = run_starter(*options, "--fold", 1, status=2)
    assert re.search("TODO in `lambdarank`.*--algo pointwise,ranknet$", process.stderr)


def test_filled_starter_gets_all_points_and_matches_solution(
    run_starter, fill_starter, folds, tmp_path
):
    (tmp_path / "hw3.py").write_text(fill_starter(), "utf-8")
    assert json.loads(run_starter("check", "hw3.py", "--json").stdout)["points"] == 105
    process = run_starter("--data", folds, "--epochs", 3, "--out", "runs/a", "--json")
    actual = json.loads(process.stdout)["results"][0]["mean_ndcg"]
    assert actual == pytest.approx(hw3.cross_validate(folds, epochs=3).mean_ndcg, abs=1e-4)
    assert "gradient" in (tmp_path / "runs/a/report.html").read_text("utf-8")
    assert "lambdarank" in run_starter("compare", "runs/a").stdout


def test_starter_follows_rubric_and_identifies_known_error(
    run_starter, run_cli, rubric_path, edit_course_class, tmp_path
):
    (tmp_path / "student.py").write_text(edit_course_class(("/ ideal", "* ideal")))
    run_cli("starter", tmp_path, "--rubric", rubric_path, "--force")
    output = run_starter("check", "student.py").stdout
    assert "failed, 6 of 12 extra" in output and "Code quality: manual review, up to 10" in output
    assert "12 points of extra credit: LambdaRank" in (tmp_path / "hw3.py").read_text("utf-8")
    workflow = (tmp_path / ".github/workflows/classroom.yml").read_text("utf-8")
    steps = re.findall(r"check hw3.py --step (\w+)\n.*\n +max-score: (\d+)", workflow)
    assert steps == [("ranknet", "60"), ("experiment", "20"), ("lambdarank", "12")]
    assert all(text in output for text in ("multiplied by the ideal", "expected", "actual"))


def test_starter_never_overwrites_edited_file(run_cli, tmp_path):
    run_cli("starter", tmp_path)
    (tmp_path / "hw3.py").write_text("# The student's work.")
    assert "hw3.py: exists" in run_cli("starter", tmp_path, status=2).err
    assert (tmp_path / "hw3.py").read_text() == "# The student's work."


def test_documented_commands_do_not_run_the_solution(root, run_python, edit_course_class, tmp_path):
    """They run from a copy whose hw3.py has a flipped sign, and cannot be imported."""
    shutil.copytree(root / "experiments", tmp_path / "experiments")
    for name in ("query.py", "document.py"):
        shutil.copy(root / name, tmp_path)
    solution = read_solution()
    for old, new in [("= -jax.nn.sigmoid", "= jax.nn.sigmoid"), ("\nimport jax\n", "\n1 / 0\n")]:
        assert old in solution
        solution = solution.replace(old, new)
    (tmp_path / "hw3.py").write_text(solution)
    (tmp_path / "1234hw3.py").write_text(edit_course_class())
    with zipfile.ZipFile(tmp_path / "submissions.zip", "w") as archive:
        archive.writestr("doejane_1234_5678_hw3.py", edit_course_class())
    (tmp_path / "gradebook.csv").write_text('Student,ID,Section,hw3 (9)\n"Doe, Jane",1234,A,\n')
    page = (root / "docs/teaching.md").read_text("utf-8")
    (tmp_path / "rubric.toml").write_text(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])
    commands = re.findall(r"^python (hw3\.py .*)", page, re.MULTILINE)
    assert [command.split()[1] for command in commands] == [
        *("starter", "check", "grade", "grade", "autograder")
    ]
    for command in commands:
        if "--roster" in command:  # The teacher types the points of the three empty cells.
            text = (spreadsheet := tmp_path / "grades/grades.csv").read_text("utf-8")
            spreadsheet.write_text(text.replace(",75,60,,15,,,", ",75,60,18,15,9,7,"))
        run_python(*shlex.split(command, comments=True), cwd=tmp_path)
    assert (tmp_path / "grades/import.csv").read_text().endswith('"Doe, Jane",1234,A,109\n')
