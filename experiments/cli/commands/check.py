"""`check`: feedback on one submission."""

import json
import sys
from pathlib import Path

from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.grading.execution.runner import Grader, Limits
from experiments.grading.paths import STARTER_RUBRIC_PATH, is_starter_directory
from experiments.grading.rubric import RUBRIC_HELP, STEPS, read_rubric
from experiments.grading.submissions.selection import read_submission

EXIT_STATUSES = {False: 1, None: 3}  # By `StepResult.passed`.


def add_arguments(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="your hw3.py or notebook, under any name")
    parser.add_argument(
        "--step",
        choices=STEPS,
        help="check only this step; the exit status is 1 if it fails, 3 for manual review",
    )
    parser.add_argument("--rubric", metavar="FILE", help=RUBRIC_HELP)
    parser.add_settings(Limits)
    parser.add_common_flags("json")


def run(values: OptionValues) -> None:
    path, step, limits = Path(values["file"]), values["step"], pop_settings(Limits, values)
    if not path.is_file():
        raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
    rubric = read_rubric(
        values["rubric"] or (STARTER_RUBRIC_PATH if is_starter_directory() else None)
    )
    grader = Grader(limits, rubric, step_names=[step] if step else list(STEPS))
    [grade] = grader.grade([read_submission(path)])
    if values["json"]:
        print(json.dumps(grade.to_dict()))
    else:
        print(grade.format_step(step) if step else grade.format_feedback().rstrip())
    if step and not grade.steps[step].passed:
        sys.exit(EXIT_STATUSES[grade.steps[step].passed])
