"""The output directory of `grade`, which each run merges its grades into."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from experiments.errors import InputError
from experiments.grading.gradebook.class_page import render_class_page
from experiments.grading.gradebook.roster import JoinResult
from experiments.grading.gradebook.spreadsheet import (
    format_spreadsheet,
    merge_rows,
    read_spreadsheet,
    validate_computed_columns,
)
from experiments.grading.grades import Grade, StepResult, Submitter
from experiments.grading.rubric import Rubric, parse_rubric
from experiments.storage.outputs import OutputDirectory

SPREADSHEET_FILE, PAGE_FILE, IMPORT_FILE = "grades.csv", "class.html", "import.csv"
STATE_FILE, STATE_FORMAT = "grading.json", 1
MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class GradingState:
    """What a run stores, so that the next one repeats its cases and recognizes typed cells."""

    seed: int | None = None
    rubric: Rubric = field(default_factory=Rubric)
    grades: list[Grade] = field(default_factory=list)


class GradebookDirectory:
    """The files in `--out`.

    Args:
        path: The directory. It need not exist.
        inputs: The command's input files, which are never replaced.
        force: Whether to replace files that were edited. Typed points are merged in any case.

    Attributes:
        previous: The state of the last run.
    """

    def __init__(self, path: Path, inputs: Sequence[object], force: bool) -> None:
        self._output = OutputDirectory(path, "gradebook file")
        self._inputs, self._force = inputs, force
        self.path, self.previous = path, _read_state(path / STATE_FILE)

    def merge(self, grades: Sequence[Grade], rubric: Rubric) -> list[Grade]:
        """Return `grades` merged with the spreadsheet. Raise if the files cannot be replaced."""
        rows = read_spreadsheet(self.path / SPREADSHEET_FILE, rubric)
        if not self._force:
            validate_computed_columns(rows or [], self.previous.grades)
        merged = merge_rows(grades, rows or [], self.previous.grades, rubric)
        names = {PAGE_FILE, STATE_FILE, IMPORT_FILE, *_get_feedback_paths(merged)}
        names = names.union(self._output.list_files()) - {SPREADSHEET_FILE}
        self._output.validate(sorted(names), inputs=self._inputs, force=self._force)
        can_replace = self._force or rows is not None
        self._output.validate([SPREADSHEET_FILE], inputs=self._inputs, force=can_replace)
        return merged

    def write(self, state: GradingState, join_result: JoinResult | None) -> None:
        """Write all files for the merged grades in `state`, and remove those that are obsolete."""
        grades = state.grades
        files = {
            # It is first, because a spreadsheet program may have locked it.
            SPREADSHEET_FILE: format_spreadsheet(grades, state.rubric),
            STATE_FILE: _format_state(state),
            PAGE_FILE: render_class_page(grades, state.rubric, state.seed, join_result),
        }
        files |= zip(_get_feedback_paths(grades), map(Grade.format_feedback, grades), strict=True)
        self._output.replace_all(files | ({IMPORT_FILE: join_result.csv} if join_result else {}))


def _get_feedback_paths(grades: Sequence[Grade]) -> list[str]:
    """The paths are distinct on a case-insensitive file system too."""
    paths_by_key: dict[str, str] = {}
    for grade in grades:
        name = re.sub(r"[^\w@.+-]+", "-", grade.submitter.id)[:MAX_NAME_LENGTH]
        while name.lower() in paths_by_key:
            name += "+"
        paths_by_key[name.lower()] = f"feedback/{name}.txt"
    return list(paths_by_key.values())


def _format_state(state: GradingState) -> str:
    content = asdict(state)
    for grade in content["grades"]:
        del grade["rubric"]
    return json.dumps({"format": STATE_FORMAT} | content, indent=1)


def _read_state(path: Path) -> GradingState:
    if not path.is_file():
        return GradingState()
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != STATE_FORMAT:
            raise ValueError(f"expected format {STATE_FORMAT}, got {content['format']}")
        rubric = parse_rubric(content["rubric"])
        grades = [_parse_grade(fields, rubric) for fields in content["grades"]]
        return GradingState(int(content["seed"]), rubric, grades)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: is corrupt ({error!r:.200}); delete it, and pass --seed and --rubric again"
        ) from None


def _parse_grade(fields: dict[str, Any], rubric: Rubric) -> Grade:
    steps = {name: StepResult(**result) for name, result in fields["steps"].items()}
    submitter = Submitter(*fields["submitter"])
    return Grade(**{**fields, "steps": steps, "rubric": rubric, "submitter": submitter})
