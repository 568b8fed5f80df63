"""Estimates from a click log how good saved rankers are, next to the order that was logged."""

import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import hw3
from experiments.clicks.candidates import score_candidates
from experiments.clicks.comparison import LOGGED_NAME, compare_rankers
from experiments.clicks.feature_log import FeatureLog
from experiments.clicks.groups import factorize_pairs, find_example_rows
from experiments.clicks.propensity import TWO_SOURCES_ERROR
from experiments.clicks.rank_lists import RankLists
from experiments.clicks.settings import EstimatorSettings, LogColumns
from experiments.clicks.training_log import read_training_log
from experiments.console.log import log_warning
from experiments.console.options import get_option_values, pop_settings, reject_unused_options
from experiments.data.schema import ColumnIndex
from experiments.errors import InputError, format_names
from experiments.io.settings import ReadSettings
from experiments.io.sources import DataSource
from experiments.io.tabular.reader import is_table
from experiments.storage.atomic import FilePath, is_path
from experiments.storage.model_file import Json
from experiments.training import Model

SKETCH_KEY, SKETCH_SIZE = "log_sketch", 32  # In a model's settings; see `create_sketch`.

type Models = Mapping[str, Model | FilePath] | Sequence[Model | FilePath] | Model | FilePath


def evaluate(log: object, models: Models, candidates: DataSource = None, **options: Any) -> Json:
    """Estimate each model's DCG of attractiveness from a log, and compare the models in pairs.

    Args:
        log: A table or a frame with one row for each impression, or a LETOR file that has a
            position file.
        models: Models or their files: one, a list, or a dict by name.
        candidates: All documents of the log's queries with their ids and features, whether or
            not they were shown. By default, the models rank the documents of the log.
        **options: The options of `hw3 clicks evaluate`, such as `estimator="ips"`.

    Returns:
        What `--json` prints. Its "results" start with the logged order, and "pairs" has the
        decisions.
    """
    settings = pop_settings(EstimatorSettings, options)
    columns, read_settings = pop_settings(LogColumns, options), pop_settings(ReadSettings, options)
    reject_unused_options(options, {"clicks evaluate": settings})
    if settings.propensities and columns.propensity:
        raise InputError(TWO_SOURCES_ERROR)
    loaded = _load_models(models)
    feature_log = _read_model_features(log, list(loaded.values()), columns, read_settings)
    digests = set(_compute_query_digests(feature_log).tolist())
    trained_names = [name for name, model in loaded.items() if _was_trained_on(model, digests)]
    for name in trained_names:
        log_warning(
            f"{name} was trained on clicks in {feature_log.name}, so its estimate is too high; "
            "evaluate it on another log"
        )
    return evaluate_log(feature_log, loaded, settings, candidates, trained_names=trained_names)


def evaluate_log(
    log: FeatureLog,
    models: Mapping[str, Model],
    settings: EstimatorSettings,
    candidates: DataSource = None,
    is_selected: np.ndarray | None = None,
    trained_names: Collection[str] = (),
) -> Json:
    """Apply `evaluate` to a log that was read; or to its queries in the mask `is_selected`."""
    rerank = _select_lists(log, settings.rerank, candidates is not None)
    rows = slice(None) if is_selected is None else is_selected[log.qids.codes]
    lists, item_vectors = create_rank_lists(log, rerank, settings.k, rows)
    if candidates is not None:
        lists, scores = score_candidates(log, lists, models, candidates)
    else:
        dataset = log.create_dataset()
        scores = {n: model.score_dataset(dataset, n)[item_vectors] for n, model in models.items()}
    is_given = settings.propensities or log.propensities is not None
    estimate = None if is_given else log.propensity_estimate
    if estimate and (reason := estimate.unreliable_reason):
        log_warning(
            f"{reason}: no comparison is decided, and the intervals span all plausible position "
            "biases. Shuffle some pages, or pass --propensities"
        )
    report = compare_rankers(lists, scores, settings, estimate, trained_names)
    report["data"]["has_candidates"] = candidates is not None
    return report | {
        "examination": estimate.examination.tolist() if estimate else settings.propensities,
        "examination_intervals": estimate.intervals if estimate else None,
        "settings": get_option_values(settings) | {"rerank": rerank},
    }


def create_rank_lists(
    log: FeatureLog, rerank: str, cutoff: int, rows: np.ndarray | slice = slice(None)
) -> tuple[RankLists, np.ndarray]:
    """Return the impressions `rows` as lists by "query" or "page", and each item's vector."""
    queries, ranks, vectors = log.qids.codes[rows], log.ranks[rows], log.vectors[rows]
    if ranks.min() >= cutoff:
        raise InputError(f"{log.name}: has no result at the positions 1 to {cutoff}")
    if rerank == "page" and log.pages is not None:
        lists = factorize_pairs(queries, log.pages[rows])
        items = factorize_pairs(lists, ranks)
    else:
        documents = vectors if log.documents is None else log.documents[rows]
        lists, items = _remove_gaps(queries), _remove_gaps(documents)
    rank_lists = RankLists.from_impressions(
        items=items,
        lists=lists,
        queries=_remove_gaps(queries),
        ranks=ranks,
        clicks=log.clicks[rows],
        cutoff=cutoff,
        propensities=None if log.propensities is None else log.propensities[rows],
    )
    return rank_lists, vectors[find_example_rows(items)]


