"""Reads a table of judged or unjudged rows as a `QueryDataset`."""

import re
import shlex
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from experiments.console.log import log_warning
from experiments.data.dataset import UNJUDGED, QueryDataset
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn
from experiments.data.time_splits import TIME_EXTRA
from experiments.data.validation import MAX_LABEL, NEGATIVE_LABEL_HINT
from experiments.data.weights import attach_weights
from experiments.errors import InputError, format_names
from experiments.io.ids import DOCID_NAMES, QID_NAMES, find_id_columns, is_id_name
from experiments.io.settings import ReadRequest
from experiments.io.tabular.encoding import describe_unknown_categories, encode_columns
from experiments.io.tabular.leaks import drop_leaking_columns, is_id_like
from experiments.io.tabular.matrix import DenseFeatures
from experiments.io.tabular.reader import read_table
from experiments.io.tabular.table import DataTable

MIN_QUERIES_FOR_ID_CHECK = 10  # With fewer, a real category may well have one value per query.
_PANDAS_INDEX_NAME = re.compile(r"|Unnamed: 0|__index_level_\d+__")
_TOTALS_QID = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


def open_ranking_table(data: Any, request: ReadRequest, keep_text: bool = False) -> DataTable:
    """Call `read_table` for `request`. With `keep_text`, every cell of a CSV file stays as is."""
    schema = request.schema or Schema((), ())
    expected_names = (request.qid, request.label, schema.qid, schema.label, *schema.names)
    docid = request.docid or schema.docid
    text_columns = [request.qid or schema.qid, docid, *request.categories]
    text_columns += QID_NAMES if schema.qid else ()
    text_columns += [schema.names[index] for index in schema.categorical_columns]
    if request.keep_comments and not docid:
        text_columns += DOCID_NAMES
    table = read_table(
        data,
        decimal=request.decimal,
        encoding=request.encoding,
        expected_names=list(filter(None, expected_names)),
        text_columns=None if keep_text else list(filter(None, text_columns)),
    )
    table.date_order = request.date_order or table.date_order
    return table


def read_table_dataset(data: Any, request: ReadRequest) -> QueryDataset:
    """Read a file, a frame or a `DataTable`, and group its rows by the qid column, if any."""
    table = open_ranking_table(data, request)
    qid, label, docid = _find_role_columns(table, request)
    qids = _read_qids(table, qid) if qid else None
    labels = np.zeros(len(table))
    if label and request.read_labels:
        labels = _read_labels(table, label, request.negative_labels)
    weights, times = _find_training_columns(table, request)
    features: DenseFeatures = np.zeros((len(table), 0), np.float32)
    schema = request.schema or Schema((), ())
    if request.read_features:
        excluded = {qid, label} | ({weights, times} - set(map(table.find_column, request.keep)))
        if not request.schema:
            docid = docid or find_integer_docid_column(table, request, excluded)
        # Rows that are only scored keep their precision, so no score depends on the row count.
        features, schema = _encode_features(
            table, request, {*excluded, docid}, qids, labels, round_large=request.read_labels
        )
        if not request.schema:
            schema = replace(schema, qid=qid, label=label, docid=docid)
    document_ids = None
    if request.keep_comments:
        docid = docid or _guess_docid_column(table, {qid, label, *schema.names})
        with nullcontext() if request.requires_ids else suppress(InputError):
            document_ids = table.read_ids(docid).tolist() if docid else None
    extras = {
        name: table.read_numbers(table.require_column(name, "--baseline")).astype(np.float64)
        for name in request.extra_columns
    }
    if times:
        extras[TIME_EXTRA] = _read_finite_numbers(table, times)
    dataset = QueryDataset.from_rows(
        features, labels, qids, table.name, comments=document_ids, schema=schema, extras=extras
    )
    if not weights:
        return dataset
    values = _read_finite_numbers(table, weights)
    return attach_weights(dataset, values, f"{table.name}, column {weights!r}")


