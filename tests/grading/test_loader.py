"""Notebooks, exported scripts, helper modules and top-level code, checked in this process."""

# ruff: noqa: E501

import pytest

from experiments.grading.submissions.sources import validate_source

SIGMOID = "1 / (1 + np.exp(scores[i] - scores[j]))"
EXPERIMENT = """
import seaborn_is_missing as sns
from query import load_queries
queries = load_queries("HP2003/Fold1/train.txt", 64)
for algorithm in ("pairwise", "listwise"):
    model = LambdaRankHW(64, algorithm)
    history = np.append([], model.score(queries[0]))
print("The experiment ran.", LambdaRankHW(64))
sns.lineplot(model.w)
"""
UTILS = """
import numpy as np, seaborn_is_missing
def expit(x):
    return 1 / (1 + np.exp(-x))
def plot(x):
    seaborn_is_missing.lineplot(x)
print("The experiment ran.", expit(0))
"""


def test_notebook_is_graded_like_its_code(fill_starter, create_notebook, grade_in_process):
    header, *sections = fill_starter().split("\n# ---- ")
    cells = [section.partition("\n")[2] for section in sections]
    notebook = create_notebook(
        "!pip install jax \\\n  optax\n%matplotlib inline\nfiles = !ls\nlen?\npip install numpy",
        "%%bash\nrm -r 'data",
        "This cell isn't Python.",
        header,
        f"%%time\n{cells[0]}",
        *cells[1:],
        "result = cross_validate(algorithm='all')\ndisplay(result)\nmain()",
        "## Conclusions",
        "## Pairs beat points.",
    )
    grade = grade_in_process(notebook)
    assert (grade.points, grade.notes) == (105, [])
    assert "Pairs beat points." in grade.conclusions


@pytest.mark.parametrize(
    "template",
    [
        "get_ipython().run_line_magic('matplotlib', 'inline')\nget_ipython().system('ls')\n{code}",
        "get_ipython().run_cell_magic('time', '', {code!r})",
        "get_ipython().run_cell_magic('writefile', 'ltr.py', {code!r})\nfrom ltr import LambdaRankHW",
        "!pip install jax\nfrom google.colab import drive\ndrive.mount('/content')\n{code}",
        "{code}" + EXPERIMENT,
        "import os, sys\nif not os.path.exists('HP2003'):\n    sys.exit('no data')\n{code}",
        "{code}\nraise SystemExit\nLambdaRankHW.lambda_function = None",
    ],
)
def test_top_level_code_costs_no_points(template, edit_course_class, grade_in_process, capsys):
    assert grade_in_process(template.format(code=edit_course_class())).points == 85
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "definition",
    [
        "def get_sign(): return -1\nSIGN = [get_sign()]",
        "SIGN = []\ndef get_sign(): return -1\nfor _ in range(1):\n    SIGN.append(get_sign())",
        "SIGN = [1]\ndef initialize():\n    SIGN[0] = -1\ninitialize()",
        "def initialize():\n    global SIGN\n    SIGN = [-1]\ninitialize()",
        "try:\n    from missing_library import SIGN\nexcept ImportError:\n    SIGN = [-1]",
    ],
)
def test_statements_that_a_step_needs_are_run(definition, edit_course_class, grade_in_process):
    source = edit_course_class(("term = -1", "term = SIGN[0]")) + definition
    assert grade_in_process(source, step_names=["ranknet"]).points == 70


def test_class_may_be_in_a_helper_module(edit_course_class, grade_in_process):
    helpers = {"ranker.py": edit_course_class(("pairwise", "PAIR"))}
    assert grade_in_process("from ranker import LambdaRankHW", helpers).points == 85


def test_method_that_a_later_cell_assigns_is_graded(edit_course_class, grade_in_process):
    source = (
        edit_course_class()
        + "def zeros(self, y, s): return 0 * s\nLambdaRankHW.lambda_function = zeros"
    )
    assert "all 0" in grade_in_process(source, step_names=["ranknet"]).first_failure


@pytest.mark.parametrize(
    ("statement", "helpers"),
    [
        ("from utils import expit", {"utils.py": UTILS}),
        ("from utils import *", {"utils.py": UTILS}),
        ("from lib import expit", {"lib/__init__.py": "from .maths import expit", "lib/maths.py": UTILS}),
    ],
)  # fmt: skip
def test_helper_modules_are_imported(
    statement, helpers, edit_course_class, grade_in_process, capsys
):
    source = edit_course_class((SIGMOID, "expit(scores[j] - scores[i])")) + statement
    assert grade_in_process(source, helpers).points == 85
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("edit", "statement", "passed", "message"),
    [
        ((SIGMOID, "expit(0)"), "from missing_library import expit", None, "imports missing_library"),
        ((SIGMOID, "expit(0)"), "from missing_library import *", None, "imports missing_library"),
        ((SIGMOID, "__import__('missing_library').expit(0)"), "", None, "imports missing_library"),
        ((SIGMOID, "utils.plot(0)"), "import utils", None, "imports seaborn_is_missing"),
        (("    def score", "    @fast.jit\n    def score"), "import missing_library as fast", None, "imports missing_library"),
        ((SIGMOID, "TABLE[0]"), "TABLE = open('table.txt').read()", None, "the file table.txt"),
        ((SIGMOID, "T.sigmoid(0)"), "import theano.tensor as T", False, "not Theano"),
        ((SIGMOID, "SIGMA"), "SIGMA = 1 / 0", False, "ZeroDivisionError"),
        (("[j] -= term", "[j] += term"), "import missing_library", False, "worse document's sign"),
    ],
)  # fmt: skip
def test_only_what_the_grader_lacks_needs_manual_review(
    edit, statement, passed, message, edit_course_class, grade_in_process
):
    source = f"{statement}\n{edit_course_class(edit)}"
    result = grade_in_process(source, {"utils.py": UTILS}, ["ranknet"]).steps["ranknet"]
    assert result.passed is passed and message in result.reason


@pytest.mark.parametrize(
    ("clause", "is_python_2"),
    [
        ("ValueError, e", True),
        ("(KeyError, np.linalg.LinAlgError), error", True),
        ("ValueError, KeyError", False),
        ("(ValueError, errors)", False),
        ("ValueError as e", False),
    ],
)
def test_python_2_except_clause_is_reported(clause, is_python_2):
    message = validate_source(f"try:\n    pass\nexcept {clause}:\n    pass\n").error_message
    assert ("Python 2" in message and "(line 3)" in message) if is_python_2 else not message


def test_python_that_resembles_a_magic_is_unchanged():
    code = 'x = (7\n% 2)\ntext = """\n!ls\n"""\n'
    assert validate_source(f"{code}!ls\n") == (f"{code}pass  # !ls\n", "")
