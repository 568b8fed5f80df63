"""Formats the estimates and the propensities as text."""

from collections.abc import Sequence

from experiments.console.tables import Cell, Table
from experiments.storage.model_file import Json

_ESTIMATOR_TITLES = {"dr": "doubly robust", "ips": "IPS", "snips": "self-normalized IPS"}


def format_evaluation(report: Json) -> str:
    """Return the tables of a result of `evaluation.evaluate`, with their legend."""
    data, settings = report["data"], report["settings"]
    header = ["ranker", f"DCG@{settings['k']}", "95% interval", "effective clicks", "unshown", ""]
    result_rows: list[list[Cell]] = [
        [
            result["name"],
            result["estimate"],
            _format_interval(result["interval"], ".4f"),
            round(result["effective_sample_size"]),
            f"{result['unshown_share']:.1%}" if data["has_candidates"] else "-",
            "! trained on this log" * result["trained_on_log"],
        ]
        for result in report["results"]
    ]
    pair_rows: list[list[Cell]] = [
        [
            pair["first"],
            pair["second"],
            pair["difference"],
            _format_interval(pair["interval"], ".4f"),
            f"cannot decide: {pair['reason']}" if pair["reason"] else "the first is better",
        ]
        for pair in report["pairs"]
    ]
    unit = "unit of total attractiveness" if settings["estimator"] == "snips" else "page"
    scope = f"the documents shown for each {settings['rerank']}; --candidates adds the others"
    legend = (
        f"The {_ESTIMATOR_TITLES[settings['estimator']]} estimate of DCG for each {unit}, from "
        f"{data['clicks']:,} clicks on {data['pages']:,} pages of {data['queries']:,} queries.\n"
        "A document's gain is its probability of a click, once it is examined.\n"
        f"Models rank {'all candidates' if data['has_candidates'] else scope}."
    )
    pair_table = Table(["first", "second", "difference", "95% interval", "decision"], pair_rows)
    return "\n\n".join([Table(header, result_rows).to_text(), pair_table.to_text(), legend])


def format_examination(
    examination: Sequence[float], intervals: Sequence[Sequence[float] | None] | None
) -> str:
    """Return a table of the examination by rank, with its `intervals` if it was estimated."""
    rows: list[list[Cell]] = [[rank, f"{value:#.2g}"] for rank, value in enumerate(examination, 1)]
    if intervals is None:
        return Table(["rank", "examination"], rows).to_text()
    for row, interval in zip(rows[1:], intervals[1:], strict=True):
        row.append(_format_interval(interval, "#.2g") if interval else "undetermined")
    rows[0].append("by definition")
    return Table(["rank", "examination", "95% interval"], rows).to_text()


def _format_interval(interval: Sequence[float], number_format: str) -> str:
    return " to ".join(format(bound, number_format).rstrip(".") for bound in interval)
