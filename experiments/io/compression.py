"""Compressed files, and zip archives of one file. The file's name selects the format."""

import gzip
import importlib
import io
import os
import zipfile
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from experiments.errors import InputError, format_names
from experiments.storage.atomic import FilePath

FORMAT_BY_SUFFIX = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}
# Imported on demand, because a build of Python may lack any of the last three.
_MODULE_BY_FORMAT = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma", "zstd": "compression.zstd"}


def get_compression(path: FilePath) -> str | None:
    """Return the format for the name's suffix, in any letter case, or None."""
    return FORMAT_BY_SUFFIX.get(Path(path).suffix.lower())


def strip_compression_suffix(path: FilePath) -> str:
    """Return "a.txt" for "a.txt.gz", and the name of an uncompressed file unchanged."""
    return os.path.splitext(path)[0] if get_compression(path) else os.fspath(path)


def get_content_name(path: FilePath) -> str:
    """Return the name of the uncompressed content: a zip archive's member, or else the stem."""
    if get_compression(path) == "zip" and zipfile.is_zipfile(path):
        with _translate_errors(path), zipfile.ZipFile(path) as archive:
            if len(names := _list_members(archive)) == 1:
                return names[0]
    return strip_compression_suffix(path)


def open_decompressed(path: FilePath) -> BinaryIO:
    """Open a file that has a compression suffix. Corrupt data raises `InputError` when read."""
    with _translate_errors(path):
        if (compression := get_compression(path)) == "zip":
            return io.BufferedReader(_CheckedReader(_open_only_member(path), path))
        module = importlib.import_module(_MODULE_BY_FORMAT[compression or ""])
        return io.BufferedReader(_CheckedReader(module.open(path), path))


@contextmanager
def open_compressed(file: BinaryIO, path: FilePath) -> Iterator[Any]:
    """Yield a stream that writes to `file` in the format that `path` names; or `file` itself."""
    match get_compression(path):
        case None:
            yield file
        case "gzip":
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as stream:
                yield stream
        case "zip":
            member = zipfile.ZipInfo(Path(path).stem)
            member.compress_type = zipfile.ZIP_DEFLATED
            with (
                zipfile.ZipFile(file, "w") as archive,
                archive.open(member, "w", force_zip64=True) as member_stream,
            ):
                yield member_stream
        case compression:
            with importlib.import_module(_MODULE_BY_FORMAT[compression]).open(file, "wb") as stream:
                yield stream


class _CheckedReader(io.RawIOBase):
    """Gives every decompressor the same `name` attribute and the same error for corrupt data."""

    def __init__(self, stream: Any, path: FilePath) -> None:
        self._stream, self.name = stream, os.fspath(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        with _translate_errors(self.name):
            return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


def _open_only_member(path: FilePath) -> Any:
    with zipfile.ZipFile(path) as archive:  # An open member outlives the archive object.
        if len(names := _list_members(archive)) != 1:
            raise InputError(
                f"{path}: expected one file in the archive, got {len(names)} "
                f"({format_names(names, 3)}); unpack it first"
            )
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # Encryption, or an unsupported compression method.
            raise InputError(f"{path}: {error}; unpack it first") from None


def _list_members(archive: zipfile.ZipFile) -> list[str]:
    """Omit directories, and hidden files such as the metadata that macOS adds."""
    files = (member.filename for member in archive.infolist() if not member.is_dir())
    return [name for name in files if not name.rpartition("/")[2].startswith(".")]


@contextmanager
def _translate_errors(path: FilePath) -> Iterator[None]:
    try:
        yield
    except InputError, ImportError, MemoryError:
        raise
    except Exception as error:  # The types differ by decompressor, and bz2 raises OSError.
        if getattr(error, "filename", None):  # The file could not be opened at all.
            raise
        raise InputError(f"{path}: corrupt {get_compression(path)} data ({error})") from None
