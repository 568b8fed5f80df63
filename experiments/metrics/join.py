"""Finds the judgment of each entry of a run, by a sort-merge join on hashed document ids."""

from itertools import count

import numpy as np

from experiments.data.dataset import UNJUDGED
from experiments.errors import InputError
from experiments.io.entries import Entries, format_duplicate_error
from experiments.io.ids import hash_ids

NO_ROW = -1


def join_rows(
    judgments: Entries, query_indices: np.ndarray, document_ids: np.ndarray, run_name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Look up a run's entries, and reject documents that occur twice in a query.

    Args:
        judgments: The labels.
        query_indices: (n,): each entry's index in `judgments.qids`.
        document_ids: (n,), as `encode_ids` returns them.
        run_name: For error messages.

    Returns:
        (n,): each entry's row in `judgments`, or `NO_ROW`; and all the rows of `judgments`, without
        repeated ones and sorted by query.
    """
    judged_ids, query_bits = judgments.document_ids, len(judgments.qids).bit_length()
    for salt in count():  # There is a second iteration only after a hash collision.
        judged_hashes, run_hashes = hash_ids([judged_ids, document_ids], salt)
        judged_keys = _combine_keys(judgments.query_indices, judged_hashes, query_bits)
        run_keys = _combine_keys(query_indices, run_hashes, query_bits)
        judged_rows, judged_duplicates = _argsort_distinct(judged_keys)
        run_rows, run_duplicates = _argsort_distinct(run_keys)
        if np.array_equal(*judged_ids[judged_duplicates]) and np.array_equal(
            *document_ids[run_duplicates]
        ):
            break
    for row in run_duplicates[0, :1]:
        qid = judgments.qids[query_indices[row]]
        raise InputError(format_duplicate_error(run_name, qid, document_ids[row].decode()))
    _validate_duplicate_judgments(judgments, judged_duplicates)

    sorted_keys = judged_keys[judged_rows]
    candidates = run_rows.take(run_keys[run_rows].searchsorted(sorted_keys), mode="clip")
    is_match = run_keys[candidates] == sorted_keys
    is_match &= document_ids[candidates] == judged_ids[judged_rows]
    rows = np.full(len(query_indices), NO_ROW)
    rows[candidates[is_match]] = judged_rows[is_match]
    return rows, judged_rows


def get_labels(judgments: Entries, rows: np.ndarray) -> np.ndarray:
    """Return the labels of the `rows` that `join_rows` gives, with `UNJUDGED` for `NO_ROW`."""
    return np.append(judgments.values, UNJUDGED)[rows]


def _combine_keys(query_indices: np.ndarray, hashes: np.ndarray, query_bits: int) -> np.ndarray:
    """Put the query index in the high bits, so that the keys sort by query."""
    high_bits = query_indices.astype(np.uint64) << np.uint64(64 - query_bits)
    return high_bits | hashes >> np.uint64(query_bits)


def _argsort_distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the distinct keys in ascending order, and (2, m) duplicate pairs."""
    order = np.argsort(keys)
    sorted_keys = keys[order]
    duplicates = np.flatnonzero(sorted_keys[1:] == sorted_keys[:-1])
    distinct = np.delete(order, duplicates) if len(duplicates) else order
    return distinct, order[np.stack([duplicates, duplicates + 1])]


def _validate_duplicate_judgments(judgments: Entries, pairs: np.ndarray) -> None:
    """Qrels may repeat a judgment with the same label. The rows of a dataset may not."""
    is_invalid = np.not_equal(*judgments.values[pairs]) | judgments.is_dataset
    if not is_invalid.any():
        return
    rows = pairs[:, is_invalid.argmax()]
    qid = judgments.qids[judgments.query_indices[rows[0]]]
    document_id = judgments.document_ids[rows[0]].decode()
    if judgments.is_dataset:
        raise InputError(format_duplicate_error(judgments.name, qid, document_id))
    low, high = sorted(judgments.values[rows])
    raise InputError(
        f"{judgments.name}: document {document_id} of query {qid} is judged both {low:g} and "
        f"{high:g}; for subtopics, use python -m experiments.diversity"
    )
