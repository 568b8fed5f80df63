"""`grade`: grades for a directory or a zip file of submissions."""

import json
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from experiments.console.log import log_info, log_warning
from experiments.console.options import OptionValues, integer, option, pop_settings
from experiments.console.parser import Parser
from experiments.console.progress import show_progress
from experiments.console.tables import format_plain_text
from experiments.errors import InputError, format_names
from experiments.grading.execution.runner import Grader, Limits
from experiments.grading.flags import compute_flags
from experiments.grading.gradebook.class_page import create_summary_table, list_roster_problems
from experiments.grading.gradebook.directory import (
    IMPORT_FILE,
    PAGE_FILE,
    SPREADSHEET_FILE,
    GradebookDirectory,
    GradingState,
)
from experiments.grading.gradebook.roster import JoinResult, read_roster
from experiments.grading.gradebook.spreadsheet import STALE_POINTS_FLAG
from experiments.grading.grades import Grade
from experiments.grading.rubric import RUBRIC_HELP, Rubric, read_rubric
from experiments.grading.submissions.layouts import read_class
from experiments.grading.submissions.selection import OTHER_FILES_NOTE, Submission


@dataclass(frozen=True, kw_only=True)
class GradingSettings(Limits):
    """The limits for each submission, the number of concurrent ones, and the seed."""

    jobs: int = option(
        min(os.process_cpu_count() or 1, 4), integer(1, 256), "run N submissions at a time"
    )
    seed: int | None = option(
        None, integer(0), "draw the cases from it (default: the one in --out, or random)", "N"
    )


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "directory", metavar="DIR|ZIP", help="the submissions, which are run: this is not a sandbox"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="write grades.csv, class.html and feedback/ here, or update them",
    )
    parser.add_argument("--rubric", metavar="FILE", help=RUBRIC_HELP)
    parser.add_argument(
        "--roster", metavar="FILE", help=f"an exported gradebook, as CSV; --out gets {IMPORT_FILE}"
    )
    parser.add_argument("--assignment", metavar="NAME", help="the roster's column for the totals")
    parser.add_settings(GradingSettings)
    parser.add_common_flags("json", "force")


def run(values: OptionValues) -> None:
    path, settings = Path(values["directory"]), pop_settings(GradingSettings, values)
    if values["assignment"] and not values["roster"]:
        raise InputError("--assignment names a column of the roster, so it needs --roster")
    roster = read_roster(Path(values["roster"]), values["assignment"]) if values["roster"] else None
    output, previous = None, GradingState()
    if values["out"] is not None:
        inputs = [path, values["rubric"], values["roster"]]
        output = GradebookDirectory(Path(values["out"]), inputs, values["force"])
        previous = output.previous
    rubric = read_rubric(values["rubric"]) if values["rubric"] else previous.rubric
    seed = next(s for s in (settings.seed, previous.seed, secrets.randbits(32)) if s is not None)
    submissions = read_class(
        path, ignored_paths=[values["out"], values["rubric"], values["roster"]]
    )
    if output:  # Fail before the long work. The teacher may edit the spreadsheet in the meantime.
        output.merge([Grade.create_ungraded(s.submitter, s.file) for s in submissions], rubric)
    grades = _grade_submissions(submissions, Grader(settings, rubric, seed), settings.jobs)
    if output:
        grades = output.merge(grades, rubric)
    join_result = roster.join(grades) if roster else None
    if output:
        output.write(GradingState(seed, rubric, grades), join_result)
        names = [SPREADSHEET_FILE, PAGE_FILE, *([IMPORT_FILE] if roster else [])]
        log_info(f"wrote {', '.join(str(output.path / name) for name in names)}; seed {seed}")
    else:
        log_info(f"--seed {seed} repeats these cases; --out DIR writes the gradebook")
    _log_open_items(grades, submissions, rubric, join_result)
    if values["json"]:
        result = {"hand_ins": [grade.to_dict() for grade in grades], "seed": seed}
        if join_result:
            result |= {k: v for k, v in join_result._asdict().items() if k != "csv"}
        print(json.dumps(result))
        return
    print(create_summary_table(grades).to_text())
    failures = [
        f"{grade.submitter.id}: {grade.first_failure}" for grade in grades if grade.failures
    ]
    if failures:
        print("", *map(format_plain_text, failures), sep="\n")


def _grade_submissions(
    submissions: Sequence[Submission], grader: Grader, job_count: int
) -> list[Grade]:
    grades = []
    with show_progress(len(submissions), "submission") as advance:
        results = grader.grade(submissions, job_count)
        for grade, flags in zip(results, compute_flags(submissions), strict=True):
            grades.append(replace(grade, flags=flags))
            advance(1, format_plain_text(grade.submitter.id))
    return grades


def _log_open_items(
    grades: Sequence[Grade],
    submissions: Sequence[Submission],
    rubric: Rubric,
    join_result: JoinResult | None,
) -> None:
    """Name the students whom the teacher should look at before importing the grades."""
    submitted_ids = {submission.submitter.id for submission in submissions}
    maxima = {name: step.points for name, step in rubric.steps.items()} | dict(rubric.manual)
    groups = {
        "kept from the spreadsheet, without a submission in this run": [
            grade for grade in grades if grade.submitter.id not in submitted_ids
        ],
        "several files contain the homework, and only the latest is graded": [
            grade for grade in grades if any(n.startswith(OTHER_FILES_NOTE) for n in grade.notes)
        ],
        STALE_POINTS_FLAG: [grade for grade in grades if STALE_POINTS_FLAG in grade.flags],
        "typed points exceed the rubric's maximum": [
            grade for grade in grades if any(v > maxima[k] for k, v in grade.typed_points.items())
        ],
        "imported with an empty manual column, which counts as 0": [
            grade
            for grade in grades
            if join_result and not grade.needs_review and None in grade.final_points.values()
        ],
    }
    students = {
        reason: [g.submitter.id for g in group] for reason, group in groups.items() if group
    }
    for reason, names in (
        students | (list_roster_problems(join_result) if join_result else {})
    ).items():
        log_warning(f"{reason}: {format_names(names)}")
