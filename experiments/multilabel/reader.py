"""Reads items and their labels from ARFF, a table or a frame. Columns are matched by name."""

from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np

from experiments.console.log import log_warning
from experiments.console.options import get_option_values
from experiments.data.dataset import QueryDataset
from experiments.data.features import Features
from experiments.data.schema import Schema
from experiments.errors import InputError, format_names
from experiments.io.ids import is_id_name
from experiments.io.settings import ReadRequest, ReadSettings
from experiments.io.sources import DataSource
from experiments.io.tabular.leaks import is_weight_name
from experiments.io.tabular.ranking import read_features
from experiments.io.tabular.reader import get_suffix, read_table
from experiments.io.tabular.table import DataTable
from experiments.multilabel.arff_table import ArffTable
from experiments.multilabel.items import create_items
from experiments.storage.atomic import FilePath, is_path

MAX_ITEMS = 500_000
MAX_LABELS = 50_000


def open_table(source: DataSource, settings: ReadSettings | None = None) -> DataTable:
    """Open an ARFF file, or any source of `read_table` with the `decimal` and `encoding` given."""
    request = ReadRequest(**get_option_values(settings))
    if is_path(source) and get_suffix(source) == ".arff":
        request.reject_options(["decimal", "encoding"], str(source), "a table")
        return ArffTable(source)
    table = read_table(source, decimal=request.decimal, encoding=request.encoding)
    table.date_order = request.date_order
    return table


def resolve_label_names(
    table: DataTable, labels: int | FilePath | Sequence[str] | None
) -> list[str]:
    """Find the label columns.

    Args:
        table: The training items.
        labels: The number of last columns; Mulan's XML file; or names, in a list or with commas.
            If an ARFF file declares its labels, None or their number selects those.

    Returns:
        The distinct names, spelled as in `table`.
    """
    names: Sequence[str]
    declared = table.declared_labels if isinstance(table, ArffTable) else []
    if labels is None:
        if not declared:
            raise InputError(
                "specify the label columns: --labels FILE.xml, --labels N for the last N columns, "
                "or --labels NAME,NAME,..."
            )
        names = declared
    elif isinstance(labels, int) or (isinstance(labels, str) and labels.strip().isdecimal()):
        if declared and len(declared) != int(labels):
            raise InputError(
                f"{table.name}: -C in its @relation declares {len(declared):,} labels, but "
                f"--labels is {labels}; omit --labels, or name the labels"
            )
        if not 0 < int(labels) < len(table.column_names):
            raise InputError(
                f"{table.name}: has {len(table.column_names):,} columns, so its last {labels} "
                "cannot be the labels"
            )
        names = declared or table.column_names[-int(labels) :]
    elif isinstance(labels, list | tuple):
        names = labels
    elif get_suffix(str(labels)) == ".xml":
        names = _read_mulan_labels(str(labels))
    else:
        names = [name.strip() for name in str(labels).split(",") if name.strip()]
    label_names = list(dict.fromkeys(table.require_column(name, "--labels") for name in names))
    if not 2 <= len(label_names) <= MAX_LABELS:
        raise InputError(f"ranking needs 2 to {MAX_LABELS:,} labels, got {len(label_names):,}")
    return label_names


def read_items(
    table: DataTable,
    label_names: Sequence[str] = (),
    schema: Schema | None = None,
    ignore: Sequence[str] = (),
    categories: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> QueryDataset:
    """Read each row as an item.

    Args:
        table: From `open_table`.
        label_names: The label columns, of 0 and 1. Prediction needs none.
        schema: The feature columns of the training items. By default, all other columns.
        ignore: Without a `schema`, columns that are not features.
        categories: Without a `schema`, numeric columns to treat as categories.
        keep: Without a `schema`, columns that are features even if they hold weights or ids.

    Returns:
        The items, in the table's order; see `create_items`.
    """
    if len(table) > MAX_ITEMS:
        raise InputError(f"{table.name}: expected at most {MAX_ITEMS:,} items, got {len(table):,}")
    labels = np.empty((len(table), len(label_names)), bool)
    for column, name in zip(labels.T, label_names, strict=True):
        column[:] = _read_label(table, table.require_column(name, "the model"))
    if not schema:
        ignore = [*ignore, *_find_id_columns(table, [*label_names, *ignore, *categories, *keep])]
    request = ReadRequest(
        ignore=(*label_names, *ignore), categories=(*categories,), keep=(*keep,), schema=schema
    )
    features, schema = (
        _read_arff_features(table, request)
        if isinstance(table, ArffTable)
        else read_features(table, request)
    )
    return create_items(features, schema, labels if label_names else None)


def _find_id_columns(table: DataTable, assigned: Sequence[str]) -> list[str]:
    """Return the columns, other than `assigned`, that identify items and so are not features."""
    names = table.find_id_columns() if isinstance(table, ArffTable) else []
    names += [
        name
        for name in table.column_names
        if name not in names and is_id_name(name)
        if 2 * len(table.read_text(name).values) > len(table)
    ]
    assigned_names = set(map(table.find_column, assigned))
    if names := [name for name in names if name not in assigned_names]:
        log_warning(f"{table.name}: strings and ids are not features: {format_names(names)}")
    return names


def _read_mulan_labels(path: str) -> list[str]:
    """Return the names of all <label> elements, at any depth of a hierarchy."""
    try:
        return [label.attrib["name"] for label in ElementTree.parse(path).iterfind(".//{*}label")]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f'{path}: expected XML with <label name="..."> ({error})') from None


def _read_label(table: DataTable, name: str) -> np.ndarray:
    values = table.read_numbers(name)
    if (is_invalid := (values != 0) & (values != 1)).any():
        row = is_invalid.argmax()
        actual = "an empty cell" if np.isnan(values[row]) else f"{values[row]:g}"
        table.reject_row(row, f"the label {name!r} must be 0 or 1, got {actual}; check --labels")
    return values == 1


def _read_arff_features(table: ArffTable, request: ReadRequest) -> tuple[Features, Schema]:
    """Like `read_features`, but skip declared labels, and keep numeric sparse data sparse."""
    schema = request.schema
    if schema:
        names = [table.require_column(name, "the model") for name in schema.names]
    else:
        ignored = {table.require_column(name, "--ignore") for name in request.ignore}
        ignored.update(table.declared_labels)
        request = replace(request, ignore=tuple(ignored))
        names = [name for name in table.column_names if name not in ignored]
    has_categories = request.categories or (schema and schema.categorical_columns)
    has_weights = not schema and any(map(is_weight_name, names))
    if has_categories or has_weights or not names or not all(map(table.is_numeric, names)):
        return read_features(table, request)
    return table.read_matrix(names), schema or Schema(tuple(names), (None,) * len(names))
