"""The rubric: each step's points and partial credit, and the columns that the teacher fills in."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from experiments.console.parser import read_config
from experiments.errors import InputError, suggest_name
from experiments.grading.checks.known_errors import EXPERIMENT_ERROR_NAMES, LAMBDA_ERROR_NAMES
from experiments.storage.atomic import FilePath


class Step(NamedTuple):
    """A step of the assignment, with the names that a rubric can give partial credit for."""

    title: str
    part_names: tuple[str, ...]
    error_names: tuple[str, ...]


STEPS = {
    "ranknet": Step("RankNet (step 3)", ("lambdas", "update"), LAMBDA_ERROR_NAMES),
    "experiment": Step(
        "The experiment (step 5)", ("selection", "averaging"), EXPERIMENT_ERROR_NAMES
    ),
    "lambdarank": Step("LambdaRank (step 6)", ("lambdas", "update"), LAMBDA_ERROR_NAMES),
}
RUBRIC_HELP = "TOML or JSON: the points of each step, partial credit, and the manual columns"
COMPUTED_COLUMNS = ("student", "file", "points", "cause", "flags", "total", "name")


@dataclass(frozen=True)
class StepPoints:
    """The points of one step. A failed step earns the larger of its two kinds of partial credit.

    Attributes:
        points: For a step that passes.
        extra: Whether they are extra credit.
        parts: By a part's name, what a failed step earns if that part is correct.
        errors: By a known error's name, what the step earns if that is its error.
    """

    points: float
    extra: bool = False
    parts: Mapping[str, float] = field(default_factory=dict)
    errors: Mapping[str, float] = field(default_factory=dict)


# The points are the assignment's percentages. LambdaRank is worth 0.3 of its 2 points.
_DEFAULT_STEPS = {
    "ranknet": StepPoints(70),
    "experiment": StepPoints(20),
    "lambdarank": StepPoints(15, extra=True),
}


@dataclass(frozen=True)
class Rubric:
    """A rubric. `dataclasses.asdict` gives the content of its file.

    Attributes:
        steps: By the names in `STEPS`.
        manual: The maximum points of each column that the teacher fills in.
    """

    steps: Mapping[str, StepPoints] = field(default_factory=_DEFAULT_STEPS.copy)
    manual: Mapping[str, float] = field(default_factory=lambda: {"analysis": 10})

    @property
    def required_points(self) -> float:
        """The maximum total without extra credit."""
        step_points = sum(step.points for step in self.steps.values() if not step.extra)
        return round_points(step_points + sum(self.manual.values()))

    @property
    def extra_points(self) -> float:
        """The maximum extra credit."""
        return round_points(sum(step.points for step in self.steps.values() if step.extra))

    def format_items(self) -> list[str]:
        """Return a line such as "70 points: RankNet (step 3)" for each step and manual column."""
        return [
            f"{step.points} points{' of extra credit' * step.extra}: {STEPS[name].title}"
            for name, step in self.steps.items()
        ] + [f"{points} points: {get_column_title(name)}" for name, points in self.manual.items()]


def get_column_title(name: str) -> str:
    """Return the heading of a manual column in feedback."""
    if name == "analysis":
        return "The analysis (step 7)"
    return name[0].upper() + name[1:].replace("_", " ")


def round_points(points: float) -> float:
    """Round to two decimals. A whole number becomes an int, so that it prints as one."""
    return int(rounded) if float(rounded := round(points, 2)).is_integer() else rounded


def read_rubric(path: FilePath | None) -> Rubric:
    """Read a TOML or JSON file. With None, return the default rubric."""
    if path is None:
        return Rubric()
    values = read_config(path)
    try:
        return parse_rubric(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_rubric(values: Mapping[str, Any]) -> Rubric:
    """Validate the content of a rubric file. Whatever it omits has its default."""
    _validate_table("the rubric", values, ("steps", "manual"))
    tables = _validate_table("steps", values.get("steps", {}), STEPS)
    steps = {name: _parse_step(name, tables.get(name, {})) for name in STEPS}
    manual = _parse_points_table("manual", values.get("manual", Rubric().manual))
    used_names = [*COMPUTED_COLUMNS, *STEPS]
    for name in manual:
        if name.lower() in used_names or not re.fullmatch(r"\w([\w &,/()-]*[\w)])?", name):
            raise InputError(
                f"manual: {name!r} cannot name a column; use letters, digits and spaces, and none "
                f"of {', '.join(used_names)}"
            )
        used_names.append(name.lower())
    return Rubric(steps, manual)


def _parse_step(name: str, values: object) -> StepPoints:
    key, default, step = f"steps.{name}", _DEFAULT_STEPS[name], STEPS[name]
    table = _validate_table(key, values, ("points", "extra", "parts", "errors"))
    points = _parse_points(f"{key}.points", table.get("points", default.points))
    parts = _parse_points_table(f"{key}.parts", table.get("parts", {}), step.part_names)
    errors = _parse_points_table(f"{key}.errors", table.get("errors", {}), step.error_names)
    if not isinstance(extra := table.get("extra", default.extra), bool):
        raise InputError(f"{key}.extra must be true or false, got {extra!r}")
    for source, credit in {"its parts": round_points(sum(parts.values())), **errors}.items():
        if credit > points:
            raise InputError(f"{key}: expected at most {points} points for {source}, got {credit}")
    return StepPoints(points, extra, parts, errors)


def _parse_points_table(
    key: str, values: object, known_names: Collection[str] | None = None
) -> dict[str, float]:
    table = _validate_table(key, values, known_names)
    return {name: _parse_points(f"{key}.{name}", value) for name, value in table.items()}


def _parse_points(key: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise InputError(f"{key} must be a number of at least 0, got {value!r}")
    return round_points(value)


def _validate_table(
    key: str, values: object, known_names: Collection[str] | None
) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        raise InputError(f"{key} must be a table, got {values!r}")
    for name in values:
        if known_names is not None and name not in known_names:
            raise InputError(
                f"unknown key {name!r} in {key}{suggest_name(name, known_names)}; "
                f"expected one of {', '.join(known_names)}"
            )
    return values
