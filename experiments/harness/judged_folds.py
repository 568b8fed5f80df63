"""Validates an experiment's data against its qrels, and leaves unjudged queries out of metrics."""

from dataclasses import replace

import numpy as np

from experiments.data.folds import FoldedDataset, Split
from experiments.errors import InputError
from experiments.metrics.join import NO_ROW
from experiments.metrics.qrels import Qrels


def restrict_to_judged(data: FoldedDataset, qrels: Qrels) -> tuple[FoldedDataset, list[str]]:
    """Drop the queries that `qrels` lacks from validation and test, as `evaluate` does.

    Returns:
        The remaining folds, and warnings about the differences between the data and the qrels.

    Raises:
        InputError: They share no qid or no document, or a fold has no judged test query.
    """
    dataset, entries = data.dataset, qrels.entries
    matches = qrels.find_queries(list(dataset.qids))
    if not (is_judged := matches >= 0).any():
        raise InputError(
            f"{data.name}: none of its qids, such as {dataset.qids[0]!r}, is in {entries.name}, "
            f"which has {entries.qids[0]!r}"
        )
    warnings = _compare_labels(data, qrels, np.flatnonzero(is_judged))
    if unjudged := [dataset.qids[index] for index in np.flatnonzero(~is_judged).tolist()]:
        warnings.append(
            f"{entries.name} lacks {len(set(unjudged)):,} of the data's queries, such as "
            f"{unjudged[0]!r}; they are trained on, but not validated or tested"
        )
    tested = [
        matches[splits["test"].indices] for splits in data.splits.values() if "test" in splits
    ]
    if tested and (untested := np.setdiff1d(range(len(entries.qids)), np.concatenate(tested))).size:
        warnings.append(
            f"{len(untested):,} of the queries in {entries.name} are in no test set, such as "
            f"{entries.qids[untested[0]]!r}; they are left out, but `evaluate` counts them as 0"
        )
    folds: dict[int, dict[str, Split]] = {}
    for number, splits in data.splits.items():
        folds[number] = {}
        for role, split in splits.items():
            if role == "train" or (is_kept := is_judged[split.indices]).all():
                folds[number][role] = split
            elif is_kept.any():
                folds[number][role] = split.select(is_kept, dataset.lengths)
            elif role == "test":
                raise InputError(f"{split.name}: none of its queries is in {entries.name}")
    return replace(data, splits=folds), warnings


def _compare_labels(data: FoldedDataset, qrels: Qrels, indices: np.ndarray) -> list[str]:
    """Raise if no row of the queries at `indices` is judged. Warn if their labels differ."""
    dataset, entries = data.dataset, qrels.entries
    judged = qrels.judge(dataset, indices)
    if (judged.qrels_rows == NO_ROW).all():
        raise InputError(
            f"{data.name}: none of its documents, such as {judged.document_ids[0].decode()!r}, is "
            f"in {entries.name}, which has {entries.document_ids[0].decode()!r}; ids come from a "
            "table's --docid column, or from the comment on a LETOR row"
        )
    differs = ~np.isclose(judged.judgments.labels, dataset.labels[dataset.get_rows(indices)])
    if not differs.any():
        return []
    qid = dataset.qids[indices[judged.judgments.segments.query_indices[differs.argmax()]]]
    return [
        f"{differs.sum():,} rows have another label in {entries.name}, or none, such as document "
        f"{judged.document_ids[differs.argmax()].decode()!r} of query {qid!r}; training uses the "
        "data's labels, and the metrics use the qrels"
    ]
