"""Reads any supported source of ranking data as a `QueryDataset`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from experiments.data.dataset import QueryDataset
from experiments.data.features import Features, as_features
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn
from experiments.data.time_splits import attach_times
from experiments.data.validation import as_labels
from experiments.data.weights import attach_weights
from experiments.errors import InputError
from experiments.io.converted import is_converted, read_converted
from experiments.io.letor.reader import read_letor
from experiments.io.settings import TABLE_OPTIONS, ReadRequest
from experiments.io.tabular.encoding import encode_columns
from experiments.io.tabular.frames import FrameTable, is_frame
from experiments.io.tabular.leaks import drop_leaking_columns
from experiments.io.tabular.ranking import list_data_columns, read_table_dataset
from experiments.io.tabular.reader import is_table
from experiments.io.tabular.table import DataTable
from experiments.storage.atomic import is_path

type DataSource = Any  # A path, a frame, a matrix, a `QueryDataset`, or a collection of `Query`.


def read_dataset(data: DataSource, **options: Any) -> QueryDataset:
    """Read ranking data.

    Args:
        data: A LETOR file, a table, a converted directory, a frame, `Queries` or any collection
            of `Query`. A matrix is accepted if no labels are needed.
        **options: The fields of `ReadRequest`.

    Returns:
        The dataset, including any unjudged rows.
    """
    request, name = ReadRequest(**options), get_source_name(data)
    if is_query_collection(data):
        request.reject_options(TABLE_OPTIONS, name, "a table")
        return QueryDataset.from_queries(data)
    if is_converted(data):
        return read_converted(data, request)
    expects_table = bool(request.qid or request.label or (request.schema and request.schema.qid))
    if is_table(data, expects_table):
        if request.read_features:
            request.reject_options(["zero_based"], name, "a LETOR file")
        return read_table_dataset(data, request)
    if not is_path(data) and request.read_labels:
        raise InputError("a matrix needs labels and qids: pass Queries.from_arrays(X, y, qids)")
    request.reject_options(TABLE_OPTIONS, name, "a table")
    if not is_path(data):
        features, is_dense = as_features(data), not hasattr(data, "tocsr")
        labels = np.zeros(len(features))
        return QueryDataset.from_rows(features, labels, None, has_all_columns=is_dense)
    return read_letor(data, request)


def read_arrays(
    features: Any,
    labels: ArrayLike,
    qids: ArrayLike,
    schema: Schema | None = None,
    *,
    weights: ArrayLike | None = None,
    times: ArrayLike | None = None,
    keep: Iterable[str] = (),
    date_order: str | None = None,
) -> QueryDataset:
    """Group a copy of (n, d) `features`, a matrix or a frame, and (n,) `labels` by (n,) `qids`.

    A frame's features are the columns of `schema`, if it is given. Otherwise they are all its
    columns, except those of weights, times, ids and labels. For `weights` and `times`, see
    `attach_weights` and `attach_times`; for `keep` and `date_order`, `ReadSettings`.
    """
    matrix: Features
    request = ReadRequest(keep=keep, date_order=date_order)  # type: ignore[arg-type]
    if not is_frame(features):
        request.reject_options(["keep", "date_order"], "a matrix", "a frame")
    if schema and is_frame(features):
        matrix, inferred = (
            encode_columns(_open_frame(features, request.date_order), schema=schema)[0],
            None,
        )
    else:
        matrix, inferred = copy_features(
            features, qids, labels, weights, times, date_order=request.date_order
        )
        schema = None
    label_values, qid_column = as_labels(labels, matrix), _encode_qids(qids, len(matrix))
    if inferred:
        matrix, schema = drop_leaking_columns(
            np.asarray(matrix),
            inferred,
            qid_column,
            label_values,
            keep=[FrameTable(features).require_column(name, "keep") for name in request.keep],
            source_name="the frame",
            exception="named in keep= of the estimator or of train",
            drop_labels=inferred.label not in list(map(str, features.columns)),
        )
    has_all_columns = not hasattr(features, "tocsr")
    dataset = QueryDataset.from_rows(
        matrix, label_values, qid_column, schema=schema, has_all_columns=has_all_columns
    )
    dataset = dataset if times is None else attach_times(dataset, times)
    return dataset if weights is None else attach_weights(dataset, weights, "the data")


def regroup_rows(dataset: QueryDataset, qids: ArrayLike) -> QueryDataset:
    """Group the same rows by other `qids`, given as one for each row in the source's order."""
    rows = slice(None) if dataset.source_rows is None else np.argsort(dataset.source_rows)
    return QueryDataset.from_rows(
        dataset.features[rows],
        dataset.labels[rows],
        _encode_qids(qids, dataset.row_count),
        schema=dataset.schema,
        has_all_columns=dataset.has_all_columns,
    )


def copy_features(
    values: Any,
    qids: object = None,
    labels: object = None,
    *others: object,
    date_order: str | None = None,
) -> tuple[Features, Schema | None]:
    """Copy a matrix, or encode a frame without the columns that the other arguments came from."""
    if not is_frame(values):
        features = as_features(values)
        return features.copy() if isinstance(features, np.ndarray) else features, None
    frame = _open_frame(values, date_order)
    qid, label = frame.get_series_name(qids), frame.get_series_name(labels)
    excluded = {qid, label, *map(frame.get_series_name, others)}
    names = [name for name in list_data_columns(frame) if name not in excluded]
    matrix, schema = encode_columns(frame, names)
    return matrix, replace(schema, qid=qid, label=label)


def is_query_collection(data: DataSource) -> bool:
    """Return whether `data` is already grouped into queries."""
    if isinstance(data, list | tuple):
        return all(hasattr(item, "qid") for item in data)
    if isinstance(data, QueryDataset):
        return True
    return isinstance(data, Iterable) and not (is_path(data) or hasattr(data, "shape"))


def get_source_name(data: DataSource) -> str:
    """Return the name of `data` for messages."""
    return str(data) if is_path(data) else data.name if isinstance(data, DataTable) else "the data"


def _open_frame(frame: Any, date_order: str | None) -> FrameTable:
    table = FrameTable(frame)
    table.date_order = date_order or table.date_order
    return table


def _encode_qids(qids: ArrayLike, row_count: int) -> TextColumn:
    cells = np.asarray(qids, object if isinstance(qids, list) else None).reshape(-1)
    column = TextColumn.from_cells(cells)
    if len(column) != row_count or not row_count:
        raise InputError(f"there are {len(column)} qids for {row_count} rows of features")
    if column.codes.min() < 0:
        raise InputError(f"the qid of row {column.codes.argmin()} is missing")
    return column
