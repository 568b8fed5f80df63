"""Joins a log with all the candidates of its queries, including those that it never showed."""

from collections.abc import Mapping

import numpy as np

from experiments.clicks.feature_log import FeatureLog
from experiments.clicks.rank_lists import RankLists
from experiments.console.log import log_warning
from experiments.data.dataset import QueryDataset
from experiments.errors import InputError, format_names
from experiments.io.ids import escape_ids
from experiments.io.sources import DataSource, get_source_name
from experiments.io.tabular.reader import is_table
from experiments.training import Model, Part


def score_candidates(
    log: FeatureLog, lists: RankLists, models: Mapping[str, Model], candidates: DataSource
) -> tuple[RankLists, dict[str, np.ndarray]]:
    """Score the candidates, and add those that the log lacks to its lists.

    Args:
        log: A log with document ids.
        lists: Its lists by query, whose items are its documents.
        models: The rankers, by name.
        candidates: A table with the log's id columns, or a LETOR file with ids in its comments.

    Returns:
        The extended lists, and each model's (items,) scores. A document that is not a candidate
        has the score -inf.
    """
    assert log.schema and log.docids
    qid, docid = (log.schema.qid, log.schema.docid) if is_table(candidates) else (None, None)
    scores = {}
    for name, model in models.items():
        dataset = model.read(candidates, keep_comments=True, qid=qid, docid=docid)
        scores[name] = model.score(Part.of(dataset, model.scaling))
    rows, items, added_lists = _match_candidates(log, lists, dataset, get_source_name(candidates))
    lists, order = lists.add_unshown_items(added_lists)
    for name, values in scores.items():
        item_scores = np.full(len(order), -np.inf, np.float32)
        item_scores[items] = values[rows]
        scores[name] = item_scores[order]
    return lists, scores


def _match_candidates(
    log: FeatureLog, lists: RankLists, dataset: QueryDataset, source_name: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows of the log's queries, their items, and the query of each new item."""
    assert log.docids
    if missing := sorted(set(log.qids.values).difference(dataset.qids)):
        raise InputError(
            f"{source_name}: has no candidates for {len(missing):,} of the log's "
            f"{log.query_count:,} queries: {format_names(missing, 3)}"
        )
    code_by_qid = {qid: code for code, qid in enumerate(log.qids.values)}
    queries = np.array([code_by_qid.get(qid, -1) for qid in dataset.qids])[dataset.query_indices]
    logged_keys = zip(lists.item_queries.tolist(), escape_ids(log.docids.tolist()), strict=True)
    item_by_key = {key: item for item, key in enumerate(logged_keys)}
    logged_count, docids = len(log.docids), escape_ids(dataset.get_document_ids())
    rows = np.flatnonzero(queries >= 0)
    keys = zip(queries[rows].tolist(), (docids[row] for row in rows.tolist()), strict=True)
    items = np.array([item_by_key.setdefault(key, len(item_by_key)) for key in keys])
    unmatched_count = logged_count - len(np.unique(items[items < logged_count]))
    if unmatched_count:
        message = (
            f"{source_name}: {unmatched_count:,} of the log's {logged_count:,} documents are not "
            "among the candidates"
        )
        if unmatched_count > logged_count / 2:
            raise InputError(f"{message}; both must have the same document ids")
        log_warning(f"{message}, so no model ranks them")
    added_queries = [query for query, _ in list(item_by_key)[logged_count:]]
    return rows, items, np.array(added_queries, np.int32)
