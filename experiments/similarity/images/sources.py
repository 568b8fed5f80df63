"""Finds image files in a directory or a zip file."""

import os
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from experiments.console.log import log_warning
from experiments.errors import InputError

MAX_UNZIPPED_BYTES = 512 << 20  # For one image.
IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm"),
}


@dataclass(frozen=True)
class ImageSource:
    """Encoded image files.

    Attributes:
        path: The directory or the zip file, for messages.
        names: The files' relative paths, with "/" as the separator.
        read_bytes: Returns the content of the file with a given name.
        synthetic: Whether the images are generated.
    """

    path: Path
    names: list[str]
    read_bytes: Callable[[str], bytes]
    synthetic: bool = False

    @classmethod
    def from_files(cls, directory: Path, names: list[str]) -> ImageSource:
        """Return the files `names` of `directory`."""
        return cls(directory, names, lambda name: (directory / name).read_bytes())


def find_images(path: Path) -> ImageSource:
    """Return the images below a directory or in a zip file, sorted by name; or one image file."""
    if path.is_dir():
        source = ImageSource.from_files(path, list(_iter_files(path)))
    elif path.suffix.lower() == ".zip":
        source = _open_zip_file(path)
    else:
        path.stat()  # Raises if the file is missing.
        return ImageSource.from_files(path.parent, [path.name])
    names = sorted(name for name in source.names if not _is_hidden(name))
    image_names = [name for name in names if PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES]
    if not image_names:
        raise InputError(f"{path}: holds no image ({' '.join(sorted(IMAGE_SUFFIXES))})")
    if skipped := sorted(set(names) - set(image_names)):
        log_warning(
            f"{path / skipped[0]}: has no image suffix; such files are skipped ({len(skipped)})"
        )
    return replace(source, names=image_names)


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in name.split("/"))


def _iter_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield the relative path of each file. Symbolic links are followed, except in a cycle."""
    ancestors |= {directory.resolve()}
    for entry in list(os.scandir(directory)):
        if not entry.is_dir():
            yield entry.name
        elif not _is_hidden(entry.name) and Path(entry).resolve() not in ancestors:
            yield from (f"{entry.name}/{name}" for name in _iter_files(Path(entry), ancestors))


def _open_zip_file(path: Path) -> ImageSource:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path}: not a zip file, or a truncated one") from error

    # Windows PowerShell's Compress-Archive uses backslashes as separators.
    members = {
        posixpath.normpath(name).lstrip("/"): member
        for member in archive.infolist()
        if not (name := member.filename.replace("\\", "/")).endswith("/")
    }

    def read_bytes(name: str) -> bytes:
        if members[name].file_size > MAX_UNZIPPED_BYTES:
            raise InputError(f"its uncompressed size is over {MAX_UNZIPPED_BYTES >> 20} MB")
        return archive.read(members[name])

    return ImageSource(path, list(members), read_bytes)
