import contextlib
import struct

import numpy as np
import pytest

pytest.importorskip("scipy")

from scipy import sparse

from experiments.errors import InputError
from experiments.pamir.matrices import read_matrix, write_matrix

MATRIX = [[1, 0, 0, -2.5], [0, 0, 0, 0], [0, 0.5, 0, 0]]
MATRIX_BYTES = bytes.fromhex(
    "03000000 04000000"  # 3 rows, 4 columns
    "02000000 00000000 0000803f 03000000 000020c0"  # 2 entries: (0, 1.0), (3, -2.5)
    "00000000"  # 0 entries
    "01000000 01000000 0000003f"  # 1 entry: (1, 0.5)
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "matrix.bin"


def test_binary_format_matches_reference_bytes(path):
    path.write_bytes(MATRIX_BYTES)
    assert read_matrix(path).toarray().tolist() == MATRIX
    write_matrix(path.with_name("written"), np.array(MATRIX))
    assert path.with_name("written").read_bytes() == MATRIX_BYTES


@pytest.mark.parametrize("name", ["m.bin", "m.npz"])
def test_matrix_round_trips(tmp_path, name):
    rng = np.random.default_rng(0)
    for density in (0, 0.1, 0.5, 1):
        shape = rng.integers(1, 9, 2)
        matrix = np.float32(rng.normal(size=shape) * (rng.random(shape) < density))
        write_matrix(tmp_path / name, matrix)
        np.testing.assert_array_equal(read_matrix(tmp_path / name).toarray(), matrix)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "dia_array", "bsr_array"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float64])
def test_read_matrix_accepts_scipy_formats(tmp_path, kind, dtype):
    matrix = np.array(MATRIX).astype(dtype)
    sparse.save_npz(tmp_path / "m.npz", getattr(sparse, kind)(matrix))
    np.testing.assert_array_equal(read_matrix(tmp_path / "m.npz").toarray(), matrix)


def test_read_matrix_rejects_every_truncation(path):
    for length in range(len(MATRIX_BYTES)):
        path.write_bytes(MATRIX_BYTES[:length])
        with pytest.raises(InputError, match=r"matrix\.bin: .*truncated"):
            read_matrix(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (struct.pack("<2i", 2**31 - 1, 4), "expected rows x columns"),
        (struct.pack("<3i", 1, 2**31 - 1, 0), "expected rows x columns"),
        (struct.pack("<3i", -1, 4, 0), "expected rows x columns"),
        (struct.pack("<3i", 50_000_000, 4, 0), "50,000,000 rows, which 12 bytes cannot hold"),
        (struct.pack(">4if", 1, 2, 1, 0, 1), "little-endian"),
        (b"3 4\n1 0 0 -2.5\n", "little-endian binary"),
        (struct.pack("<3i", 1, 4, -1), "row 0 declares -1 entries"),
        (struct.pack("<5if", 2, 4, 0, 1, 4, 1), r"row 1 has index 4, outside 0\.\.3"),
        (struct.pack("<4if", 1, 4, 1, -1, 1), "row 0 has index -1"),
        (struct.pack("<5ifif", 2, 4, 0, 2, 3, 1, 2, 1), "row 1 do not ascend"),
        (struct.pack("<4ifif", 1, 4, 2, 3, 1, 3, 1), "row 0 do not ascend"),
        (struct.pack("<4if", 1, 4, 1, 0, np.nan), "row 0 has a value that is NaN"),
        (MATRIX_BYTES + b"\r\n", "2 bytes follow"),
        (b"PK\x03\x04 and no more", "save_npz"),
    ],
)
def test_read_matrix_rejects_invalid_binary_file(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=rf"matrix\.bin: .*{message}"):
        read_matrix(path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"indices": [7]}, "corrupt"),
        ({"data": [1e300]}, "infinite"),
        ({"data": [1j]}, "real numbers"),
        ({"shape": [1, 2**40]}, "expected rows x columns"),
    ],
)
def test_read_matrix_rejects_invalid_npz_file(tmp_path, overrides, message):
    arrays = {"format": b"csr", "shape": [1, 2], "data": [1.0], "indices": [1], "indptr": [0, 1]}
    np.savez(tmp_path / "m.npz", **arrays | overrides)
    with pytest.raises(InputError, match=message):
        read_matrix(tmp_path / "m.npz")


def test_corrupt_byte_gives_valid_matrix_or_input_error(path):
    accepted = []
    for offset in range(len(MATRIX_BYTES)):
        for byte in (0, 2, 127, 255):
            path.write_bytes(MATRIX_BYTES[:offset] + bytes([byte]) + MATRIX_BYTES[offset + 1 :])
            with contextlib.suppress(InputError):
                accepted.append(read_matrix(path))
    assert accepted
    for matrix in accepted:
        matrix.check_format()
        assert np.isfinite(matrix.data).all()
