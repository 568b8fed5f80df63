"""CSV and TSV files. Importing this needs pyarrow.

pyarrow parses the rows. Python's `csv` module reads only the first lines, and finds line numbers
for messages.
"""

import codecs
import io
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from experiments.data.schema import ColumnIndex
from experiments.data.spill import SPILL_DIRECTORY
from experiments.data.text_column import TextColumn
from experiments.errors import InputError
from experiments.io.tabular.arrow import ENCODING_ERROR, ArrowTable, spill_batches
from experiments.io.tabular.dialect import detect_dialect, iter_records, unquote_padded
from experiments.io.tabular.numbers import MISSING_TOKENS, DecimalMarks, detect_decimal_mark
from experiments.io.tabular.table import Column
from experiments.io.text import MAX_LINE_LENGTH
from experiments.storage.atomic import FilePath

SAMPLE_LINE_COUNT = 100
SAMPLE_LENGTH = 2**19  # In characters. It limits the sample of a wide file.
BLOCK_BYTES = 2**19  # A block and its parsed cells fit in the CPU cache.
MAX_ROW_BYTES = 2**22
# Text in which every quote encloses a complete cell without tabs, as spreadsheets write TSV.
_SPREADSHEET_TSV = re.compile(r'(?:(?:"(?:[^"\t]++|"")*+"|[^"\t\r\n]*+)(?:[\t\r\n]|\Z))*+')

type RowPredicate = Callable[[dict[str, str]], bool]


