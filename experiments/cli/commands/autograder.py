"""`autograder`: writes a bundle for Gradescope."""

import json
from dataclasses import dataclass
from pathlib import Path

from experiments.console.log import log_info
from experiments.console.options import OptionValues, integer, option, pop_settings
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.grading.autograders.gradescope_bundle import create_bundle
from experiments.grading.execution.runner import Grader, Limits
from experiments.grading.rubric import RUBRIC_HELP, read_rubric, round_points
from experiments.storage.outputs import validate_output_path, write_output

OUTPUT_KIND = "autograder"


@dataclass(frozen=True, kw_only=True)
class AutograderSettings(Limits):
    """The limits for each submission, and the seed of its cases."""

    seed: int | None = option(
        None, integer(0), "draw all cases from this seed (default: a new one for each attempt)", "N"
    )


def add_arguments(parser: Parser) -> None:
    parser.add_argument("output", metavar="OUTPUT.zip", help="upload it to Gradescope")
    parser.add_argument("--rubric", metavar="FILE", help=RUBRIC_HELP)
    parser.add_settings(AutograderSettings)
    parser.add_common_flags("json", "force")


def run(values: OptionValues) -> None:
    path, rubric = Path(values["output"]), read_rubric(values["rubric"])
    settings = pop_settings(AutograderSettings, values)
    if path.suffix.lower() != ".zip":
        raise InputError(f"{path}: expected a name that ends in .zip, which Gradescope requires")
    validate_output_path(path, OUTPUT_KIND, inputs=[values["rubric"]], force=values["force"])
    limits = Limits(time_limit=settings.time_limit, memory_limit=settings.memory_limit)
    write_output(path, OUTPUT_KIND, create_bundle(Grader(limits, rubric, settings.seed)))
    points = round_points(sum(step.points for step in rubric.steps.values()))
    log_info(f"wrote {path}; in Gradescope, set the autograder's points to {points}")
    if values["json"]:
        print(json.dumps({"file": str(path), "points": points}))
