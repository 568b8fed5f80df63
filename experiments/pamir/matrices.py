"""Sparse matrix files: the original PAMIR tool's binary format, and SciPy's `.npz`.

The binary format is little-endian, and every field has 32 bits:

    rows (int), columns (int), then for each row: count (int), count x (index (int), value (float))
"""

import io
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, load_npz, save_npz

from experiments.errors import InputError
from experiments.storage.atomic import FilePath, write_atomic

MAX_DIMENSION = 1 << 26
_HEADER_FIELDS = 2
_ZIP_SIGNATURE = b"PK\x03\x04"


def read_matrix(path: FilePath) -> csr_array:
    """Read a matrix in either format.

    Args:
        path: The file. Its content determines the format.

    Returns:
        The matrix in float32, with ascending indices and no explicit zeros.

    Raises:
        InputError: The file is corrupt, or holds a value that is not finite.
    """
    content = Path(path).read_bytes()
    try:
        parse = _parse_npz if content.startswith(_ZIP_SIGNATURE) else _parse_binary
        matrix = parse(content)
        if not (is_finite := np.isfinite(matrix.data)).all():
            row = _find_row(np.argmin(is_finite), matrix.indptr)
            raise InputError(f"row {row} has a value that is NaN or infinite in float32")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    matrix.eliminate_zeros()
    return matrix


def write_matrix(path: FilePath, matrix: csr_array | np.ndarray) -> None:
    """Write `matrix` in float32: in SciPy's format if `path` ends in `.npz`, or else in binary."""
    write_atomic(path, serialize_matrix(matrix, as_npz=Path(path).suffix.lower() == ".npz"))


def serialize_matrix(matrix: csr_array | np.ndarray, as_npz: bool) -> bytes:
    """Return the content of a matrix file, in SciPy's format or in the binary one."""
    sparse = csr_array(matrix, dtype=np.float32, copy=True)
    sparse.sum_duplicates()
    _validate_shape(sparse.shape)
    if as_npz:
        save_npz(buffer := io.BytesIO(), sparse)
        return buffer.getvalue()
    entries = np.stack([sparse.indices, sparse.data.view(np.int32)], axis=1, dtype=np.int32)
    body = np.insert(entries.ravel(), 2 * sparse.indptr[:-1], np.diff(sparse.indptr))
    return np.concatenate([sparse.shape, body], dtype="<i4").tobytes()


def _parse_binary(content: bytes) -> csr_array:
    if len(content) < 4 * _HEADER_FIELDS:
        raise InputError(f"truncated: expected a header of 8 bytes, got {len(content)}")
    fields = np.frombuffer(content, "<i4", len(content) // 4).astype(np.int32, copy=False)
    row_count, column_count = shape = tuple(fields[:_HEADER_FIELDS].tolist())
    _validate_shape(shape, "; the file must be a little-endian binary matrix, or SciPy's .npz")
    if row_count > len(fields) - _HEADER_FIELDS:
        raise InputError(
            f"the header declares {row_count:,} rows, which {len(content):,} bytes cannot hold; "
            "the file is truncated, or not a little-endian binary matrix"
        )
    field_offsets = _scan_row_offsets(fields, row_count, column_count)
    if extra_bytes := len(content) - 4 * field_offsets[-1]:
        raise InputError(f"{extra_bytes:,} bytes follow the last of the {row_count:,} rows")
    entry_offsets = np.concatenate([[0], np.cumsum(fields[field_offsets[:-1]])])
    entries = np.delete(fields[_HEADER_FIELDS:], field_offsets[:-1] - _HEADER_FIELDS)
    indices, values = entries[::2].copy(), entries[1::2].copy().view(np.float32)
    if len(invalid := np.flatnonzero((indices < 0) | (indices >= column_count))):
        raise InputError(
            f"row {_find_row(invalid[0], entry_offsets)} has index {indices[invalid[0]]}, "
            f"outside 0..{column_count - 1}"
        )
    matrix = csr_array((values, indices, entry_offsets), shape)
    if not matrix.has_canonical_format:
        invalid = np.setdiff1d(np.flatnonzero(np.diff(indices) <= 0) + 1, entry_offsets)
        raise InputError(f"the indices of row {_find_row(invalid[0], entry_offsets)} do not ascend")
    return matrix


def _scan_row_offsets(fields: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Return the offset in `fields` of each row's count, and then the end of the last row."""
    buffer, field_count = fields.data, len(fields)
    offsets = [offset := _HEADER_FIELDS]
    for row in range(row_count):
        entry_count = buffer[offset] if offset < field_count else 0
        if not 0 <= entry_count <= column_count:
            raise InputError(
                f"row {row} declares {entry_count:,} entries, in {column_count:,} columns"
            )
        offset += 1 + 2 * entry_count
        if offset > field_count:
            raise InputError(f"truncated in row {row} of {row_count:,}")
        offsets.append(offset)
    return np.array(offsets)


def _parse_npz(content: bytes) -> csr_array:
    try:
        stored = load_npz(io.BytesIO(content))
        if hasattr(stored, "check_format"):  # The conversion below does not check the indices.
            stored.check_format(full_check=True)
    except Exception as error:  # zipfile, NumPy and SciPy each raise their own types.
        raise InputError(
            f"not a matrix from scipy.sparse.save_npz, or a corrupt one ({error})"
        ) from error
    _validate_shape(stored.shape)
    if stored.dtype.kind not in "biuf":
        raise InputError(f"expected real numbers, got {stored.dtype}")
    with np.errstate(over="ignore"):  # `read_matrix` reports the values that overflow.
        matrix = csr_array(stored, dtype=np.float32)
    matrix.sum_duplicates()
    return matrix


def _validate_shape(shape: tuple[int, ...], hint: str = "") -> None:
    if len(shape) != 2 or not all(1 <= dimension <= MAX_DIMENSION for dimension in shape):
        raise InputError(
            f"expected rows x columns, each from 1 to {MAX_DIMENSION:,}, got shape {shape}{hint}"
        )


def _find_row(entry_index: np.integer, entry_offsets: np.ndarray) -> int:
    return int(np.searchsorted(entry_offsets, entry_index, side="right")) - 1
