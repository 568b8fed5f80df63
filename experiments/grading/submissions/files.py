"""Reads a directory or an archive into memory, under limits. No archive is extracted to disk."""

import io
import lzma
import re
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.grading.submissions.sources import Source, decode_file

MAX_SCRIPT_BYTES = 500_000
MAX_NOTEBOOK_BYTES = 50_000_000  # It may contain images.
# For a student's archive, including the archives in it.
MAX_ARCHIVE_BYTES, MAX_ARCHIVE_ENTRIES, MAX_ARCHIVE_DEPTH = 200_000_000, 50_000, 2

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
CODE_SUFFIXES = (".py", ".ipynb")
_TEXT_SUFFIXES = (".txt", "")  # Code is sometimes submitted under these.
# Their content is not read. A hidden directory is treated in the same way.
_OPAQUE_DIRECTORIES = ("__pycache__", "__MACOSX", "venv", "site-packages", "node_modules")
_READ_ERRORS = (
    *(OSError, EOFError, ValueError, RuntimeError),  # The last is for an encrypted member.
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


class SubmittedFile(NamedTuple):
    """A file or a directory. The members of an archive appear as if it were a directory.

    Attributes:
        path: Relative to the class's directory.
        modified: Seconds since the epoch.
        source: Its text, or why it cannot be read. None for a directory or another type of file.
        is_directory: Whether it is a directory.
    """

    path: PurePosixPath
    modified: float = 0
    source: Source | None = None
    is_directory: bool = False


class _Entry(NamedTuple):
    """A file that has not been read. `open` is None for a directory."""

    path: PurePosixPath
    modified: float
    open: Callable[[], IO[bytes]] | None


class _Budget:
    """The number of bytes and entries that may still be read from one student's archive."""

    def __init__(self) -> None:
        self.byte_count, self.entry_count = MAX_ARCHIVE_BYTES, MAX_ARCHIVE_ENTRIES

    def consume(self, byte_count: int, entry_count: int = 0) -> None:
        self.byte_count -= byte_count
        self.entry_count -= entry_count
        if min(self.byte_count, self.entry_count) < 0:
            raise _ArchiveLimitError


class _ArchiveLimitError(Exception):
    pass


def read_class_files(path: Path) -> list[SubmittedFile]:
    """Return the entries of a directory or a zip file, with those of the archives in it."""
    if path.is_dir():
        return [file for entry in _iter_directory(path) for file in _read_entry(entry)]
    if not path.exists():
        raise InputError(f"{path}: no such directory or zip file")
    if path.suffix.lower() != ".zip" and not zipfile.is_zipfile(path):
        raise InputError(f"{path}: is not a directory or a zip file; `check` takes one file")
    try:
        with path.open("rb") as stream:
            entries = _iter_zip(stream, PurePosixPath())
            return [file for entry in entries for file in _read_entry(entry)]
    except zipfile.BadZipFile as error:
        raise InputError(f"{path}: is a corrupt zip file ({error}); download it again") from None


def read_source_file(path: Path) -> Source:
    """Read one script or notebook, whatever its name."""
    return _read_source(lambda: path.open("rb"), MAX_NOTEBOOK_BYTES, _Budget())


def _iter_directory(root: Path) -> Iterator[_Entry]:
    """No link to a directory is followed. A directory that cannot be listed counts as empty."""
    for parent, directories, names in root.walk(on_error=lambda error: log_warning(str(error))):
        for name in sorted([*directories, *names]):
            path = parent / name
            relative_path = PurePosixPath(path.relative_to(root).as_posix())
            if name in directories:
                yield _Entry(relative_path, 0, None)
            else:
                modified = path.lstat().st_mtime
                yield _Entry(relative_path, modified, partial(_open_file, path, parent == root))
        directories[:] = sorted(name for name in directories if not _is_opaque(name))


def _open_file(path: Path, follows_links: bool) -> IO[bytes]:
    """A link in a student's directory could point to any of the teacher's files."""
    if not path.is_file() or (path.is_symlink() and not follows_links):
        raise ValueError("it is not a regular file")
    return path.open("rb")


def _iter_zip(stream: IO[bytes], prefix: PurePosixPath) -> Iterator[_Entry]:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            modified = time.mktime((*member.date_time, 0, 0, -1))
            open_member = None if member.is_dir() else partial(archive.open, member)
            yield _Entry(_join_member_path(prefix, member.filename), modified, open_member)


def _iter_tar(stream: IO[bytes], prefix: PurePosixPath, budget: _Budget) -> Iterator[_Entry]:
    with tarfile.open(fileobj=stream) as archive:
        for member in archive:
            budget.consume(member.size)  # Skipping a member decompresses it too.
            open_member = partial(archive.extractfile, member) if member.isfile() else None
            yield _Entry(_join_member_path(prefix, member.name), member.mtime, open_member)  # type: ignore[arg-type]


def _join_member_path(prefix: PurePosixPath, name: str) -> PurePosixPath:
    """The result is always under `prefix`, even if `name` is absolute or contains ".."."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
    return prefix.joinpath(*parts)


def _is_opaque(name: str) -> bool:
    return name.startswith(".") or name in _OPAQUE_DIRECTORIES


def _read_entry(
    entry: _Entry, budget: _Budget | None = None, depth: int = 0
) -> list[SubmittedFile]:
    path, modified, open_file = entry
    for index, part in enumerate(path.parts):
        if _is_opaque(part):
            return [SubmittedFile(PurePosixPath(*path.parts[: index + 1]), is_directory=True)]
    if open_file is None:
        return [SubmittedFile(path, modified, is_directory=True)]
    if ARCHIVE_SUFFIX.search(path.name) and depth < MAX_ARCHIVE_DEPTH:
        try:
            return _read_archive(path, open_file, budget or _Budget(), depth + 1)
        except _ArchiveLimitError:
            if budget:
                raise
            limits = f"{MAX_ARCHIVE_BYTES // 10**6} MB or {MAX_ARCHIVE_ENTRIES:,} files"
            message = f"the archive exceeds {limits}"
        except _READ_ERRORS as error:
            message = f"the archive cannot be read ({str(error).partition(':')[0]})"
        return [SubmittedFile(path, modified, Source(error_message=message))]
    suffix, source = path.suffix.lower(), None
    if suffix in (*CODE_SUFFIXES, *_TEXT_SUFFIXES):
        max_bytes = MAX_NOTEBOOK_BYTES if suffix == ".ipynb" else MAX_SCRIPT_BYTES
        source = _read_source(open_file, max_bytes, budget or _Budget())
        if suffix not in CODE_SUFFIXES and not re.search(r"^[ \t]*def ", source.code, re.MULTILINE):
            source = None
    elif path.name == "submission_metadata.yml" and not depth:
        with open_file() as stream:
            source = Source(stream.read(MAX_ARCHIVE_BYTES).decode(errors="replace"))
    return [SubmittedFile(path, modified, source)]


def _read_archive(
    path: PurePosixPath, open_file: Callable[[], IO[bytes]], budget: _Budget, depth: int
) -> list[SubmittedFile]:
    with open_file() as stream:
        content = stream.read(MAX_ARCHIVE_BYTES + 1)
    budget.consume(len(content) if depth > 1 or len(content) > MAX_ARCHIVE_BYTES else 0)
    if path.suffix.lower() == ".zip":
        entries = _iter_zip(io.BytesIO(content), path)
    else:
        entries = _iter_tar(io.BytesIO(content), path, budget)
    files = [SubmittedFile(path, is_directory=True)]
    for entry in entries:
        budget.consume(0, entry_count=1)
        files += _read_entry(entry, budget, depth)
    return files


def _read_source(open_file: Callable[[], IO[bytes]], max_bytes: int, budget: _Budget) -> Source:
    try:
        with open_file() as stream:
            content = stream.read(max_bytes + 1)
    except _READ_ERRORS as error:
        reason = "it is encrypted" if "encrypted" in str(error) else error
        return Source(
            error_message=f"it cannot be read ({getattr(error, 'strerror', '') or reason})"
        )
    budget.consume(len(content))
    if len(content) > max_bytes:
        return Source(error_message=f"it is larger than {max_bytes:,} bytes")
    return decode_file(content)
