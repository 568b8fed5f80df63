"""The files of a starter directory: the starter, and only the modules that it needs."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from experiments.grading.autograders.classroom import WORKFLOW_PATH, format_workflow
from experiments.grading.checks.cases import serialize_public_cases
from experiments.grading.paths import RECORDED_CASES_PATH, STARTER_RUBRIC_PATH
from experiments.grading.rubric import Rubric
from experiments.grading.starter.modules import (
    OPTIONAL_REQUIREMENTS,
    REQUIREMENTS,
    collect_modules,
    get_relative_path,
)
from experiments.grading.starter.template import create_starter_source
from experiments.storage.outputs import FileContents
from experiments.version import VERSION

ANSWER_MODULES = ("experiments.grading.checks.answer_key", "experiments.grading.starter.template")
EXAMPLE_PATH = Path(__file__).with_name("masks_example.py")
README = """\
# Learning to rank: the homework

Write your code in hw3.py, which starts with the instructions. With Python 3.14 or later, run here:

```sh
python -m pip install ".[plot]"
python hw3.py --algo pointwise --fold 1 --epochs 10
python hw3.py check hw3.py
python masks_example.py
```

masks_example.py shows how to vectorize a loop over pairs, and how to mask padding under `jax.jit`.

{rubric}

Run the experiment with `--algo all`. If you skip the extra step, LambdaRank, run it with
`--algo pointwise,ranknet`. Select the course's folds with `--data DIR`; without them, hw3 runs on
a built-in synthetic data set. To see whether an edit helps, save a run before it and one after it:

```sh
python hw3.py --algo ranknet --out runs/before
python hw3.py --algo ranknet --out runs/after
python hw3.py compare runs/before runs/after --out runs/both
```

Each output directory has a report that opens in a browser. Every command has `--help`.
"""
PYPROJECT = """\
# Installing this directory installs only its dependencies.
[project]
name = "hw3-homework"
version = "{version}"
requires-python = ">=3.14"
dependencies = {requirements}

[project.optional-dependencies]
{extras}

[tool.setuptools]
packages = []
"""


def create_starter_files(command_modules: Iterable[str], rubric: Rubric) -> FileContents:
    """Return the content of each file of a starter directory, by its relative path.

    Args:
        command_modules: The names of the modules of the commands that students can run.
        rubric: For the instructions, for `check` and for GitHub Classroom.
    """
    starter = create_starter_source(rubric=rubric)
    modules = collect_modules(starter, command_modules, ANSWER_MODULES)
    extras = [f"{name} = {json.dumps(items)}" for name, items in OPTIONAL_REQUIREMENTS.items()]
    return {
        "hw3.py": starter,
        "README.md": README.format(rubric="\n".join(f"- {line}" for line in rubric.format_items())),
        "pyproject.toml": PYPROJECT.format(
            version=VERSION, requirements=json.dumps(REQUIREMENTS), extras="\n".join(extras)
        ),
        EXAMPLE_PATH.name: EXAMPLE_PATH.read_text("utf-8"),
        WORKFLOW_PATH: format_workflow(rubric),
        get_relative_path(STARTER_RUBRIC_PATH): json.dumps(asdict(rubric), indent=2),
        get_relative_path(RECORDED_CASES_PATH): serialize_public_cases(),
        **{path: _remove_docs_paths(source) for path, source in modules.items()},
    }


def _remove_docs_paths(source: str) -> str:
    """A starter directory does not contain the project's docs."""
    return re.sub(r"docs/[\w/-]+\.md(#[\w-]+)?", "the project documentation", source)
