"""Explains a model's scores by its features, and why one document outranks another."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from experiments.analysis.contributions import compute_contributions
from experiments.analysis.importance import format_label
from experiments.console import figures
from experiments.console.options import pop_settings
from experiments.data.dataset import QueryDataset
from experiments.data.features import select_columns
from experiments.errors import InputError, format_names
from experiments.extras import import_extra
from experiments.io.sources import DataSource, regroup_rows
from experiments.settings.explanation import ExplanationSettings
from experiments.storage.model_file import Json
from experiments.training import Model, Part

MAX_CELLS = 2**28  # Rows x features.
MAX_PLOTTED_FEATURES = 12
MAX_TITLE_ID_LENGTH = 32  # Of two ids that fit on one line.


class FeatureDifference(NamedTuple):
    """One feature's values in two documents, and its contribution to their score difference."""

    name: str
    first_value: str
    second_value: str
    difference: float


class DocumentComparison(NamedTuple):
    """Why the document `first` has a score at least as high as that of `second`.

    Attributes:
        qid: Their query.
        first: A document id.
        second: A document id.
        scores: Their two scores.
        features: In descending order of magnitude. The differences sum to that of the scores.
    """

    qid: str
    first: str
    second: str
    scores: tuple[float, float]
    features: list[FeatureDifference]


@dataclass(frozen=True, eq=False)
class Explanation:
    """For each row, in the order of the data: score = base + the sum of its contributions.

    Attributes:
        features: The k features' names; see `Model.get_feature_name`.
        base: (rows,): the score without any feature.
        contributions: (rows, k).
        scores: (rows,), as `predict` returns them.
        qids: Each row's query.
        documents: Each row's id: from a table's column, a LETOR comment, or else "rowN".
        values: (rows, k): the raw features, with categories as their codes.
        categories: Each feature's categories; None for a numeric one.
    """

    features: list[str]
    base: np.ndarray
    contributions: np.ndarray
    scores: np.ndarray
    qids: list[str]
    documents: list[str]
    values: np.ndarray
    categories: tuple[tuple[str, ...] | None, ...]

    def to_dict(self) -> Json:
        """Return the JSON of the `explain` command."""
        arrays = {
            name: getattr(self, name).tolist() for name in ("base", "contributions", "scores")
        }
        return {"features": self.features, **arrays, "qids": self.qids, "documents": self.documents}

    def compare_documents(self, *documents: str) -> DocumentComparison:
        """Compare two documents by id, by default the top two. The rows must be one query's."""
        if len(qids := list(dict.fromkeys(self.qids))) > 1:
            raise InputError(
                f"documents are compared within one query; select one of {format_names(qids, 5)} "
                "with --query (in Python, query=)"
            )
        rows = list(map(self._find_row, documents)) or list(range(len(self.scores)))
        if (documents and len(documents) != 2) or len(set(rows)) < 2:
            names = format_names([self.documents[row] for row in rows], 5)
            raise InputError(f"expected two different documents to compare, got {names}")
        first, second = sorted(rows, key=lambda row: -self.scores[row])[:2]
        differences = self.contributions[first] - self.contributions[second]
        features = [
            FeatureDifference(
                self.features[column],
                self._format_value(first, column),
                self._format_value(second, column),
                float(differences[column]),
            )
            for column in np.argsort(-np.abs(differences), stable=True).tolist()
        ]
        scores = float(self.scores[first]), float(self.scores[second])
        ids = self.documents[first], self.documents[second]
        return DocumentComparison(qids[0], *ids, scores, features)

    def _find_row(self, document: str) -> int:
        if (count := self.documents.count(str(document))) != 1:
            raise InputError(
                f"query {self.qids[0]} has {count} documents with the id {document!r}, expected 1; "
                f"its ids are {format_names(self.documents, 5)}"
            )
        return self.documents.index(str(document))

    def _format_value(self, row: int, column: int) -> str:
        if np.isnan(value := self.values[row, column]):
            return "missing"
        if categories := self.categories[column]:
            return categories[int(value)]
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def explain(
    model: Model, data: DataSource, qid: Any = None, *, query: object = None, **options: Any
) -> Explanation:
    """Split each row's score into contributions of its features (Shapley values).

    Args:
        model: Any ranking model.
        data: A file, a frame, a matrix or `Queries`. It needs no labels.
        qid: A table's column name, or one id for each row. Only list-aware models need it.
        query: The id of the only query to explain. By default, all are explained.
        **options: `permutations`, `seed`, and those of `ReadSettings`.

    Returns:
        The explanation.
    """
    settings, has_row_qids = pop_settings(ExplanationSettings, options), np.ndim(qid) > 0
    dataset = model.read(data, keep_comments=True, qid=None if has_row_qids else qid, **options)
    documents = dataset.to_source_order(np.array(dataset.get_document_ids(), object))
    dataset = regroup_rows(dataset, qid) if has_row_qids else dataset
    if query is not None:
        index = _find_query(dataset, str(query))
        source_order = np.argsort(np.argsort(dataset.get_source_rows()))
        documents = documents[np.sort(source_order[dataset.get_row_slice(index)])]
        dataset = dataset.select(np.array([index]))
    columns, schema = model.scaling.input_columns, model.scaling.schema
    if not 0 < dataset.row_count * len(columns) <= MAX_CELLS:
        raise InputError(
            f"expected 1 to {MAX_CELLS:,} contributions, got {dataset.row_count:,} rows of "
            f"{len(columns):,} features; select one query with --query (in Python, query=)"
        )
    scores, part = model.score_dataset(dataset, data), Part.of(dataset, model.scaling)
    base, contributions = compute_contributions(model, part, settings.permutations, settings.seed)
    qids = np.array(dataset.qids, object)[dataset.query_indices]
    return Explanation(
        features=list(map(model.get_feature_name, columns.tolist())),
        base=dataset.to_source_order(base),
        contributions=dataset.to_source_order(contributions),
        scores=scores,
        qids=dataset.to_source_order(qids).tolist(),
        documents=documents.tolist(),
        values=dataset.to_source_order(select_columns(dataset.features, columns)),
        categories=tuple(schema.categories[column] if schema else None for column in columns),
    )