def create_sketch(log: FeatureLog, is_training: np.ndarray) -> list[int]:
    """Return a sample of the digests of the clicked queries in the mask `is_training`.

    A model stores it, so that `evaluate` recognizes the log in any format and row order.
    """
    has_click = np.bincount(log.qids.codes, log.clicks) > 0
    return np.unique(_compute_query_digests(log)[is_training & has_click])[:SKETCH_SIZE].tolist()


def _compute_query_digests(log: FeatureLog) -> np.ndarray:
    """Return a (queries,) CRC of each query's id, impression count and clicked ranks."""
    is_clicked = log.clicks > 0
    clicked_queries, clicked_ranks = log.qids.codes[is_clicked], log.ranks[is_clicked] + 1.0
    sums = [np.bincount(clicked_queries, clicked_ranks**p, log.query_count) for p in (0, 1, 2)]
    keys = zip(log.qids.values, log.qids.count_values(), *sums, strict=True)
    return np.array([zlib.crc32(" ".join(map(str, key)).encode(errors="replace")) for key in keys])


def _was_trained_on(model: Model, digests: set[int]) -> bool:
    """With few impressions, a query's clicks may repeat by chance, so most digests must match."""
    sketch = model.settings.get(SKETCH_KEY, ())
    return len(digests.intersection(sketch)) > len(sketch) / 2


def _remove_gaps(indices: np.ndarray) -> np.ndarray:
    is_used = np.bincount(indices) > 0
    return indices if is_used.all() else (is_used.cumsum(dtype=np.int32) - 1)[indices]


def _select_lists(log: FeatureLog, rerank: str | None, has_candidates: bool) -> str:
    """Resolve the option `rerank`, and validate that the log supports it."""
    if has_candidates and rerank == "page":
        raise InputError("--candidates are the documents of a query, so they need --rerank query")
    rerank = rerank or ("query" if log.has_static_features or has_candidates else "page")
    if rerank == "page" and log.pages is None:
        raise InputError(
            f"{log.name}: does not identify its pages; name their ids with --page, sort each "
            "page's rows, or pass --rerank query if each document has one feature vector"
        )
    if has_candidates and not log.docids:
        raise InputError(f"{log.name}: --candidates needs a table with document ids; see --docid")
    if rerank == "query" and log.docids and not (log.has_static_features or has_candidates):
        raise InputError(
            f"{log.name}: a document's features change between pages, so --rerank query needs "
            "--candidates"
        )
    return rerank


def _load_models(models: Models) -> dict[str, Model]:
    """Return the models by distinct names: their keys, their paths or their algorithms."""
    if isinstance(models, Mapping):
        entries = [(str(name), model) for name, model in models.items()]
    else:
        items: Any = [models] if isinstance(models, Model) or is_path(models) else models
        entries = [(item.algo if isinstance(item, Model) else str(item), item) for item in items]
    if not entries:
        raise InputError("name at least one model")
    loaded, counts = {}, Counter([LOGGED_NAME])
    for name, model in entries:
        counts[name] += 1
        unique_name = name if counts[name] == 1 else f"{name} ({counts[name]})"
        loaded[unique_name] = model if isinstance(model, Model) else hw3.load_model(model)
    return loaded


def _read_model_features(
    source: object, models: Sequence[Model], columns: LogColumns, settings: ReadSettings
) -> FeatureLog:
    """Read the columns that `models` use. Raise if one of them leaks, or is not a feature."""
    if not is_table(source, has_named_columns=True):
        return read_training_log(source, columns, settings)
    schemas = [model.scaling.schema for model in models if model.scaling.schema]
    names = list(dict.fromkeys(name for schema in schemas for name in schema.names))
    categories = [s.names[index] for s in schemas for index in s.categorical_columns]
    kept = [name for model in models for name in model.settings.get("keep", ()) if name in names]
    settings = replace(
        settings, categories=(*settings.categories, *categories), keep=(*settings.keep, *kept)
    )
    has_unnamed = len(schemas) < len(models)
    log = read_training_log(source, columns, settings, None if has_unnamed else names)
    actual_names = log.schema.names if log.schema else ()
    index = ColumnIndex(actual_names)
    if missing := [name for name in names if index.find(name) is None]:
        raise InputError(
            f"{log.name}: a model uses {format_names(missing)}, which is not a feature of this "
            "log: it is ignored, identifies something, or leaks the click or the position; "
            "train without it, or see --keep"
        )
    for model in models:
        if not model.scaling.schema and model.feature_count != len(actual_names):
            raise InputError(
                f"{log.name}: a model takes {model.feature_count} unnamed features, in order, but "
                f"there are {len(actual_names)}: {format_names(actual_names)}; see --ignore and "
                "--keep"
            )
    return log
