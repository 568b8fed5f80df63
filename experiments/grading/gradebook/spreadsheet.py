"""grades.csv: writes it, and merges what the teacher typed into it with new grades."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from experiments.console.tables import Cell, Table, format_plain_text
from experiments.errors import InputError
from experiments.grading.gradebook.csv_files import parse_points, read_csv_file
from experiments.grading.grades import Grade, Submitter
from experiments.grading.rubric import COMPUTED_COLUMNS, STEPS, Rubric, round_points
from experiments.grading.submissions.layouts import get_sort_key

STALE_POINTS_FLAG = "points were typed for an earlier file"


class Row(NamedTuple):
    """One row of an existing spreadsheet.

    Attributes:
        location: The file and the line, for messages.
        student: The id, which a spreadsheet program may have stripped of leading zeros.
        file: The graded file.
        points: The nonempty cells of the steps, the manual columns, "points" and "total".
        text: The cells of the columns that the teacher added.
    """

    location: str
    student: str
    file: str
    points: dict[str, float]
    text: dict[str, str]


def format_spreadsheet(grades: Sequence[Grade], rubric: Rubric) -> str:
    """Return the CSV. A cell is empty if the teacher must enter its points."""
    added_columns = list(dict.fromkeys(name for grade in grades for name in grade.typed_text))
    rows: list[list[Cell]] = [
        [
            *(grade.submitter.id, grade.file, grade.points, *grade.final_points.values()),
            *(grade.first_failure, "; ".join(grade.flags), grade.total, grade.submitter.name),
            *(_restore_number(grade.typed_text.get(name, "")) for name in added_columns),
        ]
        for grade in grades
    ]
    header = [*COMPUTED_COLUMNS[:3], *STEPS, *rubric.manual, *COMPUTED_COLUMNS[3:], *added_columns]
    return Table(header, rows).to_csv()


def read_spreadsheet(path: Path, rubric: Rubric) -> list[Row] | None:
    """Return the rows of `path`, or None if it does not exist or has no column `student`."""
    table = read_csv_file(path, lambda cells: "student" in cells) if path.is_file() else None
    if table is None:
        return None
    point_columns = ("points", *STEPS, *rubric.manual, "total")
    known_names = {name.lower(): name for name in (*COMPUTED_COLUMNS, *point_columns)}
    names = [known_names.get(name.lower(), name) for name in table.header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}: has two columns named {repeated[0]!r}; rename one")
    rows = []
    for number, values in table.rows.items():
        location, points, text = f"{path}, line {number}", {}, {}
        cells = {name or f"column {i + 1}": values[i].strip() for i, name in enumerate(names)}
        for name, cell in cells.items():
            if name in point_columns and cell:
                if (value := parse_points(cell)) is None:
                    raise InputError(f"{location}: expected a number in {name}, got {cell!r}")
                points[name] = round_points(value)
            elif name not in known_names.values() and (cell or name in names):
                text[name] = cell
        student, file = (cells.get(name, "").removeprefix("'") for name in ("student", "file"))
        if not student and not file:
            raise InputError(f"{location}: expected an id in the column student, got none")
        rows.append(Row(location, student, file, points, text))
    return rows


def merge_rows(
    grades: Sequence[Grade], rows: Sequence[Row], previous: Sequence[Grade], rubric: Rubric
) -> list[Grade]:
    """Return `grades` with the typed cells of `rows`, and the grades of the other rows' students.

    Args:
        grades: The new grades.
        rows: The spreadsheet as the teacher left it.
        previous: The grades that the spreadsheet was written from. Release 0.2.0 stored none.
        rubric: The current rubric.

    Returns:
        One grade for each student, in natural order.
    """
    previous_by_id = {grade.submitter.id: grade for grade in previous}
    merged = {grade.submitter.id: grade for grade in grades}
    locations: dict[str, str] = {}
    for row in rows:
        student_id = _find_id(row, previous) or _find_id(row, grades) or row.student or row.file
        if (first_location := locations.setdefault(student_id, row.location)) != row.location:
            raise InputError(f"{row.location}: repeats the student of {first_location}")
        old = previous_by_id.get(student_id)
        grade = (
            merged.get(student_id) or old or Grade.create_ungraded(Submitter(student_id), row.file)
        )
        typed_points = _find_typed_points(row, old, grade, rubric)
        flags = [flag for flag in grade.flags if flag != STALE_POINTS_FLAG]
        if old and typed_points:
            was_stale = STALE_POINTS_FLAG in old.flags and typed_points == old.typed_points
            if was_stale or (old.file and old.sources != grade.sources):
                flags.append(STALE_POINTS_FLAG)
        merged[student_id] = replace(
            grade, rubric=rubric, flags=flags, typed_points=typed_points, typed_text=row.text
        )
    return sorted(merged.values(), key=lambda grade: get_sort_key(grade.submitter))


def validate_computed_columns(rows: Sequence[Row], previous: Sequence[Grade]) -> None:
    """Raise `InputError` if a value was typed into `points` or `total`, where it would be lost."""
    previous_by_id = {grade.submitter.id: grade for grade in previous}
    for row in rows:
        if old := previous_by_id.get(_find_id(row, previous)):
            totals = {"points": (old.points, [*STEPS]), "total": (old.total, [*old.final_points])}
            for column, (written, names) in totals.items():
                recomputed = _sum_points(row.points, names)  # The cell may hold a formula.
                if row.points.get(column, written) not in (written, recomputed):
                    raise InputError(
                        f"{row.location}: {column} is computed, so {row.points[column]} would be "
                        "lost; type into a step or a manual column, or pass --force"
                    )


def _find_id(row: Row, grades: Sequence[Grade]) -> str:
    """Return the id of the one grade that `row` belongs to, or ""."""
    ids = {grade.submitter.id: grade for grade in grades}
    if row.student in ids:
        return row.student
    same_id = [id for id in ids if format_plain_text(id).lstrip("0") == row.student.lstrip("0")]
    same_file = [id for id, grade in ids.items() if row.file and grade.file == row.file]
    return next((matches[0] for matches in (same_file, same_id) if len(matches) == 1), "")


def _find_typed_points(
    row: Row, old: Grade | None, grade: Grade, rubric: Rubric
) -> dict[str, float]:
    """A step's cell is typed if it has neither the points that were written, nor the new ones."""
    if old:
        written = old.step_points
    else:  # The sum shows whether a step was edited, but not which.
        is_unedited = grade.sources and _sum_points(row.points, STEPS) == row.points.get("points")
        written = dict(row.points) if is_unedited else {}
    computed = replace(grade, rubric=rubric).step_points
    return {
        name: row.points[name]
        for name in (*STEPS, *rubric.manual)
        if name in row.points
        and (name not in STEPS or row.points[name] not in (written.get(name), computed[name]))
    }


def _sum_points(points: Mapping[str, float], names: Iterable[str]) -> float:
    return round_points(sum(points.get(name, 0) for name in names))


def _restore_number(cell: str) -> Cell:
    """A negative number would otherwise be escaped as a formula."""
    value = parse_points(cell) if cell.startswith("-") else None
    return cell if value is None else round_points(value)
