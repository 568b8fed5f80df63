"""JSON Lines files, and JSON arrays of objects, as tables. Importing this needs pyarrow.

Python parses the JSON: pyarrow's reader would turn ids that look like dates into timestamps, and
rejects a key whose values are both numbers and text.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain
from typing import Any

import numpy as np
import pyarrow as pa

from experiments.data.text_column import format_cell
from experiments.errors import InputError
from experiments.io.json_files import iter_json_lines, read_json_document
from experiments.io.tabular.arrow import ArrowTable, concatenate_arrays
from experiments.storage.atomic import FilePath

RECORDS_PER_BATCH = 2**12  # Limits the Python objects that are held in memory.

type Record = dict[str, Any]


class JsonTable(ArrowTable):
    """One row for each object. A nested key b in a is the column "a.b"; an absent key is missing.

    Args:
        path: The file.
        is_document: Whether the file may be one array of objects, instead of one object a line.
    """

    def __init__(self, path: FilePath, is_document: bool) -> None:
        document: Any = read_json_document(path) if is_document else None
        if isinstance(document, dict):
            raise InputError(
                f"{path}: expected an array of objects or one object a line, got a single object; "
                'in pandas, write it with orient="records"'
            )
        is_array = isinstance(document, list)
        self._unit = "record" if is_array else "line"
        records = enumerate(document, 1) if is_array else iter_json_lines(path)
        self._batches: list[dict[str, pa.Array]] = []
        self._numbers: list[np.ndarray] = []
        for batch in batched(records, RECORDS_PER_BATCH, strict=False):
            for number, record in batch:
                if not isinstance(record, dict):
                    raise InputError(
                        f"{path}, {self._unit} {number}: expected an object with one key for each "
                        f"column, got {str(record)[:40]}"
                    )
            self._numbers.append(np.array([number for number, _ in batch]))
            self._batches.append(dict(_iter_columns([record for _, record in batch])))
        names = list(dict.fromkeys(chain.from_iterable(self._batches)))
        super().__init__(str(path), names, sum(map(len, self._numbers)))

    def read_array(self, index: int) -> pa.ChunkedArray:
        name, batches = self.column_names[index], zip(self._batches, self._numbers, strict=True)
        arrays = [batch.get(name, pa.nulls(len(numbers))) for batch, numbers in batches]
        return concatenate_arrays(arrays, f"{self.name}: {name!r}")

    def locate_row(self, row: int) -> str:
        return f"{self.name}, {self._unit} {np.concatenate(self._numbers)[row]}"


def _iter_columns(records: Sequence[Record], prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    for key in dict.fromkeys(chain.from_iterable(records)):
        values = [record.get(key) for record in records]
        if set(map(type, values)) - {type(None)} == {dict}:
            yield from _iter_columns([value or {} for value in values], f"{prefix}{key}.")
        else:
            yield prefix + key, _create_array(values)


def _create_array(values: list[Any]) -> pa.Array:
    """Return the values in their common type; or else as text, as a CSV file would hold them."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(values)
    cells = (cell and cell.encode(errors="backslashreplace") for cell in map(format_cell, values))
    return pa.array(cells, pa.string())
