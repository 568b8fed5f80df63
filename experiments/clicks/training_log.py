"""Reads a log that holds features, for training or evaluating a ranker."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from experiments.clicks import feature_vectors
from experiments.clicks.feature_log import FeatureLog
from experiments.clicks.groups import factorize_pairs, find_example_rows
from experiments.clicks.leakage import Impressions, find_leak
from experiments.clicks.log_tables import LogRows, LogTable, find_pages_by_order, is_page_file
from experiments.clicks.position_files import read_position_log
from experiments.clicks.settings import MAX_PAGE_LENGTH, LogColumns
from experiments.console.log import log_warning
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn
from experiments.errors import InputError, format_names
from experiments.io.ids import is_id_name
from experiments.io.letor.sidecars import find_position_file
from experiments.io.settings import ReadRequest, ReadSettings
from experiments.io.tabular.ranking import list_data_columns
from experiments.io.tabular.reader import is_table
from experiments.io.tabular.table import DataTable
from experiments.storage.atomic import is_path

LABEL_NAMES = ("label", "relevance", "grade", "judgment", "judgement")  # Never features.
CATEGORY_NAMES = ("topic", "product")  # Next to a more specific id column, these are features.
LEAK_SAMPLE_ROWS = 200_000


def read_training_log(
    source: object,
    columns: LogColumns,
    settings: ReadSettings,
    feature_names: Collection[str] | None = None,
) -> FeatureLog:
    """Read the features and the clicks. Ids, labels and columns that leak are not features.

    Args:
        source: A table, a frame, or a LETOR file that has a position file.
        columns: The names of the position, click, page and propensity columns.
        settings: The other options for reading it.
        feature_names: The only columns of a table to consider as features. By default, all.

    Returns:
        The log.
    """
    if is_path(source) and (position_path := find_position_file(source)):
        log = read_position_log(source, position_path, columns, settings)
    elif is_path(source) and not is_table(source, has_named_columns=True):
        raise InputError(
            f"{source}: expected a table of features, positions and clicks, or a LETOR file with "
            f"its positions in {source}.position"
        )
    else:
        log = _read_table_log(source, columns, settings, feature_names)
    if not log.clicks.any():
        raise InputError(f"{log.name}: contains no click, so there is nothing to learn from")
    return log


def _read_table_log(
    source: object,
    columns: LogColumns,
    settings: ReadSettings,
    feature_names: Collection[str] | None,
) -> FeatureLog:
    is_large = feature_vectors.needs_several_passes(source)
    log = LogTable(source, columns, settings, load_features=not is_large)
    if is_path(source) and not log.names["position"] and is_page_file(source):
        raise InputError(f"{source}: has one line for each page, and so no features; pass a table")
    rows = log.read_rows(require_pages=False)
    if rows.pages is None:
        rows = rows._replace(pages=find_pages_by_order(rows.qids, rows.ranks))
    documents = docids = None
    if log.names["docid"]:
        ids = log.read_ids("docid")
        documents = factorize_pairs(rows.qids.codes, codes := ids.codes[rows.table_rows])
        docids = TextColumn(codes[find_example_rows(documents)], ids.values)
        del ids, codes
    propensities = log.read_propensities(rows) if columns.propensity else None
    reader = _FeatureReader(log, settings, rows, documents)
    names = reader.list_candidates(log, feature_names)
    table, roles = log.table, {role: next(iter(log.names[role]), None) for role in ("qid", "docid")}
    name, column_source = table.name, source if is_large else table
    del log, table  # The id columns of a large file take more memory than a pass over its features.

    builder = feature_vectors.VectorBuilder(rows.qids.codes if documents is None else documents)
    schemas = []
    for schema, values in reader.iter_features(column_source, names):
        schemas.append(schema)
        builder.add_column(values)
    schema = _concatenate_schemas(schemas, roles["qid"], roles["docid"])
    reader.report_exclusions(name, schema, lists_features=feature_names is None)
    return FeatureLog(
        name=name,
        qids=rows.qids,
        ranks=rows.ranks.clip(max=MAX_PAGE_LENGTH - 1),
        clicks=rows.clicks,
        features=builder.build_matrix(),
        vectors=builder.vectors,
        identities=builder.vectors if documents is None else documents,
        schema=schema,
        pages=rows.pages,
        documents=documents,
        docids=docids,
        propensities=propensities,
    )


class _FeatureReader:
    """Decides which columns of a log table are features, and encodes those."""

    def __init__(
        self, log: LogTable, settings: ReadSettings, rows: LogRows, documents: np.ndarray | None
    ) -> None:
        table, self._rows = log.table, rows
        self._qids = rows.qids if isinstance(rows.table_rows, slice) else log.read_ids("qid")
        self._anchor = log.require_name("position")
        self._kept = {table.require_column(name, "--keep") for name in settings.keep}
        self._categories = {table.require_column(n, "--categories") for n in settings.categories}
        self._ignored = {table.require_column(name, "--ignore") for name in settings.ignore}
        self._request = ReadRequest(
            **{
                name: getattr(settings, name)
                for name in ("categories", "keep", "decimal", "encoding", "date_order")
            }
        )
        self._excluded: list[str] = []
        self._leaks: dict[str, str] = {}

        stride = -(-len(rows.ranks) // LEAK_SAMPLE_ROWS)  # The sample consists of entire queries.
        self._sample = sample = np.flatnonzero(rows.qids.codes % stride == 0)
        groups = (
            np.arange(len(sample)) if indices is None else np.unique_inverse(indices[sample])[1]
            for indices in (rows.qids.codes, documents, rows.pages)
        )
        self._impressions = Impressions(rows.clicks[sample], rows.ranks[sample], *groups)

    def list_candidates(self, log: LogTable, feature_names: Collection[str] | None) -> list[str]:
        """Return the columns, or those of `feature_names`, that have no role and hold no labels."""
        table = log.table
        others = [n for names in log.names.values() for n in names[1:] if n not in CATEGORY_NAMES]
        others += filter(None, map(table.find_column, LABEL_NAMES))
        self._excluded += [names[0] for names in log.names.values() if names]
        self._excluded += [name for name in others if name not in self._kept]
        names = list_data_columns(table)
        if feature_names is not None:
            required = {table.require_column(name, "the model") for name in feature_names}
            names = [name for name in names if name in required]
        skipped = {*self._excluded, *self._ignored}
        return [name for name in names if name not in skipped]

    def iter_features(
        self, source: object, names: Sequence[str]
    ) -> Iterator[tuple[Schema, np.ndarray]]:
        """Yield the schema and the (impressions,) values of each of `names` that is a feature."""
        anchor, request, qids = self._anchor, self._request, self._qids
        groups = feature_vectors.iter_column_groups(source, names, anchor, request, len(qids))
        for table, group in groups:
            id_names = [name for name in group if self._holds_numeric_ids(table, name)]
            self._excluded += id_names
            remaining = set(group).difference(id_names)
            for schema, column in feature_vectors.iter_encoded_columns(
                table, remaining, anchor, request, qids
            ):
                values, [name] = column[self._rows.table_rows], schema.names
                if name not in self._kept and (reason := self._find_leak(schema, column, values)):
                    self._leaks[name] = reason
                else:
                    yield schema, values
            del table  # Otherwise it would stay in memory while the next group is loaded.

    def report_exclusions(self, source_name: str, schema: Schema, lists_features: bool) -> None:
        """Log which columns are left out, or raise if `schema` has no column."""
        reasons = "; ".join(f"{name!r} {reason}" for name, reason in self._leaks.items())
        if not schema.names:
            reason = f": {reasons}; see --keep" if reasons else ""
            raise InputError(f"{source_name}: no feature is left{reason}")
        if reasons:
            log_warning(f"{source_name}: left out, unless named in --keep: {reasons}")
        if lists_features:
            features, excluded = format_names(schema.names, 12), format_names(self._excluded)
            log_warning(f"the features are {features}; not features: {excluded}")

    def _holds_numeric_ids(self, table: DataTable, name: str) -> bool:
        if not is_id_name(name) or name in self._kept | self._categories:
            return False
        return not table.is_categorical(name) and isinstance(table.read_inferred(name), np.ndarray)

    def _find_leak(self, schema: Schema, column: np.ndarray, values: np.ndarray) -> str | None:
        """`column` has a value for each row of the table, and `values` for each impression."""
        if len(values) < len(column) and _is_constant(values) and not _is_constant(column):
            return "is set only in the rows of clicks"
        is_categorical = schema.categories[0] is not None
        return find_leak(schema.names[0], values[self._sample], is_categorical, self._impressions)


def _is_constant(values: np.ndarray) -> bool:
    return bool((values == values[0]).all() or np.isnan(values).all())


def _concatenate_schemas(schemas: Sequence[Schema], qid: str | None, docid: str | None) -> Schema:
    """Join schemas that have one column each."""
    return Schema(
        tuple(schema.names[0] for schema in schemas),
        tuple(schema.categories[0] for schema in schemas),
        qid=qid,
        docid=docid,
        types=tuple(schema.types[0] for schema in schemas),
    )
