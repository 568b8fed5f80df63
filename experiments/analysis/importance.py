"""Permutation importance (Breiman, 2001): the drop in NDCG when one feature is shuffled."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from experiments.console import figures
from experiments.console.log import log_warning
from experiments.console.progress import show_progress
from experiments.console.tables import format_plain_text
from experiments.data.dataset import QueryDataset, QueryLike
from experiments.data.features import Features, SparseRows, select_columns, to_sparse
from experiments.extras import import_extra
from experiments.harness.executors import execute_jobs
from experiments.metrics.ranking import Judgments
from experiments.rankers.trees.leaf_masks import create_leaf_masks
from experiments.training import Model, Part

MAX_FEATURES = 1000
MAX_PLOTTED_FEATURES = 25
MAX_LABEL_LENGTH = 28


class FeatureImportance(NamedTuple):
    """One feature's effect on the mean NDCG.

    Attributes:
        name: See `Model.get_feature_name`.
        drop: The decrease, averaged over the shuffles.
        std: Its standard deviation over the shuffles.
        error: The standard error of `drop`, with queries as the sampling units.
    """

    name: str
    drop: float
    std: float
    error: float


class ImportanceResult(NamedTuple):
    """The mean NDCG@k without shuffling, and the features in descending order of their drop."""

    ndcg: float
    k: int
    features: list[FeatureImportance]


def compute_importances(
    model: Model,
    queries: QueryDataset | Iterable[QueryLike],
    repeats: int = 5,
    k: int = 10,
    seed: int = 0,
) -> ImportanceResult:
    """Measure each raw feature that the model uses, or the `MAX_FEATURES` most often nonzero.

    Args:
        model: Any ranking model.
        queries: Labelled queries, preferably held out from training.
        repeats: The number of shuffles of each feature.
        k: The cutoff of NDCG.
        seed: The seed of the shuffles.

    Returns:
        The importances.
    """
    part = Part.of(queries, model.scaling)
    dataset, judgments = part.dataset, Judgments(part.labels, part.lengths)

    masks = create_leaf_masks(model, part)

    def score_shuffled(column: int, values: np.ndarray, source_rows: np.ndarray) -> np.ndarray:
        if masks:
            return masks.score_shuffled(column, source_rows)
        features = _replace_column(dataset.features, column, values[source_rows])
        return model.score(replace(part, dataset=replace(dataset, features=features)))

    def compute_column_drops(
        column: int, raise_if_cancelled: Callable[[], None]
    ) -> tuple[int, np.ndarray]:
        values = select_columns(dataset.features, np.array([column]))[:, 0]
        comparable, rng = np.nan_to_num(values, nan=np.inf), np.random.default_rng([seed, column])
        drops = np.zeros((repeats, len(part)))
        for repeat in range(repeats if (comparable != comparable[0]).any() else 0):
            raise_if_cancelled()
            scores = score_shuffled(column, values, _draw_source_rows(dataset, comparable, rng))
            drops[repeat] = baseline - judgments.rank_by(scores).ndcg(k)
        return column, drops

    baseline, columns = judgments.rank_by(model.score(part)).ndcg(k), _select_measured_columns(part)
    importances = {}
    with (
        show_progress(len(columns), "feature") as advance,
        closing(execute_jobs(compute_column_drops, columns)) as results,
    ):
        for column, drops in results:
            importances[column] = FeatureImportance(
                model.get_feature_name(column),
                float(drops.mean()),
                _compute_sample_std(drops.mean(axis=1)),
                _compute_sample_std(drops.mean(axis=0)) / len(part) ** 0.5,
            )
            advance(1, "")
    order = sorted(columns, key=lambda column: (-importances[column].drop, column))
    return ImportanceResult(float(baseline.mean()), k, [importances[column] for column in order])


def format_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return user-supplied `text` on one line, truncated to `max_length` characters for a plot."""
    line = format_plain_text(text)
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"


def plot_importances(result: ImportanceResult) -> bytes:
    """Return a bar chart of the largest drops, as PNG bytes."""
    features, title = result.features[:MAX_PLOTTED_FEATURES], "The most important features"
    if len(features) < len(result.features):
        title += f": {len(features)} of {len(result.features):,}"
    labels = [format_label(feature.name) for feature in features]
    with import_extra("matplotlib", "plot").rc_context(figures.STYLE):
        axes = figures.create_axes(
            title,
            f"Drop in NDCG@{result.k} from {result.ndcg:.3f}, ± one standard error",
            "Shuffled feature",
            height=1.3 + 0.22 * len(features),
        )
        axes.barh(
            range(len(features)),
            [feature.drop for feature in features],
            xerr=[feature.error for feature in features],
            color=figures.COLORS[0],
            ecolor="black",
        )
        axes.set_yticks(range(len(features)), labels)
        axes.set_ylim(len(features) - 0.4, -0.6)
        axes.axvline(0, color=figures.GRAY, linewidth=0.8)
        return figures.render_png(axes.figure)


def _select_measured_columns(part: Part) -> list[int]:
    """Return the raw columns to measure."""
    columns, feature_count = part.scaling.input_columns, part.scaling.feature_count
    if len(columns) > MAX_FEATURES:
        log_warning(
            f"of {len(columns):,} features, the {MAX_FEATURES:,} most often nonzero are measured"
        )
        counts = np.bincount(to_sparse(part.dataset.features).columns, minlength=feature_count)
        columns = columns[np.argsort(-counts[columns], stable=True)[:MAX_FEATURES]]
    return columns.tolist()


def _draw_source_rows(
    dataset: QueryDataset, values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (rows,): for each row, the row from which it takes its shuffled value.

    Values are permuted within each query, because values from other queries would be unrealistic.
    Queries in which `values` is constant exchange their values with each other instead.
    """
    query_indices, starts = dataset.query_indices, dataset.offsets[:-1]
    permuted_rows = np.lexsort((-rng.random(len(values)), query_indices))
    is_constant = np.minimum.reduceat(values, starts) == np.maximum.reduceat(values, starts)
    exchanged_rows = starts.copy()
    exchanged_rows[is_constant] = rng.permutation(starts[is_constant])
    return np.where(is_constant[query_indices], exchanged_rows[query_indices], permuted_rows)


def _replace_column(features: Features, column: int, values: np.ndarray) -> Features:
    """Return a copy of `features` with the (rows,) `values` in `column`."""
    if not isinstance(features, SparseRows):
        dense = np.array(features)
        dense[:, column] = values
        return dense
    is_kept = features.columns != column
    return SparseRows.from_coordinates(
        np.concatenate([features.rows[is_kept], np.arange(len(values))]),
        np.concatenate([features.columns[is_kept], np.full(len(values), column)]),
        np.concatenate([features.values[is_kept], values]),
        features.shape,
    )


def _compute_sample_std(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0