def plot_comparison(comparison: DocumentComparison) -> bytes:
    """Return a bar chart of the features that most separate two documents, as PNG bytes."""
    shown = comparison.features[:MAX_PLOTTED_FEATURES]
    others = comparison.features[MAX_PLOTTED_FEATURES:]
    labels = [
        f"{'feature ' * name.isdigit()}{format_label(name)}\n"
        f"{format_label(first, 16)} vs {format_label(second, 16)}"
        for name, first, second, _ in shown
    ]
    differences = [feature.difference for feature in shown]
    if others:
        labels.append(f"{len(others):,} more")
        differences.append(sum(feature.difference for feature in others))
    first, second, qid = map(format_label, (comparison.first, comparison.second, comparison.qid))
    first_score, second_score = comparison.scores
    relation = "outranks" if first_score > second_score else "ties with"
    separator = " " if len(first + second) <= MAX_TITLE_ID_LENGTH else "\n"
    with import_extra("matplotlib", "plot").rc_context(figures.STYLE):
        axes = figures.create_axes(
            f"Why {first}{separator}{relation} {second}\n"
            f"Query {qid}: scores {first_score:.3f} and {second_score:.3f}",
            "Contribution to the score difference",
            "Feature and its two values",
            height=1.6 + 0.36 * len(labels),
        )
        colors = [figures.COLORS[int(difference < 0)] for difference in differences]
        bars = axes.barh(range(len(labels)), differences, color=colors)
        axes.bar_label(bars, fmt="{:+.3f}", padding=3, fontsize=8)
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
        low, high = min(0, *differences), max(0, *differences)
        margin = 0.25 * (high - low) or 1
        axes.set(xlim=(low - margin * (low < 0), high + margin), ylim=(len(labels) - 0.4, -0.6))
        axes.axvline(0, color=figures.GRAY, linewidth=0.8)
        return figures.render_png(axes.figure)


def _find_query(dataset: QueryDataset, query: str) -> int:
    if dataset.qid_origin == "none":
        raise InputError("selecting a query needs each row's qid; name that column with --qid")
    if query not in (qids := list(dataset.qids)):
        raise InputError(f"there is no query {query!r}; the data has {format_names(qids, 5)}")
    return qids.index(query)
