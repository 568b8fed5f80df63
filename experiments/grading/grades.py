"""A submission's grade: the result of each step, the points, and the feedback."""

import textwrap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from experiments.console.tables import format_plain_text
from experiments.grading.rubric import STEPS, Rubric, get_column_title, round_points

SKIPPED_LAMBDARANK_HINT = (
    "without the extra credit, run the experiment with --algo pointwise,ranknet"
)
_STATUS_NAMES = {True: "passed", False: "failed", None: "manual review"}


class Submitter(NamedTuple):
    """A student, as the platform's download identifies them.

    Attributes:
        id: Unique within a class.
        name: Their name, or the name of their directory.
        email: Only Gradescope provides it.
        platform: "canvas" or "moodle" if `id` is that platform's internal number, and otherwise "".
    """

    id: str = ""
    name: str = ""
    email: str = ""
    platform: str = ""


@dataclass
class StepResult:
    """The result of checking one step.

    Attributes:
        passed: None if the step needs manual review.
        reason: Why it did not pass, as a sentence without a capital and a period.
        failing_case: The smallest input that fails, as the lines of a table.
        remarks: Differences from the answer key that cost no points.
        attempted: False if the student has not written the step.
        error_name: The error's name in a rubric, or "" unless it is exactly one known error.
        parts: The names of the parts that are correct, if the step failed.
    """

    passed: bool | None
    reason: str = ""
    failing_case: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    attempted: bool = True
    error_name: str = ""
    parts: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        """The result in words, for tables and feedback."""
        return _STATUS_NAMES[self.passed] if self.attempted else "not done"


@dataclass
class Grade:
    """The results of one submitter.

    Attributes:
        file: The graded file's path within the class's directory or archive.
        steps: By the names in `rubric.STEPS`.
        rubric: It converts the results to points.
        submitter: The student.
        conclusions: The student's text for the analysis.
        notes: What the student should know about how their file was selected and imported.
        flags: What the teacher should review. Flags cost no points.
        sources: The code of the graded file and of its helper modules, by name.
        typed_points: What the teacher entered, by the name of a step or of a manual column.
        typed_text: The cells of the columns that the teacher added to the spreadsheet.
    """

    file: str
    steps: dict[str, StepResult]
    rubric: Rubric = field(default_factory=Rubric)
    submitter: Submitter = field(default_factory=Submitter)
    conclusions: str = ""
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    typed_points: dict[str, float] = field(default_factory=dict)
    typed_text: dict[str, str] = field(default_factory=dict)

    @classmethod
    def create_ungraded(cls, submitter: Submitter, file: str) -> Grade:
        """Return a grade in which every step needs manual review."""
        result = StepResult(None, "no submission was graded")
        return cls(file, dict.fromkeys(STEPS, result), submitter=submitter)

    @property
    def step_points(self) -> dict[str, float | None]:
        """The points that the checks give each step, or None if it needs manual review."""
        return {name: self._compute_step_points(name) for name in self.steps}

    @property
    def points(self) -> float:
        """The sum of `step_points`."""
        return round_points(sum(points or 0 for points in self.step_points.values()))

    @property
    def final_points(self) -> dict[str, float | None]:
        """The points of each step and manual column. Typed points take precedence."""
        return self.step_points | dict.fromkeys(self.rubric.manual) | self.typed_points

    @property
    def total(self) -> float:
        """The sum of `final_points`."""
        return round_points(sum(points or 0 for points in self.final_points.values()))

    @property
    def needs_review(self) -> bool:
        """Whether a step has no points yet."""
        return any(self.final_points[name] is None for name in self.steps)

    @property
    def failures(self) -> list[tuple[str, StepResult]]:
        """The title and result of each failed step, except extra credit that was not attempted."""
        return [
            (STEPS[name].title, result)
            for name, result in self.steps.items()
            if result.passed is False and (result.attempted or not self.rubric.steps[name].extra)
        ]

    @property
    def first_failure(self) -> str | None:
        """The title and the reason of the first step that failed."""
        messages = (f"{title}: {_add_period(result.reason)}" for title, result in self.failures)
        return next(messages, None)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {
            "student": self.submitter.id,
            "name": self.submitter.name,
            "file": self.file,
            "points": self.points,
            "total": self.total,
            "cause": self.first_failure,
            "steps": {name: result.passed for name, result in self.steps.items()},
            "step_points": {name: self.final_points[name] for name in self.steps},
            "errors": {
                name: item.error_name for name, item in self.steps.items() if item.error_name
            },
            "feedback": {
                name: [*filter(None, [result.reason]), *result.failing_case, *result.remarks]
                for name, result in self.steps.items()
            },
            "conclusions": self.conclusions,
            "notes": self.notes,
            "flags": self.flags,
        }

    def format_feedback(self) -> str:
        """Return the text for the student. It omits the flags, which name other students."""
        heading = f"{format_plain_text(self.file or self.submitter.id)}: {self.total} points"
        notes = [_format_paragraph(f"note: {note}") for note in self.notes]
        sections = [
            *map(self.format_step, self.steps),
            *map(self._format_manual, self.rubric.manual),
        ]
        return "\n\n".join(["\n".join([heading, *notes]), *sections]) + "\n"

    def format_step(self, name: str) -> str:
        """Return the feedback on one step."""
        item, result, points = self.rubric.steps[name], self.steps[name], self.final_points[name]
        earned = "up to" if points is None else f"{points} of"
        maximum = f"{item.points} extra" if item.extra else item.points
        lines = [f"{STEPS[name].title}: {result.status}, {earned} {maximum}"]
        if result.reason:
            lines.append(_format_paragraph(result.reason))
        if result.failing_case:
            lines.append("  The smallest input that fails:")
            lines += [f"    {format_plain_text(line)}" for line in result.failing_case]
        if name in self.typed_points:
            lines.append("  The teacher entered these points.")
        elif result.passed is False and points:
            is_for_error = points == item.errors.get(result.error_name)
            source = "this error" if is_for_error else f"the correct {' and '.join(result.parts)}"
            lines.append(f"  The rubric gives partial credit for {source}.")
        lines += [_format_paragraph(f"remark: {remark}") for remark in result.remarks]
        return "\n".join(lines)

    def _format_manual(self, name: str) -> str:
        points, maximum = self.typed_points.get(name), self.rubric.manual[name]
        if points is not None:
            return f"{get_column_title(name)}: {points} of {maximum}"
        text = f"{get_column_title(name)}: {_STATUS_NAMES[None]}, up to {maximum}"
        if name == "analysis" and not self.conclusions:
            text += "\n  No conclusions were found in the file's docstring."
        return text

    def _compute_step_points(self, name: str) -> float | None:
        item, result = self.rubric.steps[name], self.steps[name]
        if result.passed is not False:
            return item.points if result.passed else None
        part_points = sum(item.parts.get(part, 0) for part in result.parts)
        return round_points(max(part_points, item.errors.get(result.error_name, 0)))


def _add_period(text: str) -> str:
    return text if text.endswith(("?", ".")) else f"{text}."


def _format_paragraph(text: str) -> str:
    sentence = format_plain_text(_add_period(text[0].upper() + text[1:]))
    return textwrap.fill(
        sentence, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )
