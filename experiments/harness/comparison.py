"""`Comparison`: the means, intervals and tests that `analysis.significance` computes."""

from collections.abc import Sequence
from dataclasses import dataclass

from experiments.console.tables import Cell, Table
from experiments.metrics.significance import ALPHA, PairedTest
from experiments.storage.model_file import Json

WORSE_MARK, BETTER_MARK = r"\dagger", r"\ddagger"


@dataclass(frozen=True)
class Comparison:
    """Statistics of the primary metric. Mappings list the algorithms, and then the baselines.

    Attributes:
        means: The mean, by name.
        intervals: Its 95% confidence interval.
        fold_means: The mean of each fold. Results of format 1 lack those of the baselines.
        pairs: The test of each pair of algorithms. The first pair starts with the best algorithm.
        baseline_columns: The names in `pairs` that are columns of the data, from `--baseline`.
    """

    means: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    fold_means: dict[str, list[float]]
    pairs: list[PairedTest]
    baseline_columns: tuple[str, ...] = ()

    def to_dict(self) -> Json:
        """Return the value of "comparison" in the JSON output."""
        pairs = [pair.to_dict() for pair in self.pairs]
        return {"means": self.means, "intervals": self.intervals, "pairs": pairs}

    def create_mean_table(self, fold_numbers: Sequence[int], caption: str) -> Table:
        """Return a row for each ranker: its mean, the interval, and the mean of each fold."""
        unknown: list[Cell] = [None] * len(fold_numbers)
        rows: list[list[Cell]] = [
            [name, mean, *self.intervals[name], *self.fold_means.get(name, unknown)]
            for name, mean in self.means.items()
        ]
        fold_names = [f"fold {number}" for number in fold_numbers]
        header, marks = ["ranker", "mean", "95% from", "to", *fold_names], self.create_latex_marks()
        marks_by_cell = {(row, 1): marks[name] for row, name in enumerate(self.means)}
        return Table(header, rows, caption, marks_by_cell, create_latex_legend([self]))

    def create_latex_marks(self) -> dict[str, str]:
        """Return each ranker's template for `Table.latex_marks`; see `create_latex_legend`."""
        significant = {(pair.first, pair.second) for pair in self.pairs if pair.significant}
        marks = {}
        for name, mean in self.means.items():
            symbols = (
                WORSE_MARK if self.pairs and (self.pairs[0].first, name) in significant else ""
            )
            if self.baseline_columns and all(
                (name, b) in significant for b in self.baseline_columns
            ):
                symbols += BETTER_MARK
            template = r"\textbf{%s}" if mean == max(self.means.values()) else "%s"
            marks[name] = template + (f"$^{{{symbols}}}$" if symbols else "")
        return marks

    def create_pair_table(self) -> Table:
        """Return a row for each paired test."""
        rows: list[list[Cell]] = [
            [
                f"{pair.first} - {pair.second}",
                pair.difference,
                pair.p,
                "significant" if pair.significant else "not significant",
                pair.wins,
                pair.ties,
                pair.losses,
            ]
            for pair in self.pairs
        ]
        header = ["pair", "difference", "p", "verdict", "wins", "ties", "losses"]
        caption = "Paired randomisation tests over the test queries, with Holm's correction"
        return Table(header, rows, caption)

    def format_conclusion(self, metric: str) -> str:
        """Name the best algorithm by `metric`, and say which of its differences are significant."""
        if not self.pairs:
            name = next(iter(self.means))
            low, high = self.intervals[name]
            return (
                f"{name} has a mean {metric} of {self.means[name]:.4f} "
                f"(95% interval: {low:.4f} to {high:.4f})."
            )
        best = self.pairs[0].first
        pairs = [pair for pair in self.pairs if pair.first == best]
        text = f"{best} has the highest mean {metric}, {self.means[best]:.4f}."
        if names := [pair.second for pair in pairs if pair.significant]:
            text += f" It is significantly better than {_join_names(names)}."
        if names := [pair.second for pair in pairs if not pair.significant]:
            text += f" Its difference from {_join_names(names)} is not significant."
        return text


def create_latex_legend(comparisons: Sequence[Comparison]) -> str:
    """Return the explanation of the marks that `comparisons` can have."""
    sentences = ["Bold: the highest mean."]
    if any(comparison.pairs for comparison in comparisons):
        sentences.append(f"${WORSE_MARK}$: significantly below the best tested ranker.")
        if any(comparison.baseline_columns for comparison in comparisons):
            sentences.append(f"${BETTER_MARK}$: significantly above every baseline column.")
        sentences.append(f"Paired randomisation tests with Holm's correction, $p < {ALPHA}$.")
        if any("random order" in comparison.means for comparison in comparisons):
            sentences.append("The best single feature and the random order are not tested.")
    return " ".join(sentences)


def _join_names(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
