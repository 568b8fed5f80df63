"""Weka's ARFF format, dense or sparse, on liac-arff.

Call `import_extra("arff", extra)` before importing this module.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import arff
import numpy as np
from scipy.sparse import csr_array

from experiments.data.features import compute_offsets
from experiments.errors import InputError
from experiments.io.text import iter_line_blocks, open_binary
from experiments.storage.atomic import FilePath

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_COMMENT_PATTERN = re.compile(rf"""^((?:[^%'"]++|{_QUOTED}|['"])*+)%.*""")
_NOMINAL_VALUE = rf"""\s*+(?:{_QUOTED}|[^\s,{{}}'"]++)\s*+"""
_ATTRIBUTE_PATTERN = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*+(?:(numeric|real|integer)\b.*|(string|date)\b.*"
    rf"|(\{{{_NOMINAL_VALUE}(?:,{_NOMINAL_VALUE})*+\}}))",
    re.IGNORECASE,
)

type AttributeKind = str | tuple[str, ...]


class Arff(NamedTuple):
    """The content of an ARFF file.

    Attributes:
        names: The attributes' names.
        kinds: For each attribute, "numeric", "string", or a nominal attribute's declared values.
        values: (rows, attributes) float64. A nominal value is its index in the declaration; or the
            number itself if all declared values are numbers, as in {1,0}. Missing values and
            strings are NaN.
        relation: The text after @relation. MEKA stores options in it.
    """

    names: list[str]
    kinds: list[AttributeKind]
    values: csr_array
    relation: str


def read_arff(path: FilePath) -> Arff:
    """Read an ARFF file, which may be gzipped.

    As in Weka, a sparse row that omits a nominal attribute has its first declared value.
    """
    lines = iter(_read_lines(path))
    names, header, relation = _parse_header(path, lines)
    if not (rows := list(lines)):
        raise InputError(f"{path}: has no rows after @data")
    is_sparse = all(line.startswith("{") for _, line in rows)
    decoded = arff.load(
        iter([*header, *(line for _, line in rows)]),
        encode_nominal=True,
        return_type=arff.LOD_GEN if is_sparse else arff.DENSE_GEN,
    )
    kinds = [
        kind.lower() if isinstance(kind, str) else tuple(kind) for _, kind in decoded["attributes"]
    ]
    if (numbers := _parse_numeric_rows([line for _, line in rows], kinds)) is not None:
        return Arff(names, kinds, csr_array(numbers), relation)
    string_columns = [column for column, kind in enumerate(kinds) if kind == "string"]
    columns, values = [], []
    for line_number, line in rows:
        try:
            row = next(decoded["data"])
        except (arff.ArffException, ValueError) as error:
            reason = _describe_row_error(error, line, len(names))
            raise InputError(f"{path}, line {line_number}: {reason}: {line[:60]!r}") from None
        if is_sparse and len(row) <= re.sub(_QUOTED, "", line).count(",") > 0:
            raise InputError(f"{path}, line {line_number}: an index occurs twice")
        row = (row if is_sparse else dict(enumerate(row))) | dict.fromkeys(string_columns)
        columns.append(np.fromiter(row, np.int32))
        values.append(np.array(list(row.values()), np.float64))  # None becomes NaN.
    offsets = compute_offsets(list(map(len, values)))
    matrix = csr_array((np.hstack(values), np.hstack(columns), offsets), (len(rows), len(names)))
    return Arff(names, kinds, _decode_numeric_nominals(matrix, kinds), relation)


def _parse_numeric_rows(rows: Sequence[str], kinds: Sequence[AttributeKind]) -> np.ndarray | None:
    """Parse valid, dense rows of only numbers, several times as fast as liac-arff; else None."""
    try:
        declared = {k: np.array(kind, float) for k, kind in enumerate(kinds) if kind != "numeric"}
        values = np.loadtxt(rows, delimiter=",", comments=None, ndmin=2)
    except ValueError:
        return None
    is_valid = values.shape[1] == len(kinds) and all(
        np.isin(values[:, column], numbers).all() for column, numbers in declared.items()
    )
    return values if is_valid else None


def _read_lines(path: FilePath) -> list[tuple[int, str]]:
    """Return the numbered non-empty lines, without comments or a spreadsheet's trailing commas."""
    lines = []
    with open_binary(path) as file:
        for first_line_number, block in iter_line_blocks(file, str(path)):
            for line_number, line in enumerate(block, first_line_number):
                content = _COMMENT_PATTERN.sub(r"\1", line) if "%" in line else line
                if content := content.strip().rstrip(", \t"):
                    lines.append((line_number, content))
    return lines


def _parse_header(
    path: FilePath, lines: Iterator[tuple[int, str]]
) -> tuple[list[str], list[str], str]:
    """Consume the lines up to @data. Return the names, a header for liac-arff, and the relation.

    That header has no escapes in names, no tabs and no dates, because liac-arff misreads those.
    """
    names: list[str] = []
    header: list[str] = []
    relation = ""
    for line_number, line in lines:
        if match := _ATTRIBUTE_PATTERN.fullmatch(line):
            name, numeric, string, nominal = match.groups()
            names.append(re.sub(r"\\(.)", r"\1", name[1:-1]) if name[0] in "'\"" else name)
            kind = "numeric" if numeric else "string" if string else nominal.replace("\t", " ")
            header.append(f"@attribute a{line_number} {kind}")
        elif line.lower() == "@data" and names:
            return names, ["@relation table", *header, "@data"], relation
        elif line.lower().startswith("@relation"):
            relation = line[len("@relation") :].strip().strip("'\"")
        else:
            raise InputError(
                f"{path}, line {line_number}: expected @attribute, a name and a type; "
                f"got {line[:40]!r}"
            )
    raise InputError(f"{path}: has no @data line; it is truncated, or not an ARFF file")


def _describe_row_error(error: Exception, line: str, attribute_count: int) -> str:
    if line.startswith("{") and "}" not in line:
        return "the row does not end with }, so the file may be truncated"
    if isinstance(error, arff.BadNominalValue):
        return "a value is not among those that its attribute declares"
    if isinstance(error, arff.BadNumericalValue):
        return "a numeric attribute's value is not a number"
    return (
        f"expected {attribute_count} values between commas, or {{index value, ...}} with indices "
        f"below {attribute_count}"
    )


def _decode_numeric_nominals(matrix: csr_array, kinds: Sequence[AttributeKind]) -> csr_array:
    """In nominal attributes that declare only numbers, replace each index by its number."""
    by_column, default_values = matrix.tocsc(), np.zeros(len(kinds))
    for column, kind in enumerate(kinds):
        try:
            numbers = np.array(kind, np.float64)
        except ValueError:
            continue
        stored = by_column.data[by_column.indptr[column] : by_column.indptr[column + 1]]
        is_known = ~np.isnan(stored)
        stored[is_known] = numbers[stored[is_known].astype(int)] - numbers[0]
        default_values[column] = numbers[0]
    defaults = csr_array(np.ones((matrix.shape[0], 1))) @ csr_array(default_values[None])
    decoded = csr_array(by_column + defaults)
    decoded.eliminate_zeros()
    return decoded.sorted_indices()