def read_features(
    table: DataTable,
    request: ReadRequest,
    excluded: Collection[str | None] = (),
    qids: TextColumn | None = None,
    labels: np.ndarray | None = None,
) -> tuple[np.ndarray, Schema]:
    """Encode the columns of `request.schema`; or, without one, all columns that have no other role.

    Args:
        table: The source.
        request: Its `schema`, `ignore`, `categories`, `keep` and `feature_count` are used.
        excluded: The exact names of further columns that are not features.
        qids: If given, a copy of them is left out, and other text that identifies the query is
            rejected.
        labels: If given, a column `weight` that depends only on the label is left out.

    Returns:
        The (rows, features) matrix in the table's row order, and its schema.
    """
    features, schema = _encode_features(table, request, excluded, qids, labels, round_large=False)
    return np.asarray(features), schema


def _encode_features(
    table: DataTable,
    request: ReadRequest,
    excluded: Collection[str | None],
    qids: TextColumn | None,
    labels: np.ndarray | None,
    round_large: bool,
) -> tuple[DenseFeatures, Schema]:
    if request.schema:
        features, schema = encode_columns(table, schema=request.schema, round_large=round_large)
        if unknown := "; ".join(describe_unknown_categories(table, features, schema)):
            log_warning(f"{table.name}: categories new since training count as missing: {unknown}")
        return features, schema
    if "" in table.column_names[1:]:
        number = table.column_names.index("", 1) + 1
        raise InputError(f"{table.name}: column {number} holds values, but has no name")
    excluded = {*excluded, *(table.require_column(name, "--ignore") for name in request.ignore)}
    names = [name for name in list_data_columns(table) if name not in excluded]
    if not names:
        raise InputError(f"{table.name}: no column is left to be a feature")
    declared = [table.require_column(name, "--categories") for name in request.categories]
    features, schema = encode_columns(
        table, names, categories=declared, reject_ids=True, round_large=round_large
    )
    keep = {*declared, *(table.require_column(name, "--keep") for name in request.keep)}
    if request.feature_count != len(names):  # A model of unnamed features may take all of them.
        features, schema = drop_leaking_columns(
            features, schema, qids, labels, keep=keep, source_name=table.name
        )
        names = list(schema.names)
    if request.feature_count not in (None, len(names)):
        raise InputError(
            f"{table.name}: the model takes {request.feature_count} unnamed features, in order, "
            f"but there are {len(names)}: {format_names(names)}; exclude some with --qid, --label "
            "or --ignore"
        )
    _check_for_id_features(table, schema, keep, qids)
    return features, schema


def list_data_columns(table: DataTable) -> list[str]:
    """Return the names of all columns, except those of an index that pandas wrote."""
    return [name for name in table.column_names if not _PANDAS_INDEX_NAME.fullmatch(name)]


def _find_role_columns(table: DataTable, request: ReadRequest) -> list[str | None]:
    """Return the exact names of the qid, label and docid columns; None for an absent one."""
    schema = request.schema or Schema((), ())
    if request.read_labels and not (
        (request.qid or schema.qid) and (request.label or schema.label)
    ):
        raise InputError(
            f"{table.name}: say which columns hold the query and the label, with --qid COLUMN and "
            "--label COLUMN (in Python, qid= and label=); its columns are "
            f"{format_names(table.column_names)}"
        )
    columns = []
    for role in ("qid", "label", "docid"):
        name = getattr(request, role) or getattr(schema, role)
        is_required = getattr(request, role) or (request.read_labels and role != "docid")
        columns.append(
            table.require_column(name, f"--{role}") if is_required else table.find_column(name)
        )
    if columns[0] is None:  # Rows to score may name their qid column differently, or have none.
        reserved = {*columns, *map(table.find_column, (*schema.names, *request.ignore))}
        names = [name for name in table.column_names if name not in reserved]
        columns[0] = next(iter(find_id_columns(names, QID_NAMES)), None) if schema.qid else None
    if columns[0] and columns[0] == columns[1]:
        raise InputError(f"{table.name}: {columns[0]!r} cannot be both the qid and the label")
    return columns


