"""One row of results, and its Markdown form."""

from collections.abc import Sequence
from typing import NamedTuple

from experiments.console.tables import Table

COLUMNS = ("Case", "Job", "hw3", "Baseline", "Its value", "Ratio", "Target", "Status", "Notes")
HEADER = Table(COLUMNS, [[""] * len(COLUMNS)]).to_markdown().rsplit("\n", 2)[0]


class Row(NamedTuple):
    """A measurement of hw3, and of at most one baseline. Lower values are better.

    Attributes:
        values: hw3's value, or those of its cold run and its second run.
        baseline_values: One value for all of `values`, or one for each.
        targets: The minimum ratio for each of `values`; or, as text, a limit that `status` reports.
        status: "skipped", "failed", or a result that replaces the comparison with `targets`.
    """

    job: str
    values: Sequence[float] = ()
    baseline: str = ""
    baseline_values: Sequence[float] = ()
    targets: Sequence[float] | str = ()
    status: str = ""
    notes: str = ""
    unit: str = "s"

    @property
    def ratios(self) -> list[float]:
        """The baseline's value divided by each of `values`. Above 1, hw3 is better."""
        numerators = [*self.baseline_values] * len(self.values)
        return [baseline / value for baseline, value in zip(numerators, self.values, strict=False)]


def format_number(value: float) -> str:
    """Return `value` with three significant digits, or as an integer from 100."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_status(is_met: bool) -> str:
    """Return the status of a target."""
    return "met" if is_met else "missed"


def format_row(case: str, row: Row) -> str:
    """Return one line of the table under `HEADER`."""

    def join_values(values: Sequence[float], unit: str = row.unit) -> str:
        if unit == "s" and any(value < 0.1 for value in (*row.values, *row.baseline_values)):
            values, unit = [1000 * value for value in values], "ms"
        return "; ".join(
            format_number(value) + (unit if unit == "x" else f" {unit}") for value in values
        )

    target, status = row.targets, row.status
    if not isinstance(target, str):
        pairs = zip(row.ratios, target, strict=False)
        status = status or "; ".join(format_status(ratio >= minimum) for ratio, minimum in pairs)
        target = join_values(target, "x")
    cells = [case, row.job, join_values(row.values), row.baseline, join_values(row.baseline_values)]
    cells += [join_values(row.ratios, "x"), target, status, row.notes]
    return Table(COLUMNS, [cells]).to_markdown().splitlines()[-1]
