"""`SideBySide`: saved experiments on several data sets, with one column of means for each."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from string.templatelib import Template

from experiments.analysis.merging import create_path_labels, merge_saved_experiments
from experiments.analysis.report import PAGE_FILE
from experiments.console.html import render_page
from experiments.console.tables import Cell, Table, format_plain_text
from experiments.harness.comparison import Comparison, create_latex_legend
from experiments.harness.result_files import SavedExperiment
from experiments.harness.results import FORMAT, ExperimentResult
from experiments.storage.model_file import Json
from experiments.storage.outputs import FileContents


@dataclass(frozen=True)
class SideBySide:
    """Results with the same metric, by data set. Each significance test is within one data set."""

    results: dict[str, ExperimentResult]

    @classmethod
    def from_groups(cls, groups: Sequence[Sequence[SavedExperiment]]) -> SideBySide:
        """Merge each of `read_experiment_groups`. If names collide, directories name the groups."""
        results = list(map(merge_saved_experiments, groups))
        labels = [result.data_label for result in results]
        if len(set(labels)) < len(labels):
            labels = create_path_labels([group[0].path for group in groups])
        return cls(dict(zip(labels, results, strict=True)))

    @property
    def metric(self) -> str:
        """The name of the primary metric."""
        return next(iter(self.results.values())).metric

    def to_dict(self) -> Json:
        """Return the object that `--json` prints."""
        entries = [{"name": label} | result.to_dict() for label, result in self.results.items()]
        return {"format": FORMAT, "metric": self.metric, "data_sets": entries}

    def create_mean_table(self) -> Table:
        """Return a row for each ranker. Its cell is empty for a data set that it did not run on."""
        comparisons = list(self._get_comparisons().values())
        items = [item for result in self.results.values() for item in result.results]
        names = [item.algo for item in sorted(items, key=lambda item: item.is_baseline)]
        names = list(dict.fromkeys(names + [name for c in comparisons for name in c.means]))
        rows: list[list[Cell]] = [
            [name, *(c.means.get(name) for c in comparisons)] for name in names
        ]
        marks = {
            (names.index(name), column): mark
            for column, comparison in enumerate(comparisons, 1)
            for name, mark in comparison.create_latex_marks().items()
        }
        caption, legend = f"Mean test {self.metric}", create_latex_legend(comparisons)
        return Table(["ranker", *self.results], rows, caption, marks, legend)

    def create_pair_table(self) -> Table:
        """Return a row for each paired test of each data set."""
        tables = {label: c.create_pair_table() for label, c in self._get_comparisons().items()}
        first = next(iter(tables.values()))
        rows = [[label, *row] for label, table in tables.items() for row in table.rows]
        return replace(first, header=["data", *first.header], rows=rows)

    def render_report(self) -> FileContents:
        """Return report.html, table.{csv,md,tex} and pairs.csv by name."""
        means, *pairs = tables = self._list_tables()
        files = {
            PAGE_FILE: render_page("Rankers compared on several data sets", self._iter_sections()),
            "table.csv": means.to_csv(),
            "table.md": "\n".join(table.to_markdown() for table in tables),
            "table.tex": "\n".join(table.to_latex() for table in tables),
        }
        return files | ({"pairs.csv": pairs[0].to_csv()} if pairs else {})

    def __str__(self) -> str:
        blocks = [f"{table.caption}\n\n{table.to_text()}" for table in self._list_tables()]
        for label, text in self._describe_results().items():
            blocks.append(textwrap.fill(format_plain_text(f"{label}: {text}"), 100))
        return "\n\n".join(blocks)

    def _get_comparisons(self) -> dict[str, Comparison]:
        return {label: r.comparison for label, r in self.results.items() if r.comparison}

    def _list_tables(self) -> list[Table]:
        return [
            table for table in (self.create_mean_table(), self.create_pair_table()) if table.rows
        ]

    def _describe_results(self) -> dict[str, str]:
        return {
            label: f"{comparison.format_conclusion(self.metric)} "
            + self.results[label].describe_evaluation()
            for label, comparison in self._get_comparisons().items()
        }

    def _iter_sections(self) -> Iterator[Template]:
        for table in self._list_tables():
            yield t"<h2>{table.caption}</h2>\n{table.to_html()}\n"
        for label, text in self._describe_results().items():
            yield t"<h2>{label}</h2>\n<p>{text}</p>\n"
            yield from (
                t'<p class="warning">Note: {note}.</p>\n' for note in self.results[label].notes
            )