def _find_training_columns(table: DataTable, request: ReadRequest) -> tuple[str | None, str | None]:
    """Return the exact names of the columns of weights and of times; None for an absent one."""
    weights = table.find_column(request.weight)
    if request.weight and not request.schema:  # Validation and test tables need no weights.
        weights = table.require_column(request.weight, "--weight")
    return weights, request.split_by and table.require_column(request.split_by, "--split-by")


def _read_finite_numbers(table: DataTable, name: str) -> np.ndarray:
    values = table.read_numbers(name).astype(np.float64)
    if not (is_finite := np.isfinite(values)).all():
        table.reject_row(is_finite.argmin(), f"{name!r} is empty or not finite")
    return values


def _guess_docid_column(table: DataTable, excluded: set[str | None]) -> str | None:
    """Return the column with the most specific name for document ids."""
    names = (name for name in table.column_names if name not in excluded)
    return next(iter(find_id_columns(names, DOCID_NAMES)), None)


def find_integer_docid_column(
    table: DataTable, request: ReadRequest, excluded: set[str | None]
) -> str | None:
    """Return a column of integer document ids, which must not be learned from; or None."""
    named = (*request.categories, *request.ignore, *request.keep)
    reserved = {*excluded, *map(table.find_column, named)}
    for name in find_id_columns(table.column_names, DOCID_NAMES):
        if name in reserved or table.is_categorical(name):
            continue
        values = table.read_inferred(name)
        if not (isinstance(values, np.ndarray) and np.array_equal(values, np.floor(values))):
            continue
        # A column such as `url` may count a field's matching terms, which ids far exceed.
        if is_id_name(name) or name.lower().startswith("doc") or values.max() >= 1000:
            log_warning(f"{table.name}: {name!r} is read as document ids, and not as a feature")
            return name
    return None


def _check_for_id_features(
    table: DataTable, schema: Schema, declared: Collection[str], qids: TextColumn | None
) -> None:
    """Reject a category that identifies the query, and warn about numbers named like ids."""
    for name, categories in zip(schema.names, schema.categories, strict=True):
        flag = f"--ignore {shlex.quote(name)}"
        if categories is None:
            if is_id_like(name) and name not in declared:
                log_warning(
                    f"{table.name}: {name!r} is used as a number; if it is an id, pass {flag}, "
                    f"or --categories {shlex.quote(name)}"
                )
        elif (
            qids is not None
            and name not in declared
            and len(categories) == len(qids.values) >= MIN_QUERIES_FOR_ID_CHECK
            and np.array_equal(table.read_text(name).codes, qids.codes)
        ):
            raise InputError(
                f"{table.name}: {name!r} holds one text for each query, so it looks like an id; "
                f"leave it out with {flag} (in Python, ignore=[{name!r}])"
            )


def _read_qids(table: DataTable, name: str) -> TextColumn:
    qids, last_row = table.read_ids(name), len(table) - 1
    last_row_is_own_query = 0 < last_row == np.argmax(qids.codes == qids.codes[last_row])
    if last_row_is_own_query and _TOTALS_QID.fullmatch(qids.values[-1]):
        table.reject_row(last_row, f"{qids.values[-1]!r} looks like a row of totals; delete it")
    return qids


def _read_labels(table: DataTable, name: str, negative_labels: str | None) -> np.ndarray:
    labels = table.read_numbers(name).astype(np.float64)
    if (is_large := labels > MAX_LABEL).any():
        row = is_large.argmax()
        table.reject_row(row, f"label {labels[row]:g} is above the limit of {MAX_LABEL}")
    is_judged = labels >= 0
    if not negative_labels and not is_judged.all():
        row = is_judged.argmin()
        subject = "an empty label" if np.isnan(labels[row]) else f"label {labels[row]:g}"
        table.reject_row(row, f"{subject} {NEGATIVE_LABEL_HINT}")
    return np.where(is_judged, labels, 0 if negative_labels == "irrelevant" else UNJUDGED)
