"""Atomic file writes: after a crash, a path holds either its old or its complete new content."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeIs

type FilePath = str | os.PathLike[str]

_WINDOWS_FILE_IN_USE_ERRORS = (5, 32)


def is_path(value: object) -> TypeIs[FilePath]:
    """Return whether `value` is a string or a path object."""
    return isinstance(value, str | os.PathLike)


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, which is written to and never replaced."""
    return path.exists() and not path.is_file()


def encode_content(content: str | bytes) -> bytes:
    """Return text as UTF-8, and bytes unchanged."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


@contextmanager
def annotate_write_errors(path: Path) -> Iterator[None]:
    """Add `path` to an `OSError`, since errors such as a full disk carry no file name."""
    try:
        yield
    except OSError as error:
        in_use = getattr(error, "winerror", 0) in _WINDOWS_FILE_IN_USE_ERRORS
        hint = "; is it open in another program?" if in_use else ""
        reason = f"cannot be written ({error.strerror}){hint}"
        raise OSError(error.errno, reason, str(path)) from error


def validate_writable(path: Path) -> None:
    """Create the parent directory of `path`, and raise `OSError` unless it accepts a new file."""
    with annotate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = _make_temporary_path(path.resolve())
        temporary_path.touch()
        temporary_path.unlink()


@contextmanager
def open_atomic(path: FilePath, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block ends without an exception.

    Args:
        path: The destination. Missing parent directories are created.
        durable: Whether to call `fsync`, so that the guarantee also covers a power failure.

    Yields:
        A binary file, open for reading and writing unless `path` is a pipe or a device.
    """
    path = Path(path)
    with annotate_write_errors(path):
        if is_special_file(path):
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = _make_temporary_path(target)
        try:
            with temporary_path.open("x+b") as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)  # A private file stays private.
            temporary_path.replace(target)  # Windows requires the file to be closed first.
        finally:
            temporary_path.unlink(missing_ok=True)
        _remove_stale_temporary_files(target)


def write_atomic(path: FilePath, content: str | bytes, durable: bool = True) -> None:
    """Write bytes, or text as UTF-8, through `open_atomic`."""
    with open_atomic(path, durable) as file:
        file.write(encode_content(content))


def _get_temporary_prefix(target: Path) -> str:
    return f".{target.name[:50]}.hw3-"


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f"{_get_temporary_prefix(target)}{os.urandom(8).hex()}.part")


def _remove_stale_temporary_files(target: Path) -> None:
    """Remove the temporary files that killed processes left for `target`."""
    with suppress(OSError):
        for name in os.listdir(target.parent):
            if name.startswith(_get_temporary_prefix(target)) and name.endswith(".part"):
                target.with_name(name).unlink()
