"""Runs with three columns, which can hold row numbers, ranks or scores."""

from pathlib import Path

import numpy as np

from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.io import trec
from experiments.io.entries import Entries
from experiments.metrics.segments import enumerate_segments
from experiments.metrics.settings import LAYOUT_HELP, THREE_COLUMN_LAYOUTS


def detect_layout(judgments: Entries, run: Entries, numbered_run: Entries) -> str:
    """Return the only key of `THREE_COLUMN_LAYOUTS` that fits a file, or raise `InputError`.

    Args:
        judgments: The labels.
        run: The file's entries, after `align_run_ids`.
        numbered_run: The same, with the second column as it is in the file.
    """
    row_error = None
    try:
        order_ranklib_scores(judgments, numbered_run)
    except InputError as error:
        row_error = error
    has_row_numbers = row_error is None
    try:
        has_document_ids = not judgments.is_dataset or judgments.shares_documents(run)
    except InputError:  # Row numbers may resemble ids that have lost their leading zeros.
        if not has_row_numbers:
            raise
        has_document_ids = True
    has_integers = not (run.values % 1).any()
    if has_integers and Path(run.name).is_file():
        has_integers = trec.read_first_lines(run.name, 1)[0][2].isdecimal()  # "1.0" is a score.
    has_ranks = has_integers and _are_consecutive(run)

    if has_row_numbers and not has_document_ids and not has_ranks:
        return "ranklib"
    if not has_row_numbers and has_document_ids and not has_integers:
        return "score"
    if not has_row_numbers and has_document_ids and has_ranks:
        columns = THREE_COLUMN_LAYOUTS["rank"]
        log_warning(f"{run.name} is read as {columns}, with the lowest rank first")
        return "rank"
    if row_error and not has_document_ids:
        if not has_ranks and all(map(bytes.isdigit, run.document_ids.tolist())):
            raise row_error
        raise InputError(
            f"{run.name}: its second column names no row or document of {judgments.name}"
        )
    raise InputError(
        f"{run.name}: its three columns fit several layouts; select one with --layout "
        f"(in Python, layout=...): {LAYOUT_HELP}"
    )


def order_ranklib_scores(judgments: Entries, run: Entries) -> np.ndarray:
    """Return the (rows,) scores of a run of `QID ROW SCORE`, in the row order of `judgments`."""
    validate_score_count(judgments, run.name, len(run), len(judgments))
    judged_indices = judgments.find_queries(run.qids)
    if judged_indices.min() < 0:
        qid = run.qids[judged_indices.argmin()]
        raise InputError(f"{run.name}: has the qid {qid}, which is not in {judgments.name}")
    query_indices = judged_indices[run.query_indices]
    expected_lengths = np.bincount(judgments.query_indices)
    lengths = np.bincount(query_indices, minlength=len(expected_lengths))
    for index in np.flatnonzero(lengths != expected_lengths):
        raise InputError(
            f"{run.name}: has {lengths[index]} scores for qid {judgments.qids[index]}, "
            f"but the data has {expected_lengths[index]} rows"
        )
    try:
        row_numbers = run.document_ids.astype(np.int64)
    except ValueError, OverflowError:
        raise InputError(f"{run.name}: its second column does not hold row numbers") from None
    order, judged_order = np.lexsort((row_numbers, query_indices)), judgments.argsort_by_query()
    zero_based = row_numbers[order] - min(int(row_numbers.min()), 1)
    # Rows are numbered within each query or within the file, or all have the same number.
    numberings = enumerate_segments(lengths)[1], judged_order, 0
    if not any((zero_based == numbering).all() for numbering in numberings):
        raise InputError(f"{run.name}: its second column does not count each query's rows from 0")
    scores = np.empty(len(order))
    scores[judged_order] = run.values[order]
    return scores


def validate_score_count(
    judgments: Entries, run_name: str, score_count: int, *allowed_counts: int
) -> None:
    """Raise `InputError` unless `score_count` scores can be matched to `judgments` by row."""
    if not judgments.is_dataset:
        raise InputError(
            f"{run_name}: names no documents, so it cannot be matched with the qrels in "
            f"{judgments.name}; give a run of {trec.RUN_LAYOUT}"
        )
    if score_count not in allowed_counts:
        raise InputError(
            f"{run_name}: has {score_count} scores, but the data has {len(judgments)} rows"
        )


def _are_consecutive(run: Entries) -> bool:
    """Return whether the values count up in each query, all from 0 or all from 1."""
    _, positions = enumerate_segments(np.bincount(run.query_indices))
    first_values = run.values[run.argsort_by_query()] - positions
    return first_values[0] in (0, 1) and bool((first_values == first_values[0]).all())
