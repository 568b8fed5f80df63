"""Validates that a run without matching ids lists the judged rows in the same order."""

import hashlib
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from experiments.data.schema import ColumnIndex
from experiments.errors import InputError
from experiments.io.entries import Entries
from experiments.io.id_formats import MAX_EXACT_INTEGER
from experiments.io.ids import DOCID_NAMES, find_id_columns
from experiments.io.tabular.frames import FrameTable
from experiments.io.tabular.table import DataTable

ID_OPTIONS_HINT = "name the id columns with --docid, --run-docid and --run-qid"
ROW_ORDER_HINT = f"{ID_OPTIONS_HINT}, or pass --row-order if the rows are in the same order"
_RANK_NAME = re.compile(r"(.*_)?(rank(ing)?|pos(ition)?)(_\d+)?")
_INDEX_NAME = re.compile(r"|index|Unnamed: 0|__index_level_0__")  # As pandas writes its index.


def validate_row_order(
    table: DataTable,
    scores: np.ndarray,
    judgments: Entries,
    rows: np.ndarray,
    checked_names: Collection[str | None],
) -> None:
    """Raise `InputError` if any column suggests that a run's rows are in another order.

    Columns are compared by their values, so that their names do not matter.

    Args:
        table: The run.
        scores: (n,): its scores.
        judgments: The labels, and the table that they came from, if any.
        rows: (n,): the row of `judgments` that each row of the run is taken to be.
        checked_names: The run's columns to skip.
    """
    query_indices = judgments.query_indices[rows]
    is_confirmed = suggests_ranking = has_unsorted_index = False
    names = [name for name in _list_unique_names(table) if name not in checked_names]
    judged_columns = _index_judged_columns(judgments, rows) if names else {}
    for name in names:
        if _is_rank_name(name):
            suggests_ranking = True
            continue
        if (keys := _read_keys(table, name)) is None:
            continue
        candidates = judged_columns.get(_digest_values(keys), [])
        if any(np.array_equal(keys, judged_keys) for judged_keys in candidates):
            is_confirmed |= _varies_within_query(keys, query_indices)
        elif candidates:
            reason = f"{name!r} is not in the row order of {judgments.name}; {ROW_ORDER_HINT}"
            table.reject_row(np.argmax(keys != candidates[0]), reason)
        elif _INDEX_NAME.fullmatch(name):
            has_unsorted_index |= bool((np.diff(keys) < 0).any())
        elif could_hold_ids(table, name, query_indices):
            suggests_ranking = True
            if _has_ids(judgments):
                raise InputError(
                    f"{table.name}: {name!r} could hold document ids, but they are not those of "
                    f"the rows of {judgments.name}; {ROW_ORDER_HINT}"
                )
    is_sorted = suggests_ranking and _is_sorted_by_score(scores, query_indices)
    if (is_sorted or has_unsorted_index) and not is_confirmed:
        raise InputError(
            f"{table.name}: {'is sorted by score' if is_sorted else 'has an unsorted index'}, and "
            f"shares no document ids with {judgments.name}; {ROW_ORDER_HINT}"
        )


def validate_pandas_index(run: Any, judgments: Entries) -> None:
    """Raise `InputError` if the index of a pandas object shows that its rows were reordered."""
    if not hasattr(run, "iloc") or run.index.is_monotonic_increasing:
        return
    table = judgments.table
    judged_index = getattr(table.frame, "index", None) if isinstance(table, FrameTable) else None
    if judged_index is None or not run.index.equals(judged_index):
        raise InputError(
            f"the run's index is not in the row order of {judgments.name}; restore that order, "
            "or pass row_order=True if the rows are in the same order"
        )


def could_hold_ids(table: DataTable, name: str, query_indices: np.ndarray) -> bool:
    """Return whether a column has text or integers that are distinct within each query.

    Ranks and row numbers are not ids, unless the column is named like ids.
    """
    if (
        _is_rank_name(name)
        or _INDEX_NAME.fullmatch(name)
        or (keys := _read_keys(table, name)) is None
    ):
        return False
    if keys.dtype == np.float32:
        return False
    if keys.dtype == np.float64 and not find_id_columns([name], DOCID_NAMES):
        is_ranks = keys.min() in (0, 1) and keys.max() <= np.bincount(query_indices).max()
        if is_ranks or _counts_rows(keys):
            return False
    return is_unique_in_queries(table.read_text(name).codes, query_indices)


