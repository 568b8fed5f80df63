"""Joins grades to a gradebook that a platform exported, and formats the file that it imports."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from experiments.console.log import log_warning
from experiments.errors import InputError, format_names
from experiments.grading.gradebook.csv_files import parse_points, read_csv_file
from experiments.grading.grades import Grade, Submitter
from experiments.grading.rubric import round_points
from experiments.grading.submissions.selection import HOMEWORK_NAME

NEW_COLUMN = "hw3"
# These match a lowercase heading.
_ID_COLUMN = re.compile(
    r"((sis|student|user|login|integration|github|roster)[ _]?)*"
    r"(id|id number|sid|number|identifier|username|login|e-?mail( address)?)"
)
_NAME_COLUMN = re.compile(r"student|(full |student )?name")
_FIRST_NAME_COLUMN, _LAST_NAME_COLUMN = re.compile("first ?name"), re.compile("(last ?|sur)name")
_OTHER_IDENTITY_COLUMN = re.compile("section|root account")
_SUMMARY_COLUMN = re.compile(
    r"(current|final|override) (score|points|grade)|\((feedback|percentage|letter)\)$|^feedback:"
)


class JoinResult(NamedTuple):
    """The result of `Roster.join`.

    Attributes:
        csv: The content of the file to import.
        missing: The roster's students who have no grade.
        unmatched: The ids of the grades that match no single student.
        withheld: The ids of the grades that are not in the file, because a step needs review.
    """

    csv: str
    missing: list[str]
    unmatched: list[str]
    withheld: list[str]


@dataclass(frozen=True)
class Roster:
    """An exported gradebook, reduced to the columns that its import needs.

    Attributes:
        platform: "canvas", "moodle" for a grading worksheet, or "" for any other table.
        header: The column names.
        rows: Its rows. For Canvas, the first may be "Points Possible".
        grade_index: The index of the column that receives the totals.
        maximum: The assignment's maximum points on the platform, if the file gives them.
    """

    platform: str
    header: list[str]
    rows: list[list[str]]
    grade_index: int
    maximum: float | None

    def join(self, grades: Sequence[Grade]) -> JoinResult:
        """Enter each grade's total in its student's row. The other rows keep their cell."""
        rows = [list(row) for row in self.rows]
        students = [index for index, row in enumerate(rows) if not _is_points_row(row)]
        matches = [self._find_row(grade.submitter, students) for grade in grades]
        match_counts, unmatched, withheld = Counter(matches), [], []
        for grade, index in zip(grades, matches, strict=True):
            if index is None or match_counts[index] > 1:
                unmatched.append(grade.submitter.id)
            elif grade.needs_review:
                withheld.append(grade.submitter.id)
            else:
                rows[index][self.grade_index] = str(self._convert_total(grade))
        if grades:
            self._describe_conversion(grades)
            for row in filter(_is_points_row, rows):
                row[self.grade_index] = row[self.grade_index] or str(
                    grades[0].rubric.required_points
                )
        names = (self._get_label(rows[index]) for index in students if index not in match_counts)
        missing = [name for name in names if not name.startswith("Student, Test")]
        output = io.StringIO()
        csv.writer(output, lineterminator="\n").writerows([self.header, *rows])
        return JoinResult(output.getvalue(), missing, unmatched, withheld)

    def _get_scale(self, grade: Grade) -> float:
        """The platform's maximum may or may not include the extra credit."""
        required, extra = grade.rubric.required_points, grade.rubric.extra_points
        if not self.maximum or not required or required <= self.maximum <= required + extra:
            return 1
        return self.maximum / required

    def _convert_total(self, grade: Grade) -> float:
        total = grade.total * self._get_scale(grade)
        if self.platform == "moodle" and self.maximum:  # It rejects a grade outside this range.
            total = min(max(total, 0), self.maximum)
        return round_points(total)

    def _describe_conversion(self, grades: Sequence[Grade]) -> None:
        if (scale := self._get_scale(grades[0])) != 1:
            log_warning(
                f"the roster's maximum is {self.maximum:g}, so totals are scaled by {scale:g}"
            )
        if capped := [
            g.submitter.id for g in grades if self._convert_total(g) < g.total * scale - 0.01
        ]:
            log_warning(f"Moodle accepts at most {self.maximum:g}; capped: {format_names(capped)}")

    def _get_cells(self, row: list[str], pattern: re.Pattern[str]) -> list[str]:
        pairs = zip(self.header, row, strict=True)
        return [
            cell.strip() for name, cell in pairs if pattern.fullmatch(name.lower()) and cell.strip()
        ]

    def _get_names(self, row: list[str]) -> list[str]:
        parts = [
            *self._get_cells(row, _LAST_NAME_COLUMN),
            *self._get_cells(row, _FIRST_NAME_COLUMN),
        ]
        return self._get_cells(row, _NAME_COLUMN) + ([", ".join(parts)] if parts else [])

    def _get_label(self, row: list[str]) -> str:
        names, ids = self._get_names(row), self._get_cells(row, _ID_COLUMN)
        return f"{names[0]} ({ids[0]})" if names and ids else [*names, *ids, "?"][0]

    def _find_row(self, submitter: Submitter, indices: list[int]) -> int | None:
        """Return the only row that matches by the most reliable rule that matches any."""
        for rule in self._list_rules(submitter):
            if matches := [index for index in indices if rule(self.rows[index])]:
                return matches[0] if len(matches) == 1 else None
        return None

    def _list_rules(self, submitter: Submitter) -> list[Callable[[list[str]], object]]:
        student_id, email = _normalize_id(submitter.id), submitter.email.lower()
        internal_column = re.compile(
            {"canvas": "id", "moodle": "identifier"}.get(self.platform, "")
        )

        def has_internal_id(row: list[str]) -> bool:
            cells = self._get_cells(row, internal_column)
            return any(_normalize_id(re.sub(r"^\D+", "", cell)) == student_id for cell in cells)

        def get_ids(row: list[str]) -> set[str]:
            cells = Counter(self._get_cells(row, _ID_COLUMN))
            cells -= Counter(self._get_cells(row, internal_column))
            return {_normalize_id(id) for cell in cells for id in (cell, cell.partition("@")[0])}

        def has_name(row: list[str]) -> bool:
            keys = _get_name_keys(submitter.name) | _get_name_keys(submitter.id)
            return any(keys & _get_name_keys(name) for name in self._get_names(row))

        def ends_with_id(row: list[str]) -> bool:  # A repository is named ASSIGNMENT-USERNAME.
            return any(not id.isdigit() and student_id.endswith(f"-{id}") for id in get_ids(row))

        if submitter.platform:  # Its internal number could equal another student's id.
            if submitter.platform == self.platform:
                return [has_internal_id]
            return (
                [has_name] if self.platform else [has_name, lambda row: student_id in get_ids(row)]
            )
        return [
            lambda row: student_id in get_ids(row),
            lambda row: email in get_ids(row),
            has_internal_id,
            ends_with_id,
            has_name,
        ]


