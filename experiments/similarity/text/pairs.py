"""Pairs of texts, labelled as duplicates or non-duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from experiments.errors import InputError


@dataclass(frozen=True)
class TextPairs:
    """Labelled pairs of texts.

    Attributes:
        texts: The distinct texts.
        indices: (pairs, 2): the index in `texts` of each pair's two texts.
        is_duplicate: (pairs,).
    """

    texts: list[str]
    indices: np.ndarray
    is_duplicate: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[tuple[str, str, bool]]) -> TextPairs:
        """Build pairs from (first text, second text, is_duplicate)."""
        text_ids: dict[str, int] = {}
        indices = [text_ids.setdefault(text, len(text_ids)) for row in rows for text in row[:2]]
        is_duplicate = np.array([row[2] for row in rows], bool)
        return cls(list(text_ids), np.array(indices, int).reshape(-1, 2), is_duplicate)

    def __len__(self) -> int:
        return len(self.is_duplicate)

    def take(self, pair_indices: np.ndarray) -> TextPairs:
        """Return the pairs at `pair_indices`, with only their own texts."""
        text_indices, indices = np.unique(self.indices[pair_indices], return_inverse=True)
        texts = [self.texts[index] for index in text_indices]
        return TextPairs(texts, indices, self.is_duplicate[pair_indices])

    def build_duplicate_graph(self) -> csr_array:
        """Return (texts, texts): True where two different texts are labelled as duplicates."""
        edges = self.indices[self.is_duplicate & (self.indices[:, 0] != self.indices[:, 1])]
        graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), (len(self.texts),) * 2)
        return csr_array(graph + graph.T)

    def compute_classes(self) -> np.ndarray:
        """Return (texts,): each text's connected component in the duplicate graph."""
        return connected_components(self.build_duplicate_graph(), directed=False)[1]

    def sample_random_negatives(self, seed: int) -> TextPairs:
        """Return each duplicate pair, and its first text with a random text of another class.

        This is the protocol of the article that the BiLSTM follows.
        """
        rng, classes = np.random.default_rng(seed), self.compute_classes()
        texts_by_class, class_sizes = np.argsort(classes, stable=True), np.bincount(classes)
        if len(class_sizes) < 2:
            raise InputError("all the texts are duplicates of each other, so no negative exists")
        duplicates = self.indices[self.is_duplicate]
        anchors = duplicates[:, 0]
        # Start after the anchor's class, and advance cyclically without reaching it again.
        positions = class_sizes.cumsum()[classes[anchors]]
        positions += rng.integers(len(classes) - class_sizes[classes[anchors]])
        negatives = texts_by_class[positions % len(classes)]
        indices = np.concatenate([duplicates, np.stack([anchors, negatives], axis=1)])
        return TextPairs(self.texts, indices, np.arange(len(indices)) < len(duplicates))

    def find_shared_pairs(self, other: TextPairs) -> np.ndarray:
        """Return (pairs,): whether each of these pairs also occurs in `other`, in either order."""
        pairs = {frozenset((other.texts[i], other.texts[j])) for i, j in other.indices.tolist()}
        return np.array(
            [frozenset((self.texts[i], self.texts[j])) in pairs for i, j in self.indices.tolist()]
        )


@dataclass(frozen=True)
class PairDataset:
    """Training pairs, dev pairs that select the epoch and the threshold, and test pairs.

    Attributes:
        name: For reports.
        synthetic: Whether the pairs are generated.
        paths: The files that they were read from.
    """

    name: str
    train: TextPairs
    dev: TextPairs
    test: TextPairs
    synthetic: bool = False
    paths: tuple[Path, ...] = ()

    @property
    def splits(self) -> dict[str, TextPairs]:
        """The three splits, by name."""
        return {"train": self.train, "dev": self.dev, "test": self.test}
