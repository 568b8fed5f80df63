"""Output protection: without `force`, only bytes that hw3 wrote are ever replaced.

Each output directory has one hidden manifest, with a JSON line for each file that hw3 wrote there:
its name, its kind and its SHA-256 digest. A line is appended before its file is replaced, so the
manifest is valid after a crash at any point, and concurrent writers need no lock.
"""

import errno
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from experiments.errors import InputError
from experiments.storage.atomic import (
    FilePath,
    annotate_write_errors,
    encode_content,
    is_path,
    is_special_file,
    open_atomic,
    validate_writable,
)

MANIFEST_NAME = ".hw3-outputs.jsonl"

type FileContents = Mapping[str, str | bytes]  # By relative path, with "/" as the separator.


@dataclass(frozen=True)
class OutputDirectory:
    """The outputs of one kind in a directory. File names are relative paths with "/".

    Attributes:
        path: The directory.
        kind: A noun for messages, such as "ranking model". An output replaces only its own kind.
    """

    path: Path
    kind: str

    def validate(
        self, names: Iterable[str], *, inputs: Iterable[object] = (), force: bool = False
    ) -> None:
        """Raise unless the files `names` may be replaced or removed. Call it before long work.

        Args:
            names: The files to check. They need not exist.
            inputs: The command's other files, which are never replaced. Non-paths are ignored.
            force: Whether to accept files that hw3 did not write, or that were edited since.
        """
        input_paths, digests = (
            [Path(path) for path in inputs if is_path(path)],
            self._read_manifest(),
        )
        for name in names:
            path = self.path / name
            if path.is_dir():
                raise IsADirectoryError(errno.EISDIR, "is a directory, not a file", str(path))
            if any(_is_same_file(path, input_path) for input_path in input_paths):
                raise InputError(
                    f"{path}: is also an input or another output, so it is not overwritten"
                )
            has_content = path.is_file() and path.stat().st_size > 0
            if has_content and not force and not _has_digest(path, digests.get(name, ())):
                raise InputError(
                    f"{path}: exists and is not an unmodified {self.kind} that hw3 wrote, so it is "
                    "not overwritten; name another path, or pass --force"
                )
        validate_writable(self.path / MANIFEST_NAME)

    def list_files(self) -> list[str]:
        """Return the names of the recorded outputs, whether or not they are intact."""
        root = self.path.resolve()
        return [name for name in self._read_manifest() if root in (root / name).resolve().parents]

    def is_intact(self, *names: str) -> bool:
        """Return whether all the files `names` exist and hold bytes that hw3 wrote."""
        digests = self._read_manifest()
        return all(_has_digest(self.path / name, digests.get(name, ())) for name in names)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """Open the file `name` for an atomic binary write, and record its digest."""
        is_recorded = not is_special_file(self.path / name)
        with open_atomic(self.path / name) as file:
            yield file
            if is_recorded:
                file.seek(0)
                self._append_record(name, hashlib.file_digest(file, "sha256").hexdigest())  # type: ignore[call-overload]

    def write(self, name: str, content: str | bytes) -> None:
        """Write bytes, or text as UTF-8, to the file `name`."""
        with self.open(name) as file:
            file.write(encode_content(content))

    def remove(self, names: Iterable[str]) -> None:
        """Delete the files `names`, and the subdirectories that this leaves empty."""
        for name in names:
            (self.path / name).unlink(missing_ok=True)
            self._append_record(name, None)
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self.path / parent).rmdir()

    def validate_replace_all(
        self, names: Iterable[str] = (), *, inputs: Iterable[object] = (), force: bool = False
    ) -> None:
        """Like `validate`, for `names` and all the earlier outputs that `replace_all` removes."""
        self.validate(dict.fromkeys([*names, *self.list_files()]), inputs=inputs, force=force)

    def replace_all(self, contents: FileContents) -> None:
        """Write `contents`, and remove every other output of this kind."""
        self.remove(name for name in self.list_files() if name not in contents)
        for name, content in contents.items():
            self.write(name, content)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the directory exclusively. The lock ends with the block or with the process."""
        validate_writable(self.path / MANIFEST_NAME)
        with (self.path / MANIFEST_NAME).open("ab") as manifest:
            try:
                _lock_file(manifest)
            except BlockingIOError, PermissionError:
                raise InputError(
                    f"{self.path}: another run is writing to this directory; wait for it to "
                    "finish, or name another directory"
                ) from None
            yield

    def _append_record(self, name: str, digest: str | None) -> None:
        """Record a digest for `name`. None revokes its earlier digests."""
        line = json.dumps({"name": name, "kind": self.kind, "sha256": digest})
        path = self.path / MANIFEST_NAME
        with annotate_write_errors(path), path.open("ab") as manifest:
            manifest.write(f"\n{line}".encode())  # A leading newline ends a truncated line.

    def _read_manifest(self) -> dict[str, set[str]]:
        """Return the recorded digests by file name. Corrupt lines are ignored."""
        digests: dict[str, set[str]] = {}
        path = self.path / MANIFEST_NAME
        for line in path.read_bytes().splitlines() if path.is_file() else ():
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                name = str(entry["name"])
                if entry["kind"] == self.kind and entry["sha256"]:
                    digests.setdefault(name, set()).add(entry["sha256"])
                else:  # The file was removed, or replaced by an output of another kind.
                    digests.pop(name, None)
        return digests


def validate_output_path(
    path: FilePath, kind: str, *, inputs: Iterable[object] = (), force: bool = False
) -> None:
    """Raise unless the single file `path` may be written. See `OutputDirectory.validate`."""
    path = Path(path)
    if path.is_dir() or not is_special_file(path):
        OutputDirectory(path.parent, kind).validate([path.name], inputs=inputs, force=force)


def open_output(path: FilePath, kind: str) -> AbstractContextManager[BinaryIO]:
    """Open a single, validated output file for an atomic binary write."""
    return OutputDirectory(Path(path).parent, kind).open(Path(path).name)


def write_output(path: FilePath, kind: str, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, to a single, validated output file."""
    OutputDirectory(Path(path).parent, kind).write(Path(path).name, content)


def _has_digest(path: Path, digests: Iterable[str]) -> bool:
    if not digests or not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() in digests


def _is_same_file(path: Path, other_path: Path) -> bool:
    if path.exists() and other_path.exists():
        return path.samefile(other_path)
    return path.resolve() == other_path.resolve()


def _lock_file(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        os.lseek(file.fileno(), 2**30, os.SEEK_SET)  # Windows blocks access to the locked byte.
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
