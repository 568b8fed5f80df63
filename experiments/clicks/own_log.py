"""Trains one model on a real click log: a table of features, positions and clicks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import hw3
from experiments.clicks import adapter, evaluation, propensity, unbiased
from experiments.clicks.counts import ClickCounts, aggregate_clicks
from experiments.clicks.feature_log import FeatureLog
from experiments.clicks.settings import EstimatorSettings, LogColumns
from experiments.clicks.training_log import read_training_log
from experiments.clicks.unbiased import DlaLearner, IpsLearner, LogLearner
from experiments.console.log import log_warning
from experiments.console.options import configured, get_option_values, pop_settings
from experiments.console.progress import show_progress
from experiments.errors import InputError
from experiments.io.settings import ReadSettings
from experiments.storage.model_file import Json
from experiments.training import Model, Part
from experiments.training.learner import finalize_best_model
from experiments.training.registry import select_learner

MIN_QUERIES_FOR_VALIDATION = 10
SAVED_READ_OPTIONS = ("decimal", "encoding", "keep", "zero_based")
VALIDATION_STRIDE = 5  # One in this many queries is held out.


def train(table: object, algorithm: str | None = None, **options: Any) -> Model:
    """Train on a log. The clicks of a fifth of its queries select the epoch.

    Args:
        table: A file or a frame with one row for each impression of a result, or a LETOR file that
            has a position file.
        algorithm: "naive", "ips", "dla", or any ranker, such as "lambdamart". By default "ips", or
            "dla" if the log does not determine the propensities.
        **options: The options of `hw3 clicks learn --model`, such as `epochs=5`.

    Returns:
        The model. Its settings have "examination", by rank and relative to the first;
        "examination_intervals", if that was estimated from documents that change position; and
        "held_out", the result of `evaluation.evaluate` on the held-out queries, or None.
    """
    columns = pop_settings(LogColumns, options)
    settings = pop_settings(ReadSettings, options)
    estimator_settings = configured(
        EstimatorSettings(propensities=options.get("propensities")),
        {"estimator": options.pop("estimator", None)},
    )
    if estimator_settings.propensities and columns.propensity:
        raise InputError(propensity.TWO_SOURCES_ERROR)
    registry = adapter.create_registry(zero_based=settings.zero_based)
    [learner] = hw3.WORKBENCH.create_learners(select_learner(registry, algorithm or "ips"), options)
    assert isinstance(learner, LogLearner)
    if columns.propensity and "propensities" not in get_option_values(learner):
        raise InputError(f"{learner.name} does not use --propensity; choose ips, or a ranker")
    log = read_training_log(table, columns, settings)

    metadata: Json = {"examination_intervals": None}
    if log.propensities is not None:
        learner = configured(learner, {"propensities": [1]})  # See `_count_clicks`.
        metadata["examination"] = _average_propensities(log.propensities, log.ranks)
    elif learner.name != "naive" and not estimator_settings.propensities:
        fallback = learner if algorithm else configured(registry["dla"], options)
        learner = _apply_estimate(learner, log.propensity_estimate, fallback)
        if getattr(learner, "propensities", None):
            metadata["examination_intervals"] = log.propensity_estimate.intervals
    is_held_out = _select_held_out(np.bincount(log.qids.codes, log.clicks) > 0, learner.seed)
    model = _fit_model(learner, log, is_held_out)

    metadata["held_out"] = None
    if is_held_out.any() and (log.has_static_features or log.pages is not None):
        metadata["held_out"] = evaluation.evaluate_log(
            log, {model.algo: model}, estimator_settings, is_selected=is_held_out
        )
    elif is_held_out.any():
        log_warning("the model is not evaluated: that needs page ids, or each page's rows in order")
    metadata[evaluation.SKETCH_KEY] = evaluation.create_sketch(log, ~is_held_out)
    metadata |= {name: getattr(settings, name) for name in SAVED_READ_OPTIONS}
    return replace(model, settings=model.settings | get_option_values(columns) | metadata)


def _fit_model(learner: LogLearner, log: FeatureLog, is_held_out: np.ndarray) -> Model:
    """Train on the queries outside the (queries,) mask `is_held_out`, and validate on the rest."""
    counts, row_vectors = _count_clicks(log, learner.max_weight)
    dataset = log.create_dataset(row_vectors)
    if dataset.source_rows is not None:
        counts = ClickCounts(*(values[dataset.source_rows] for values in counts))
    first_vectors = row_vectors[dataset.get_source_rows()[dataset.offsets[:-1]]]
    has_click = np.add.reduceat(counts.clicks.sum(axis=1), dataset.offsets[:-1]) > 0
    if is_held_out.any():
        is_vali = is_held_out[log.vector_queries[first_vectors]]
    else:  # A few long queries may still be many lists.
        is_vali = _select_held_out(has_click, learner.seed)
    if not is_vali.any():
        log_warning(f"too few queries to validate on: training runs {learner.epochs} epochs")
    train_indices, vali_indices = np.flatnonzero(~is_vali), np.flatnonzero(is_vali & has_click)
    scaling = learner.fit_scaling(dataset, train_indices, dataset.feature_count)
    learner.validate_data_shape(scaling.output_count, dataset.lengths.max())
    for note in scaling.describe():
        log_warning(note)

    part = unbiased.attach_counts(Part.of(dataset, scaling), counts)
    with show_progress(learner.epochs, "epoch") as advance:
        part = replace(part, on_epoch_end=partial(advance, 1, learner.name))
        train_part, vali_part = part.select(train_indices), part.select(vali_indices)
        del part, counts, row_vectors  # The two parts hold copies.
        return finalize_best_model(learner.fit(train_part, vali_part))


def _count_clicks(log: FeatureLog, max_weight: float) -> tuple[ClickCounts, np.ndarray]:
    """Aggregate by vector. With per-row propensities, clicks are weighted, and all at rank 0."""
    if log.propensities is None:
        return aggregate_clicks(log.vectors, log.ranks, log.clicks)
    top_propensity = log.propensities[log.ranks == log.ranks.min()].mean()
    weights = (top_propensity / log.propensities).clip(max=max_weight)
    return aggregate_clicks(log.vectors, np.zeros_like(log.ranks), log.clicks * weights)


def _average_propensities(propensities: np.ndarray, ranks: np.ndarray) -> list[float]:
    """Return the mean by rank, relative to that of the highest rank; 0 for an absent rank."""
    means = np.bincount(ranks, propensities) / np.bincount(ranks).clip(1)
    return (means / means[ranks.min()]).tolist()


def _select_held_out(has_click: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of a fifth of the clicked queries and a fifth of the others; or of none."""
    is_held_out, rng = np.zeros(len(has_click), bool), np.random.default_rng(seed)
    if np.count_nonzero(has_click) >= MIN_QUERIES_FOR_VALIDATION:
        for stratum in (has_click, ~has_click):
            is_held_out[rng.permutation(np.flatnonzero(stratum))[::VALIDATION_STRIDE]] = True
    return is_held_out


def _apply_estimate(
    learner: LogLearner, estimate: propensity.PropensityEstimate, fallback: LogLearner
) -> LogLearner:
    """Return `learner` with the estimated propensities, or `fallback` if those are unreliable."""
    if reason := estimate.unreliable_reason:
        if isinstance(fallback, DlaLearner):
            log_warning(f"{reason}; {unbiased.DLA_FALLBACK_MESSAGE}")
        if not isinstance(fallback, IpsLearner):
            return fallback
        if not estimate.document_count:
            raise InputError(unbiased.FIXED_ORDER_ERROR)
        log_warning(f"{reason}, so the propensities are imprecise")
    elif rank := estimate.first_imprecise_rank:
        log_warning(f"the examination of rank {rank} is imprecise; see its interval")
    return configured(learner, {"propensities": estimate.examination.tolist()})