def read_roster(path: Path, assignment: str | None = None) -> Roster:
    """Read a gradebook of Canvas or Moodle, a Moodle grading worksheet, or any list of students.

    Args:
        path: A CSV file with a column of ids, email addresses or names.
        assignment: The heading of the column for the totals, or a part of it. If none matches,
            a column is added. By default, it is named like "hw3" or "Homework 3".

    Returns:
        The roster.
    """
    patterns = (_ID_COLUMN, _NAME_COLUMN, _FIRST_NAME_COLUMN, _LAST_NAME_COLUMN)
    table = read_csv_file(path, lambda cells: any(p.fullmatch(c) for p in patterns for c in cells))
    if table is None:
        raise InputError(
            f"{path}: expected a header with a column such as ID, Identifier, Email or Name; "
            "export the gradebook as CSV, in English"
        )
    header, rows = table.header, list(table.rows.values())
    names = [name.lower() for name in header]
    if {"identifier", "grade"} <= set(names):
        cells = [row[names.index("maximum grade")] for row in rows if "maximum grade" in names]
        maximum = next(filter(None, map(parse_points, cells)), None)
        return Roster("moodle", header, rows, names.index("grade"), maximum)
    is_identity = [any(p.fullmatch(n) for p in (*patterns, _OTHER_IDENTITY_COLUMN)) for n in names]
    kept = [index for index, is_kept in enumerate(is_identity) if is_kept]
    rows = [row for row in rows if any(row[index].strip() for index in kept)]  # "Manual Posting"
    index = _find_assignment(path, header, is_identity, assignment)
    if index is None:
        log_warning(f"{path} has no column for the assignment, so one is added; see --assignment")
    header = [
        *(header[i] for i in kept),
        header[index] if index is not None else assignment or NEW_COLUMN,
    ]
    rows = [[*(row[i] for i in kept), "" if index is None else row[index]] for row in rows]
    maximum = next((parse_points(row[-1]) for row in rows if _is_points_row(row)), None)
    platform = "canvas" if {"id", "section"} <= set(names) else ""
    return Roster(platform, header, rows, len(kept), maximum)


def _find_assignment(
    path: Path, header: list[str], is_identity: list[bool], assignment: str | None
) -> int | None:
    pattern = re.escape(assignment) if assignment else HOMEWORK_NAME
    matches = [
        index
        for index, name in enumerate(header)
        if re.search(rf"{pattern}(?!\d)", name, re.IGNORECASE)
        and not (is_identity[index] or _SUMMARY_COLUMN.search(name.lower()))
    ]
    exact = [i for i in matches if assignment in (header[i], re.sub(r" \(\d+\)$", "", header[i]))]
    if len(matches := exact or matches) > 1:
        columns = format_names([header[index] for index in matches])
        raise InputError(f"{path}: the assignment could be {columns}; select one with --assignment")
    return matches[0] if matches else None


def _is_points_row(row: list[str]) -> bool:
    return any(cell.lower().split() == ["points", "possible"] for cell in row)


def _normalize_id(text: str) -> str:
    """A spreadsheet program removes leading zeros, and a data frame appends ".0"."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", text.lower())


def _get_name_keys(name: str) -> set[str]:
    """Return the letters of each rotation of a name's words: "Doe, Jane" equals "Jane Doe"."""
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    words = re.findall(r"[^\W_]+", "".join(c for c in decomposed if not unicodedata.combining(c)))
    return {"".join(words[index:] + words[:index]) for index in range(len(words))}
