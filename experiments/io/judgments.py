"""Reads relevance labels from any source, for `evaluate`."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.validation import MAX_LABEL
from experiments.errors import InputError
from experiments.io import trec
from experiments.io.converted import is_converted
from experiments.io.decimals import NUMBER_PATTERN
from experiments.io.entries import Entries, is_nested_mapping
from experiments.io.ids import DOCID_NAMES, QID_NAMES, encode_ids, find_id_columns
from experiments.io.json_files import read_json_document, starts_like_json
from experiments.io.settings import ReadRequest
from experiments.io.sources import DataSource, is_query_collection, read_dataset
from experiments.io.tabular.ranking import open_ranking_table
from experiments.io.tabular.reader import get_suffix, is_table
from experiments.io.tabular.table import DataTable
from experiments.storage.atomic import FilePath, is_path, is_special_file

LABEL_NAMES = ("label", "relevance", "rel", "grade", "judgment", "judgement", "score")


def read_judgments(data: DataSource, **options: Any) -> Entries:
    """Read labels and ids, without features.

    Args:
        data: Qrels, {qid: {document: label}} or its JSON file, a LETOR file, a table, a frame or
            `Queries`.
        **options: Those of `ReadSettings`.

    Returns:
        The labels in the source's order, including those of unjudged rows.
    """
    if not is_path(data):
        return _read_source(data, "the judgments", options)
    if Path(data).is_dir() or not is_special_file(Path(data)):
        return _read_source(data, str(data), options)
    with tempfile.TemporaryDirectory() as directory:  # Format detection would consume a pipe.
        temporary_path = Path(directory, Path(data).name)
        temporary_path.write_bytes(Path(data).read_bytes())
        entries = _read_source(temporary_path, str(data), options)
        ids = entries.document_ids  # While the file exists.
        return replace(entries, load_document_ids=lambda: ids)


def read_document_ids(table: DataTable, name: str) -> np.ndarray:
    """Return the (rows,) ids in a column, as `encode_ids` does."""
    column = table.read_ids(name)
    return encode_ids(column.values)[column.codes]


def load_nested_json(source: Any) -> Any:
    """Return the content of a `.json` file unless that is a table, and otherwise `source`."""
    if not (is_path(source) and get_suffix(source) == ".json" and starts_like_json(source)):
        return source
    document = read_json_document(source)
    has_records = isinstance(document, list) and any(isinstance(row, dict) for row in document)
    return source if document is None or has_records else document


def _read_source(data: DataSource, name: str, options: dict[str, Any]) -> Entries:
    is_file, data = is_path(data), load_nested_json(data)
    request = ReadRequest(**options, read_features=False)
    if is_nested_mapping(data):
        qrels = Entries.from_mapping(name, data, "labels")
    elif is_file and not is_path(data):
        raise InputError(f"{name}: expected JSON of the form {{qid: {{document: label}}}}")
    elif is_path(data) and not request.label and _is_qrels(data):
        qrels = replace(trec.read_qrels(data), name=name)
    elif not is_table(data, bool(request.qid or request.label)):
        return _read_dataset_labels(data, name, options)
    else:
        table = open_ranking_table(data, request, keep_text=True)
        if request.qid or request.label or not (names := _find_qrels_columns(table)):
            return _read_table_labels(table, name, options)
        qrels = _read_qrels_table(table, name, *names)
    if qrels.values.max() > MAX_LABEL:
        raise InputError(f"{name}: label {qrels.values.max():g} is above {MAX_LABEL}")
    return qrels


def _find_qrels_columns(table: DataTable) -> tuple[str, str, str] | None:
    """Return the qid, docid and label columns of a table that has no others, as BEIR's qrels."""
    names = [name for name in table.column_names if name.lower() not in ("iteration", "q0", "")]
    roles = [find_id_columns(names, known) for known in (QID_NAMES, DOCID_NAMES, LABEL_NAMES)]
    if len(names) != 3 or not all(roles):
        return None
    [qid], [docid], [label] = roles
    is_run = label.lower() == "score" and (table.read_numbers(label) % 1 > 0).any()
    return None if is_run else (qid, docid, label)


def _read_qrels_table(table: DataTable, name: str, qid: str, docid: str, label: str) -> Entries:
    qids, ids = table.read_ids(qid), read_document_ids(table, docid)
    labels = table.read_numbers(label).astype(np.float64)
    if not (is_finite := np.isfinite(labels)).all():
        table.reject_row(is_finite.argmin(), f"{label!r} is empty or not finite")
    return Entries(name, qids.values, qids.codes, labels, lambda: ids)


def _read_table_labels(table: DataTable, name: str, options: dict[str, Any]) -> Entries:
    dataset = read_dataset(table, **options, read_features=False)
    roles = [table.find_column(options[role]) for role in ("qid", "label")]
    other_names = (column for column in table.column_names if column not in roles)
    docid = table.find_column(options.get("docid"), *find_id_columns(other_names, DOCID_NAMES))
    entries = replace(_create_entries(dataset, name), table=table)
    if docid is None:
        return entries
    return replace(entries, load_document_ids=lambda: read_document_ids(table, docid))


def _read_dataset_labels(data: DataSource, name: str, options: dict[str, Any]) -> Entries:
    # `Queries` hides unjudged rows, but they keep their ranks here.
    dataset = getattr(data, "source", None) if is_query_collection(data) else None
    if dataset is None:
        dataset = read_dataset(data, **options, read_features=False, keep_comments=is_path(data))
    return _create_entries(dataset, name)


def _create_entries(dataset: QueryDataset, name: str) -> Entries:
    def load_document_ids() -> np.ndarray:
        ids = np.array(dataset.get_document_ids(), object)
        return encode_ids(dataset.to_source_order(ids).tolist())

    query_indices = dataset.to_source_order(dataset.query_indices)
    labels = dataset.to_source_order(dataset.labels).astype(np.float64)
    qids = list(dataset.qids)
    return Entries(name, qids, query_indices, labels, load_document_ids, is_dataset=True)


def _is_qrels(path: FilePath) -> bool:
    """Decide by the content, since MS MARCO's qrels are named .tsv and have no header."""
    if is_converted(path):
        return False
    is_named_like_table = is_table(path)
    if is_named_like_table and get_suffix(path) != ".tsv":
        return False
    lines = trec.read_first_lines(path, 2 if is_named_like_table else 1) or [[]]
    if trec.is_run_line(lines[0]):
        raise InputError(f"{path}: is a run; give the judgments first, and the run after them")
    return all(
        len(tokens) in (3, 4)
        and NUMBER_PATTERN.fullmatch(tokens[-1])
        and not {":", "#"} & set(tokens[1])
        for tokens in lines
    )
