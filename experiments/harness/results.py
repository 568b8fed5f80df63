"""`ExperimentResult`: what every cross-validation returns. JAX is not imported."""

import textwrap
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import NamedTuple

from experiments.console.tables import Table, format_plain_text
from experiments.errors import InputError
from experiments.harness.comparison import Comparison
from experiments.harness.runs import AlgorithmResult, FoldValues, Run
from experiments.metrics.conventions import CONVENTIONS
from experiments.storage.model_file import Json

FORMAT = 3  # Of the JSON output and the output directory. `result_files` reads earlier ones.


class HeldOutQueries(NamedTuple):
    """One fold's test queries, in the order of the per-query metrics.

    Attributes:
        fold: The fold's number.
        qids: The queries' ids.
        lengths: Their numbers of documents. Empty if a result of format 1 lacks them.
        relevant_counts: Their numbers of relevant documents. Empty in the same case.
    """

    fold: int
    qids: list[str]
    lengths: list[int]
    relevant_counts: list[int]


@dataclass(frozen=True, repr=False, eq=False)
class ExperimentResult:
    """Named per-query test metrics for each algorithm, fold and seed.

    Index it by algorithm, as in `result["ranknet"].mean_ndcg`. It prints as the command's tables.

    Attributes:
        results: One entry for each algorithm, and then one for each column of `--baseline`.
        held_out: The test queries of each fold.
        data: The data's name and counts.
        settings: The options, the command line and the library versions.
        notes: Warnings about the data or the settings.
        baselines: The primary metric of rankers that need no training, by name.
        comparison: The intervals and significance tests, if they were computed.
    """

    results: list[AlgorithmResult]
    held_out: list[HeldOutQueries]
    data: Json
    settings: Json = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    baselines: dict[str, FoldValues] = field(default_factory=dict)
    comparison: Comparison | None = None

    def __getitem__(self, algo: str) -> AlgorithmResult:
        return {result.algo: result for result in self.results}[algo]

    @property
    def algorithms(self) -> list[str]:
        """The algorithms' names."""
        return [result.algo for result in self.results]

    @property
    def metric(self) -> str:
        """The name of the primary metric, such as "NDCG@10"."""
        return self.results[0].metric

    @property
    def mean_ndcg(self) -> float:
        """The mean of the primary metric, if there is only one algorithm besides the baselines."""
        return self._get_only_result().mean_ndcg

    @property
    def folds(self) -> list[Run]:
        """The runs, if there is only one algorithm."""
        return self._get_only_result().folds

    @property
    def has_qrels(self) -> bool:
        """Whether the metrics use qrels. Otherwise the ideal ranking has only the data's rows."""
        return bool(self.settings.get("qrels"))

    @property
    def data_label(self) -> str:
        """The data's name for titles. Reports get shared, so it omits private directory names."""
        name = self.data["name"]
        path = PureWindowsPath(name)  # Accepts both separators.
        if path.root or name.startswith("~"):
            name = path.name or "data"
        return f"{name} (synthetic data, not HP2003)" if self.data["synthetic"] else name

    def to_dict(self) -> Json:
        """Return the object that `--json` prints and `results.json` contains."""
        empty_counts = {
            queries.fold: queries.relevant_counts.count(0)
            for queries in self.held_out
            if queries.relevant_counts
        }
        results = [
            {
                "algo": result.algo,
                "mean_ndcg": result.mean_ndcg,
                **({"mean_over_queries": result.mean_over_queries} if self.has_qrels else {}),
                "folds": [
                    run.to_dict() | {"empty_queries": empty_counts.get(run.fold)}
                    for run in result.folds
                ],
            }
            for result in self.results
        ]
        return {
            "format": FORMAT,
            "metric": self.metric,
            "ideal": "qrels" if self.has_qrels else "candidates",
            "data": self.data,
            "settings": self.settings,
            "results": results,
            **({"comparison": self.comparison.to_dict()} if self.comparison else {}),
            "notes": self.notes,
        }

    def create_comparison_tables(self) -> tuple[Table, Table]:
        """Return the table of means and the table of paired tests. `comparison` must be set."""
        assert self.comparison
        fold_numbers = [queries.fold for queries in self.held_out]
        caption = f"Test {self.metric} on {self.data_label}"
        mean_table = self.comparison.create_mean_table(fold_numbers, caption)
        return mean_table, self.comparison.create_pair_table()

    def describe_evaluation(self) -> str:
        """Return sentences on the test queries, the convention, the seeds and the judgments."""
        convention, query_count = self.settings.get("convention"), self.data["test_queries"]
        text = f"Test queries: {query_count}."
        if convention:
            is_ndcg = self.metric.startswith("NDCG")
            text = (
                f"Convention: {convention}. Test queries: {query_count}, of which "
                f"{self.data['empty_queries']} with no relevant document "
                f"(counted as {CONVENTIONS[convention].empty_query_ndcg if is_ndcg else 0:g})."
            )
        if (seed_counts := sorted({result.seed_count for result in self.results})) != [1]:
            text += f" Each query is averaged over {' or '.join(map(str, seed_counts))} seeds."
        if self.data.get("split_by_time"):
            text += " Each fold is tested on queries that are later than those it was trained on."
        if self.data.get("weighted"):
            text += " Query weights apply to training and validation, but not to the test values."
        if convention not in (None, "standard"):
            text += " Validation uses the standard convention."
        return f"{text} {self._describe_judgments()}" if convention else text

    def __repr__(self) -> str:
        paragraphs = [self.describe_evaluation()]
        if self.comparison and self.comparison.pairs:
            tables = {table.caption: table for table in self.create_comparison_tables()}
            paragraphs.insert(0, self.comparison.format_conclusion(self.metric))
        else:
            tables = {
                f"{result.algo} on {self.data_label}": result.create_run_table()
                for result in self.results
            }
        blocks = [f"{format_plain_text(title)}\n\n{t.to_text()}" for title, t in tables.items()]
        blocks += [textwrap.fill(format_plain_text(text), 100) for text in paragraphs]
        return "\n\n".join(blocks)

    def _describe_judgments(self) -> str:
        if not self.has_qrels:
            return "Without --qrels, the ideal ranking covers only the candidates in the data."
        text = "The ideal ranking covers all judgments in the qrels."
        if len({len(queries.qids) for queries in self.held_out}) > 1:
            means = (f"{result.algo} {result.mean_over_queries:.4f}" for result in self.results)
            text += f" The folds differ in size; the means over all queries are {', '.join(means)}."
        return text

    def _get_only_result(self) -> AlgorithmResult:
        if any(not result.is_baseline for result in self.results[1:]):
            raise InputError(
                "this result has several algorithms; select one, as in "
                f"result[{self.results[0].algo!r}]"
            )
        return self.results[0]