class CsvTable(ArrowTable):
    """A delimited file. `get_reopenable_source` gives `source`, and `read_table` the rest.

    Attributes:
        dialect: The delimiter and the header.
        needs_byte_order_mark: Whether the file came from a program that would not recognize a
            UTF-8 copy without one.
    """

    def __init__(
        self,
        path: FilePath,
        source: str | pa.Buffer,
        decimal_mark: str | None,
        encoding: str,
        expected_names: Collection[str],
        columns: Collection[str] | None,
        text_columns: Collection[str] | None,
        quoted: bool,
        is_row: RowPredicate | None,
    ) -> None:
        self.name, self._source = str(path), source
        self._encoding = _normalize_encoding(encoding)
        lines = self._read_sample()
        dialect = detect_dialect([line.lstrip("\ufeff") for line in lines], expected_names)
        if dialect is None or not dialect.sample_rows:
            raise InputError(f"{path}: the table holds no rows below a header")
        self.dialect, names = dialect, dialect.column_names
        self.needs_byte_order_mark = lines[0].startswith("\ufeff") or self._encoding != "utf-8"
        marks = DecimalMarks(
            declared=decimal_mark,
            detected=detect_decimal_mark(cell for row in dialect.sample_rows for cell in row[:200]),
            default="," if dialect.delimiter == ";" else ".",
        )
        if dialect.has_numeric_header(marks.most_likely) and set(expected_names).isdisjoint(names):
            raise InputError(f"{path}: the first row holds numbers; put column names above it")

        self._quoted = quoted or dialect.delimiter != "\t" or self._has_spreadsheet_quotes()
        indices = _find_indices(names, columns) or [0]  # pyarrow would read all columns for none.
        numeric_indices = {
            index
            for index in set(indices).difference(_find_indices(names, text_columns))
            if dialect.is_numeric_column(index, marks.most_likely)
        }
        table = self._parse(indices, numeric_indices, marks.most_likely)
        table, self._source_rows = _drop_blank_rows(table)
        arrays = dict(zip(indices, table.columns, strict=True))
        if len(table):
            self._validate_quotes(table, is_row)
        kept = [i for i, name in enumerate(names) if name or not _is_blank(arrays.get(i))]
        if kept and kept[-1] > 0 and not names[kept[-1]]:  # A row is longer than the header.
            raise InputError(f"{path}: column {kept[-1] + 1} holds values, but has no name")
        self._arrays = [arrays.get(index) for index in kept]
        super().__init__(self.name, [names[index] for index in kept], len(table))
        self.decimal_marks = marks

    def read_array(self, index: int) -> pa.ChunkedArray:
        if (array := self._arrays[index]) is None:
            raise KeyError(f"{self.column_names[index]!r} is not among the loaded `columns`")
        return array

    def get_source_row(self, row: int) -> int:
        """Return the index that `row` had before the rows of blank cells were dropped."""
        return row if self._source_rows is None else int(self._source_rows[row])

    def locate_row(self, row: int) -> str:
        column_count = len(self.dialect.column_names)
        numbers = (number for number, cells, _ in self._iter_rows() if len(cells) == column_count)
        return f"{self.name}, line {next(islice(numbers, self.get_source_row(row), None))}"

    def convert_column(self, index: int, as_text: bool) -> Column:
        if not as_text and (numbers := self.cast_to_float(index)) is not None:
            return numbers.to_numpy()
        column = super().convert_column(index, as_text)
        if self._quoted and isinstance(column, TextColumn) and ' "' in "".join(column.values):
            return column.map_values(unquote_padded)
        return column

    def cast_to_float(self, index: int) -> pa.ChunkedArray | None:
        """Return a column as float64, or None unless every cell is a plain or missing number."""
        if (array := self.read_array(index)).type == pa.float64():
            return array
        if self.decimal_marks.most_likely == ",":
            array = pc.replace_substring(pc.replace_substring(array, ".", "?x"), ",", ".")
        with suppress(pa.ArrowInvalid):
            return _cast_to_float(array)
        array = pc.ascii_trim_whitespace(array)
        with suppress(pa.ArrowInvalid):
            is_missing = pc.is_in(array, pa.array(MISSING_TOKENS))
            return _cast_to_float(pc.if_else(is_missing, None, array))
        return None

    @contextmanager
    def _open_binary(self) -> Iterator[pa.NativeFile]:
        try:
            with pa.input_stream(self._source, None) as stream:
                yield stream
        except UnicodeError:
            raise InputError(f"{self.name}: {ENCODING_ERROR}") from None
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read ({error})") from None

    @contextmanager
    def _open_text(self) -> Iterator[io.TextIOWrapper]:
        with self._open_binary() as stream:
            yield io.TextIOWrapper(stream, self._encoding, "backslashreplace", newline="")

    def _read_sample(self) -> list[str]:
        lines: list[str] = []
        with self._open_text() as file:
            while len(lines) < SAMPLE_LINE_COUNT and sum(map(len, lines[3:])) < SAMPLE_LENGTH:
                if not (line := file.readline(MAX_LINE_LENGTH + 1)):
                    break
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{self.name}: a line is longer than {MAX_LINE_LENGTH:,} characters"
                    )
                lines.append(line)
        if lines and "\0" in lines[0]:
            raise InputError(f"{self.name}: {ENCODING_ERROR}")
        return lines

    def _has_spreadsheet_quotes(self) -> bool:
        with self._open_text() as file:
            header = next(islice(file, self.dialect.header_line_number - 1, None))
            return '"' in header or bool(_SPREADSHEET_TSV.fullmatch(file.read()))

    def _contains_quote(self) -> bool:
        with self._open_binary() as stream:
            return any(b'"' in block for block in iter(lambda: stream.read(BLOCK_BYTES), b""))

    def _iter_rows(self) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield the line number, the cells and the source lines of each record below the header."""
        line_number = self.dialect.header_line_number + 1
        with self._open_text() as file:
            body = islice(file, self.dialect.header_line_number, None)
            for cells, lines in iter_records(body, self.dialect.delimiter, self._quoted):
                yield line_number, cells, lines
                line_number += len(lines)

    def _parse(self, indices: list[int], numeric_indices: set[int], decimal_mark: str) -> pa.Table:
        """Parse on all cores; or, if a row is unlike the sample, serially and entirely as text."""
        delimiter, header_line_number, names, _ = self.dialect

        def is_blank(text: str) -> bool:
            return not text.replace(delimiter, "").strip(' \t\r\n"\x1a')

        def handle_invalid_row(row: csv.InvalidRow) -> str:
            return "skip" if is_blank(row.text) else "error"

        # Without quotes, pyarrow can split the file at any line break, which is faster.
        has_quotes = self._quoted and self._contains_quote()
        for use_threads, float_indices in ((True, numeric_indices), (False, set())):
            read_options = csv.ReadOptions(
                use_threads=use_threads,
                block_size=BLOCK_BYTES if use_threads else MAX_ROW_BYTES,
                skip_rows=header_line_number,
                column_names=list(map(str, range(len(names)))),
                encoding=self._encoding,
            )
            parse_options = csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                invalid_row_handler=None if use_threads else handle_invalid_row,
            )
            convert_options = csv.ConvertOptions(
                check_utf8=False,  # Only the columns that are used must be valid.
                include_columns=list(map(str, indices)),
                column_types={
                    str(index): pa.float64() if index in float_indices else pa.string()
                    for index in indices
                },
                null_values=list(MISSING_TOKENS),
                decimal_point=decimal_mark,
            )
            with self._open_binary() as stream, suppress(pa.ArrowInvalid):
                options = read_options, parse_options, convert_options
                if directory := SPILL_DIRECTORY.get():
                    return spill_batches(csv.open_csv(stream, *options), directory)
                return csv.read_csv(stream, *options)
        for line_number, cells, lines in self._iter_rows():
            if len(cells) != len(names) and not is_blank(lines[0]):
                hint = "; a quote may be unclosed or misplaced" if len(lines) > 1 else ""
                hint = hint if self._quoted else "; if this file quotes its cells, add --quoted"
                raise InputError(
                    f"{self.name}, line {line_number}: has {len(cells)} cells, but the header has "
                    f"{len(names)}: {lines[0].rstrip()[:80]!r}{hint}"
                )
        raise InputError(f"{self.name}: a row is over 4 MB long, or a quote is never closed")

    def _validate_quotes(self, table: pa.Table, is_row: RowPredicate | None) -> None:
        """Reject stray quotes that join complete rows into one valid record."""
        delimiter, _, names, _ = self.dialect

        def is_complete_row(line: str) -> bool:
            cells = [cell.strip() for cell in line.split(delimiter)]
            extra_count = len(cells) - len(names)  # Delimiters in a text shift later columns.
            rows = (dict(zip(names, cells[shift:], strict=False)) for shift in (0, extra_count))
            return extra_count >= 0 and (is_row is None or any(map(is_row, rows)))

        def may_contain_row(array: pa.ChunkedArray) -> bool:
            delimiter_count = pc.max(pc.count_substring(array, delimiter)).as_py()
            return delimiter_count >= len(names) - 1

        if not any(map(may_contain_row, filter(_has_line_break, table.columns))):
            return
        for line_number, _, lines in self._iter_rows():
            if any(map(is_complete_row, lines[1:])) and is_complete_row(lines[0]):
                raise InputError(
                    f"{self.name}, line {line_number}: a quote joins {len(lines)} lines that look "
                    "like complete rows; write a quote inside a cell twice, and quote that cell"
                )


def _normalize_encoding(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # Also rejects codecs such as "hex".
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        raise InputError(f"encoding {encoding!r} is unknown; try cp1252 or utf-16") from None


def _find_indices(names: list[str], selected_names: Collection[str] | None) -> list[int]:
    """Return the indices of `selected_names` in `names`, or all indices for None."""
    if selected_names is None:
        return list(range(len(names)))
    keys = set(map(ColumnIndex.normalize_name, selected_names))
    return [i for i, name in enumerate(names) if ColumnIndex.normalize_name(name) in keys]


def _cast_to_float(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast chunk by chunk, which stops early if a cell is invalid."""
    return pa.chunked_array((chunk.cast(pa.float64()) for chunk in array.chunks), pa.float64())


def _has_line_break(array: pa.ChunkedArray) -> bool:
    """Search the raw buffers, which is much faster than a search of each cell."""
    chunks = array.chunks if array.type == pa.string() else ()
    contents = (bytes(chunk.buffers()[2] or b"") for chunk in chunks)
    return any(b"\n" in content or b"\r" in content for content in contents)


def _find_blank_cells(array: pa.ChunkedArray) -> np.ndarray:
    if array.type != pa.string():
        return array.is_null().to_numpy()
    return pc.binary_length(pc.ascii_trim_whitespace(array)).to_numpy() == 0


def _is_blank(array: pa.ChunkedArray | None) -> bool:
    return array is None or bool(_find_blank_cells(array).all())


def _drop_blank_rows(table: pa.Table) -> tuple[pa.Table, np.ndarray | None]:
    """Return the other rows, and their indices if any row was dropped."""
    is_blank = np.ones(len(table), bool)
    for array in table.columns:
        is_blank &= _find_blank_cells(array)
        if not is_blank.any():
            return table, None
    return table.filter(~is_blank), np.flatnonzero(~is_blank)
