"""Grades one submission inside Gradescope: python -m MODULE /autograder"""

import json
import secrets
import sys
from pathlib import Path
from typing import Any

from experiments.grading.execution.runner import Grader, Limits
from experiments.grading.flags import find_answer_references
from experiments.grading.grades import Grade
from experiments.grading.rubric import STEPS, parse_rubric
from experiments.grading.submissions.layouts import read_submitter_directory
from experiments.storage.atomic import write_atomic

SETTINGS_FILE = "settings.json"


def write_results(root: Path) -> None:
    """Grade `root`/submission with the settings in `root`/source, to results/results.json."""
    settings = json.loads((root / "source" / SETTINGS_FILE).read_bytes())
    # Feedback shows expected values, so by default no two attempts have the same cases.
    seed = secrets.randbits(32) if settings["seed"] is None else settings["seed"]
    grader = Grader(Limits(**settings["limits"]), parse_rubric(settings["rubric"]), seed)
    submission = read_submitter_directory(root / "submission")
    [grade] = grader.grade([submission])
    grade.flags = find_answer_references(submission)
    write_atomic(root / "results/results.json", json.dumps(format_results(grade, seed), indent=1))


def format_results(grade: Grade, seed: int) -> dict[str, Any]:
    """Return the content of results.json. A step that needs manual review scores 0 in it."""
    tests: list[dict[str, object]] = [
        {
            "name": STEPS[name].title,
            "score": points or 0,
            "max_score": grade.rubric.steps[name].points,
            "status": "passed" if grade.steps[name].passed else "failed",
            "output": grade.format_step(name),
            "visibility": "visible",
        }
        for name, points in grade.step_points.items()
    ]
    if grade.flags:
        flags = {"name": "Flags", "output": "\n".join(grade.flags), "visibility": "hidden"}
        tests.append(flags | {"score": 0, "max_score": 0, "status": "failed"})
    return {
        "score": grade.points,
        "output": "\n".join([f"Graded file: {grade.file or 'none'}", *grade.notes]),
        "extra_data": {"seed": seed},
        "tests": tests,
    }


if __name__ == "__main__":
    write_results(Path(sys.argv[1]))
