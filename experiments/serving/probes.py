"""Generated raw rows on which an exported model must reproduce the scores of `predict`."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import numpy as np

from experiments.data.column_types import ColumnType
from experiments.data.dataset import QueryDataset
from experiments.data.features import SENTINEL_MAGNITUDE, compute_offsets, concatenate_features
from experiments.data.scaling import Scaling
from experiments.data.schema import Schema
from experiments.data.text_column import TextColumn
from experiments.errors import InputError
from experiments.io.tabular.encoding import encode_columns
from experiments.io.tabular.numbers import DecimalMarks
from experiments.io.tabular.table import Column, DataTable
from experiments.rankers.trees.scorer import TreeScorer
from experiments.serving.client import encode_cell
from experiments.serving.forests import ZERO_TOLERANCE, collect_thresholds
from experiments.storage.model_file import Json
from experiments.training import Model

TOLERANCE = 1e-4  # Absolute; or relative to the largest score, if that is above 1.
QUERY_LENGTHS = (1, 2, 7, 30, 32, 32)  # All are in one bucket, so scoring compiles once.
MAX_CELLS = 2**26
IRREGULAR_FRACTION = 0.05  # Of the values: missing, or of sentinel magnitude.
MAX_SECONDS = 3e9  # Of a date or a duration. A year of two digits ends at 2068.


class ScoreMismatchError(InputError):
    """The exported model's scores differ from the original's."""


class ProbeSet:
    """Queries of several lengths, with missing values, sentinels and unknown categories.

    For a model of a table, the rows are text cells in the types and spellings of training. The
    table reader encodes them for the model, and `encode_cell` for the export.

    Args:
        model: The original model.
        metadata: The export's; see `build_metadata`.
    """

    def __init__(self, model: Model, metadata: Json) -> None:
        max_length = max(MAX_CELLS // model.feature_count // len(QUERY_LENGTHS), 2)
        lengths, rng = np.minimum(QUERY_LENGTHS, max_length), np.random.default_rng(0)
        self.row_count, offsets = int(lengths.sum()), compute_offsets(lengths)
        is_forest, schema = isinstance(model.scorer, TreeScorer), model.scaling.schema
        thresholds = collect_thresholds(model.params["trees"]) if is_forest else {}
        features = client_rows = _generate_rows(model.scaling, self.row_count, thresholds, rng)
        if schema:
            table = _ProbeTable(features, schema, rng)
            features = encode_columns(table, schema=schema)[0]
            columns = zip(metadata["columns"], table.cells, strict=True)
            client_rows = np.transpose(
                [[encode_cell(cell, name, metadata) for cell in cells] for name, cells in columns]
            )
        with np.errstate(over="ignore"):  # A sentinel may become infinite.
            client_rows = np.ascontiguousarray(client_rows, metadata["dtype"])
            features = np.asarray(features, metadata["dtype"])  # As the runtime receives them.
        self._queries = np.split(client_rows, offsets[1:-1])
        dataset = QueryDataset(
            concatenate_features([features], model.feature_count),
            np.zeros(self.row_count, np.float32),
            offsets,
            [f"probe {index}" for index in range(len(lengths))],
            schema=schema,
        )
        self._expected = model.score_dataset(dataset)

    def verify_scores(self, score_query: Callable[[np.ndarray], np.ndarray]) -> float:
        """Return the largest absolute difference from the original's scores.

        Args:
            score_query: Maps one query's (n, features) encoded rows to (n,) scores.

        Raises:
            ScoreMismatchError: The difference exceeds `TOLERANCE`.
        """
        actual, expected = np.concatenate(list(map(score_query, self._queries))), self._expected
        difference = np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf
        if not difference <= TOLERANCE * max(1, np.abs(expected).max()):
            raise ScoreMismatchError(
                f"on probe rows, the exported model's scores differ from the original's by up to "
                f"{difference:.2g}, so nothing was written"
            )
        return float(difference)


class _ProbeTable(DataTable):
    """Numeric rows as text, in the types of `schema`. `cells` has one list for each column."""

    def __init__(self, rows: np.ndarray, schema: Schema, rng: np.random.Generator) -> None:
        super().__init__("the probe rows", schema.names, len(rows))
        self.decimal_marks, self._schema, self.cells = DecimalMarks(detected="."), schema, []
        for index, categories in enumerate(schema.categories):
            column_type = schema.get_type(index)
            if categories is None:
                cells = [_format_cell(value, column_type, rng) for value in rows[:, index].tolist()]
            else:
                cells = _draw_category_cells((*categories, *column_type.spellings), len(rows), rng)
            self.cells.append(cells)

    def convert_column(self, index: int, as_text: bool) -> Column:
        if self._schema.get_type(index).name == "duration":  # Only a stored type gives durations.
            return np.array([int(c) if c else "NaT" for c in self.cells[index]], "timedelta64[s]")
        return TextColumn.from_cells(self.cells[index])


def _draw_category_cells(
    values: tuple[str, ...], count: int, rng: np.random.Generator
) -> list[str]:
    """Return known values, some in uppercase or with spaces, and empty and unknown ones."""
    known = [values[i] for i in rng.integers(len(values), size=count)] if values else [""] * count
    variants = ([value] * 5 + [value.upper(), f" {value} ", "", "unknown value"] for value in known)
    return [cells[rng.integers(len(cells))] for cells in variants]


def _format_cell(value: float, column_type: ColumnType, rng: np.random.Generator) -> str:
    if np.isnan(value):
        return ""
    if column_type.name == "boolean":
        return ("false", "TRUE")[rng.integers(2)]
    if column_type.name == "duration":
        return str(round(np.clip(value, -MAX_SECONDS, MAX_SECONDS)))
    if column_type.name == "date":
        date = datetime.fromtimestamp(round(np.clip(value, 0, MAX_SECONDS)), UTC)
        formats = ("%Y-%m-%dT%H:%M:%S%:z", *column_type.date_formats)
        return date.strftime(formats[rng.integers(len(formats))])
    if column_type.name == "percentage":  # Doubling keeps a sentinel one after rounding.
        value *= 200 if abs(value) >= SENTINEL_MAGNITUDE else 100
    number = f"{value:.17e}".replace(".", column_type.decimal_mark)
    return column_type.currency + number + ("%" if column_type.name == "percentage" else "")


def _generate_rows(
    scaling: Scaling, count: int, thresholds: Mapping[int, list[float]], rng: np.random.Generator
) -> np.ndarray:
    """Return (count, features) float64 rows in the range that the scaling or the trees suggest."""
    columns = np.arange(scaling.feature_count) if scaling.columns is None else scaling.columns
    shape, (_, parameters) = (count, len(columns)), scaling.serialize()
    x = rng.random(shape)
    if scaling.method == "standard":  # Invert the transform on normal samples.
        z = rng.normal(0, 1.5, shape) / np.where(parameters["factor"] > 0, parameters["factor"], 1)
        z = (z + parameters["mean"]).clip(-60, 60)
        x = np.sign(z) * np.expm1(np.abs(z))
    elif scaling.method in ("query", "log-query", "bounded"):
        x = rng.normal(size=shape) * 10 ** rng.uniform(-1, 3, len(columns))
    elif scaling.method == "raw":
        for column, values in thresholds.items():
            centers = rng.choice(values, count).clip(-SENTINEL_MAGNITUDE, SENTINEL_MAGNITUDE)
            centers[np.abs(centers) < ZERO_TOLERANCE] = 0
            # Half of the values are so near a threshold that rounding to float32 decides the side.
            x[:, column] = centers * rng.normal(1, rng.choice([1e-3, 5e-8], count))
    x[rng.random(shape) < (0.9 if scaling.sparse else 0.05)] = 0
    if "fill" in parameters or scaling.method in ("raw", "bounded"):
        is_irregular = rng.random(shape) < IRREGULAR_FRACTION
        irregular_values = [np.nan, SENTINEL_MAGNITUDE, -SENTINEL_MAGNITUDE]
        x[is_irregular] = rng.choice(irregular_values, is_irregular.sum())
    rows = np.zeros((count, scaling.feature_count))
    rows[:, columns] = x.clip(-SENTINEL_MAGNITUDE, SENTINEL_MAGNITUDE)
    return rows
