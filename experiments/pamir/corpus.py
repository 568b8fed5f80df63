"""Captioned images, and their split into training, validation and test images."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, hstack

from experiments.console.log import log_warning
from experiments.errors import InputError

MAX_VALIDATION_IMAGES = 500


@dataclass(frozen=True)
class Collection:
    """Captioned images. Every non-empty subset of a caption is a query.

    Attributes:
        pictures: (images, blobs) counts, in float32.
        captions: (images, words) of 0 and 1, in float32.
        max_query_length: If set, subsets of more words are not queries.
    """

    pictures: csr_array
    captions: csr_array
    max_query_length: int | None = None

    def __post_init__(self) -> None:
        if self.pictures.shape[0] != self.captions.shape[0]:
            raise InputError(
                "expected one row for each image in both pictures and captions, "
                f"got shapes {self.pictures.shape} and {self.captions.shape}"
            )

    def __len__(self) -> int:
        return self.pictures.shape[0]

    def take(self, indices: np.ndarray) -> Collection:
        """Return the images at `indices`, with their captions."""
        return Collection(self.pictures[indices], self.captions[indices], self.max_query_length)


@dataclass(frozen=True)
class Corpus:
    """Training and test images. `words` names the columns of their captions."""

    name: str
    words: list[str]
    train: Collection
    test: Collection
    synthetic: bool = False

    def describe(self) -> dict[str, object]:
        """Return the name and the sizes, for the "data" entry of a report."""
        sizes = {"train": len(self.train), "test": len(self.test), "words": len(self.words)}
        return {"name": self.name, "synthetic": self.synthetic} | sizes


def drop_test_images(corpus: Corpus) -> Corpus:
    """Return `corpus` without the training images that have a test image's blobs and caption."""
    test_keys = set(_serialize_rows(corpus.test))
    kept = np.flatnonzero([key not in test_keys for key in _serialize_rows(corpus.train)])
    if not len(kept):
        raise InputError(f"{corpus.name}: all its training images are also test images")
    if dropped_count := len(corpus.train) - len(kept):
        log_warning(f"{dropped_count:,} training images are also test images, and are dropped")
    return replace(corpus, train=corpus.train.take(kept))


def _serialize_rows(collection: Collection) -> list[bytes]:
    rows = hstack([collection.pictures, collection.captions], "csr").sorted_indices()
    entries = np.column_stack([rows.indices, rows.data])
    return [entries[start:stop].tobytes() for start, stop in pairwise(rows.indptr)]


def split_collection(collection: Collection, seed: int = 0) -> tuple[Collection, Collection]:
    """Split at random into training and validation images: 500, or a fifth if that is fewer."""
    if len(collection) < 10:
        raise InputError(f"validation needs at least 10 training images, got {len(collection)}")
    order = np.random.default_rng(seed).permutation(len(collection))
    validation, train = np.split(order, [min(MAX_VALIDATION_IMAGES, len(collection) // 5)])
    return collection.take(np.sort(train)), collection.take(np.sort(validation))