def is_unique_in_queries(codes: np.ndarray, query_indices: np.ndarray) -> bool:
    """Return whether no query has one of the (rows,) `codes` of a `TextColumn` twice."""
    pairs = np.sort(query_indices.astype(np.int64) * (len(codes) + 1) + codes)
    return bool((pairs[1:] != pairs[:-1]).all())


def is_row_counter(table: DataTable, name: str) -> bool:
    """Return whether a column holds 0, 1, 2, ... or 1, 2, 3, ..."""
    return (keys := _read_keys(table, name)) is not None and _counts_rows(keys)


def _counts_rows(keys: np.ndarray) -> bool:
    return keys[0] in (0, 1) and bool((np.diff(keys) == 1).all())


def _is_rank_name(name: str) -> bool:
    return bool(_RANK_NAME.fullmatch(ColumnIndex.normalize_name(name)))


def _list_unique_names(table: DataTable) -> list[str]:
    return [name for name in table.column_names if table.column_names.count(name) == 1]


def _read_keys(table: DataTable, name: str) -> np.ndarray | None:
    """Return (rows,) values that are equal where cells are; or None for a column of lists.

    The dtype is float64 for integers, int64 for hashed text or huge numbers,
    and float32 for other numbers, whose last digits may not survive a text file.
    """
    with suppress(InputError):
        numbers = table.read_numbers(name)
        if not (np.abs(numbers.astype(np.float64)) > MAX_EXACT_INTEGER).any():
            return _to_keys(numbers)
    with suppress(InputError):
        column = table.read_text(name)
        return np.array([*map(hash, column.values), -1], np.int64)[column.codes]
    return None


def _to_keys(numbers: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(numbers.astype(np.float64), nan=-0.5).clip(-1e38, 1e38) + 0.0
    return values if (values == np.floor(values)).all() else values.astype(np.float32)


def _digest_values(keys: np.ndarray) -> bytes:
    """Return a digest that does not depend on the order of `keys`."""
    return hashlib.sha256(np.sort(keys).tobytes()).digest()


def _index_judged_columns(judgments: Entries, rows: np.ndarray) -> dict[bytes, list[np.ndarray]]:
    """Return the keys of the judgments' columns, by `_digest_values`."""
    columns: list[np.ndarray | None] = [_to_keys(judgments.values)]
    if (table := judgments.table) is not None:
        columns += [_read_keys(table, name) for name in _list_unique_names(table)]
    else:
        qids = np.array(judgments.qids, object)[judgments.query_indices].tolist()
        for ids in (qids, judgments.decode_document_ids(np.arange(len(judgments)))):
            try:
                columns.append(_to_keys(np.array(ids, np.float64)))
            except ValueError:
                columns.append(np.array(list(map(hash, ids)), np.int64))
    by_digest: dict[bytes, list[np.ndarray]] = {}
    for keys in (column[rows] for column in columns if column is not None):
        by_digest.setdefault(_digest_values(keys), []).append(keys)
    return by_digest


def _has_ids(judgments: Entries) -> bool:
    table = judgments.table
    return judgments.has_document_ids or (
        table is not None
        and any(
            could_hold_ids(table, n, judgments.query_indices) for n in _list_unique_names(table)
        )
    )


def _varies_within_query(keys: np.ndarray, query_indices: np.ndarray) -> bool:
    order = np.argsort(query_indices, stable=True)
    return bool(((np.diff(keys[order]) != 0) & (np.diff(query_indices[order]) == 0)).any())


def _is_sorted_by_score(scores: np.ndarray, query_indices: np.ndarray) -> bool:
    order = np.argsort(query_indices, stable=True)
    steps = np.diff(scores[order])[np.diff(query_indices[order]) == 0]
    return bool((steps <= 0).all() and (steps < 0).any())
