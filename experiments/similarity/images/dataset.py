"""Images that are decoded on demand, with a class for each directory."""

import posixpath
import zipfile
import zlib
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from experiments.errors import InputError
from experiments.similarity.images.decoding import Preprocessing, decode_image
from experiments.similarity.images.sources import ImageSource

MAX_CACHE_BYTES = 256 << 20  # Of decoded images, for each dataset.

# What Pillow and zipfile raise for a corrupt file, depending on the corrupt byte.
_DECODING_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError),
    *(zlib.error, zipfile.BadZipFile, Image.DecompressionBombError),
)


class ImageClasses(NamedTuple):
    """The names of the classes, and (images,): each image's index among them."""

    names: list[str]
    labels: np.ndarray


class ImageDataset:
    """The images of a source, with an LRU cache of `MAX_CACHE_BYTES` for the decoded ones.

    Attributes:
        load_image: Returns the image at an index, as a (size, size, 3) array of uint8.
    """

    def __init__(self, source: ImageSource, preprocessing: Preprocessing) -> None:
        self.source, self.preprocessing = source, preprocessing
        self.load_image = lru_cache(MAX_CACHE_BYTES // (3 * preprocessing.size**2))(
            self._decode_image
        )

    def __len__(self) -> int:
        return len(self.source.names)

    def load_images(self, indices: Iterable[int]) -> np.ndarray:
        """Return the images at `indices`, as an (images, size, size, 3) array of uint8."""
        return np.stack([self.load_image(int(index)) for index in indices])

    @cached_property
    def classes(self) -> ImageClasses:
        """One class for each directory that holds images, named relative to their common parent."""
        directories = [name.rpartition("/")[0] for name in self.source.names]
        parent = posixpath.commonpath(directories)
        if parent in directories:
            path = self.source.path / self.source.names[directories.index(parent)]
            raise InputError(f"{path}: must be in a directory for its class, one of at least two")
        names, labels = np.unique(directories, return_inverse=True)
        return ImageClasses([name.removeprefix(f"{parent}/") for name in names.tolist()], labels)

    def group_by_class(self, indices: np.ndarray) -> list[np.ndarray]:
        """Split `indices` by class, and omit classes with one image. At least two must remain."""
        labels = self.classes.labels[indices]
        sorted_indices = indices[np.argsort(labels, stable=True)]
        groups = np.split(sorted_indices, np.bincount(labels).cumsum()[:-1])
        groups = [group for group in groups if len(group) > 1]
        if len(groups) < 2:
            raise InputError(
                f"{self.source.path}: expected two classes of at least two images, "
                f"got {len(groups)}"
            )
        return groups

    def _decode_image(self, index: int) -> np.ndarray:
        name = self.source.names[index]
        try:
            return decode_image(self.source.read_bytes(name), self.preprocessing)
        except _DECODING_ERRORS as error:
            reason = getattr(error, "strerror", None) or error
            if isinstance(error, Image.UnidentifiedImageError):
                reason = "unknown format"
            raise InputError(f"{self.source.path / name}: unreadable image: {reason}") from error
