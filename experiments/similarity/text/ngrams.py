"""The default text encoder: a text is the weighted sum of its n-grams' vectors.

The n-grams of a text are its words, their character trigrams, and its word bigrams. Each vector
starts as random signs from the n-gram's hash, so different n-grams are nearly orthogonal, and the
dot product of two texts is nearly their TF-IDF cosine. Training updates the vectors of the most
frequent n-grams. The others keep their signs, so a name that training never saw still matches.

This module uses only NumPy and SciPy, so that a search does not import JAX.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import shake_128
from itertools import count, pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from experiments.console.progress import show_progress
from experiments.errors import InputError
from experiments.similarity.settings import TextSettings
from experiments.similarity.words import encode_token, tokenize
from experiments.storage.model_file import Json

EMBEDDING_DIM = 256
MAX_TRAINABLE_NGRAMS = 32_768
WORD_PREFIX, TRIGRAM_PREFIX, BIGRAM_PREFIX = "w", "c", "p"  # An n-gram's key starts with its type.
TYPE_WEIGHTS = {WORD_PREFIX: 1.0, TRIGRAM_PREFIX: 0.7, BIGRAM_PREFIX: 0.3}
MAX_BLOCK_CHARACTERS = 500_000


def count_tokens(documents: Iterable[Iterable[str]]) -> tuple[csr_array, list[str]]:
    """Return the (documents, tokens) counts, and the distinct tokens in order of appearance."""
    token_ids = defaultdict[str, int](count().__next__)
    columns: list[int] = []
    offsets = [0]
    for tokens in documents:
        columns += map(token_ids.__getitem__, tokens)
        offsets.append(len(columns))
    ones = np.ones(len(columns), np.float32)
    counts = csr_array((ones, columns, offsets), (len(offsets) - 1, len(token_ids)))
    counts.sum_duplicates()
    return counts, list(token_ids)


def compute_term_frequencies(
    texts: Iterable[str], max_words: int | None
) -> tuple[csr_array, list[str]]:
    """Return 1 + log(count) as (texts, n-grams), and the keys of the distinct n-grams."""

    def extract_word_ngrams(text: str) -> list[str]:
        words = tokenize(text)[:max_words]
        bigrams = [f"{BIGRAM_PREFIX}{first} {second}" for first, second in pairwise(words)]
        return [WORD_PREFIX + word for word in words] + bigrams

    def add_trigrams(ngram: str) -> list[str]:
        word = f"<{ngram[1:]}>" if ngram[0] == WORD_PREFIX else ""
        return [ngram, *(TRIGRAM_PREFIX + word[k : k + 3] for k in range(len(word) - 2))]

    # A matrix product expands each distinct word once, and not at each of its occurrences.
    word_ngram_counts, word_ngrams = count_tokens(map(extract_word_ngrams, texts))
    expansion, ngrams = count_tokens(map(add_trigrams, word_ngrams))
    frequencies = word_ngram_counts @ expansion
    frequencies.data = 1 + np.log(frequencies.data)
    return frequencies, ngrams


def compute_hash_vectors(ngrams: Sequence[str], embedding_dim: int = EMBEDDING_DIM) -> np.ndarray:
    """Return the initial vectors, (n-grams, embedding_dim) of -1 and 1."""
    digests = [shake_128(encode_token(ngram)).digest(embedding_dim // 8) for ngram in ngrams]
    bits = np.unpackbits(np.frombuffer(b"".join(digests), np.uint8)).view(np.int8)
    return (2 * bits - 1).reshape(-1, embedding_dim).astype(np.float32)


class NgramBags(NamedTuple):
    """Texts as weighted n-grams.

    Attributes:
        weights: (texts, trainable n-grams).
        fixed_sums: (texts, embedding_dim): the weighted sum of all other n-grams' vectors.
    """

    weights: csr_array
    fixed_sums: np.ndarray

    def compute_embeddings(self, vectors: np.ndarray) -> np.ndarray:
        """Return the unit-norm embeddings, given the trainable n-grams' `vectors`."""
        sums = self.weights @ vectors + self.fixed_sums
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@dataclass(frozen=True)
class NgramEncoder:
    """A bag-of-n-grams text encoder.

    Attributes:
        ngrams: The keys of the trainable n-grams.
        vectors: (n-grams, embedding_dim).
        idf: (n-grams + 1,). The last entry applies to every other n-gram.
        max_words: If set, texts are truncated to this many words.
    """

    ngrams: list[str]
    vectors: np.ndarray
    idf: np.ndarray
    max_words: int | None = None

    @classmethod
    def from_texts(cls, texts: Sequence[str], max_words: int | None = None) -> Self:
        """Return an untrained encoder, with idf = 1 + log((1 + texts) / (1 + df)) from `texts`."""
        frequencies, ngrams = compute_term_frequencies(texts, max_words)
        document_frequencies = np.bincount(frequencies.indices)
        columns = np.argsort(-document_frequencies, stable=True)[:MAX_TRAINABLE_NGRAMS]
        idf = 1 + np.log((1 + len(texts)) / (1 + np.append(document_frequencies[columns], 1)))
        trainable = [ngrams[column] for column in columns]
        return cls(trainable, compute_hash_vectors(trainable), idf.astype(np.float32), max_words)

    @cached_property
    def ids(self) -> dict[str, int]:
        """The row of `vectors` for each trainable n-gram."""
        return {ngram: row for row, ngram in enumerate(self.ngrams)}

    def compute_bags(self, texts: Sequence[str]) -> NgramBags:
        """Weight the n-grams of `texts` by their frequency, their idf and their type."""
        blocks = [self._compute_block_bags(texts[block]) for block in _split_blocks(texts)]
        weights, fixed_sums = zip(*blocks, strict=True)
        return NgramBags(vstack(weights, "csr"), np.vstack(fixed_sums))

    def _compute_block_bags(self, texts: Sequence[str]) -> NgramBags:
        weights, ngrams = compute_term_frequencies(texts, self.max_words)
        ids = np.array([self.ids.get(ngram, -1) for ngram in ngrams])
        type_weights = np.array([TYPE_WEIGHTS[ngram[0]] for ngram in ngrams], np.float32)
        weights.data *= (self.idf[ids] * type_weights)[weights.indices]
        trainable_columns, fixed_columns = np.flatnonzero(ids >= 0), np.flatnonzero(ids < 0)
        trainable = weights[:, trainable_columns]
        arrays = trainable.data, ids[trainable_columns][trainable.indices], trainable.indptr
        fixed_ngrams = [ngrams[column] for column in fixed_columns]
        fixed_vectors = compute_hash_vectors(fixed_ngrams, self.vectors.shape[1])
        shape = len(texts), len(self.ngrams)
        return NgramBags(csr_array(arrays, shape), weights[:, fixed_columns] @ fixed_vectors)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, embedding_dim) embeddings of unit norm."""
        embeddings = np.empty((len(texts), self.vectors.shape[1]), np.float32)
        with show_progress(len(texts), "text") as advance:
            for block in _split_blocks(texts):
                bags = self._compute_block_bags(texts[block])
                embeddings[block] = bags.compute_embeddings(self.vectors)
                advance(block.stop - block.start, "")
        return embeddings

    def serialize(self) -> tuple[dict[str, np.ndarray], Json]:
        """Return the arrays and the metadata for a model file."""
        metadata = {"pieces": self.ngrams, "max_words": self.max_words}
        return {"vectors": self.vectors, "idf": self.idf}, metadata

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], metadata: Json) -> Self:
        """Invert `serialize`."""
        ngrams, vectors, idf = list(metadata["pieces"]), arrays["vectors"], arrays["idf"]
        if vectors.ndim != 2 or not len(ngrams) == len(vectors) == len(idf) - 1:
            raise InputError(
                f"expected {len(ngrams)} rows in vectors and one more in idf, "
                f"got shapes {vectors.shape} and {idf.shape}"
            )
        if not (np.isfinite(vectors).all() and np.isfinite(idf).all()):
            raise InputError("vectors or idf holds NaN or infinity")
        return cls(ngrams, vectors, idf, TextSettings(max_words=metadata["max_words"]).max_words)


def _split_blocks(texts: Sequence[str]) -> list[slice]:
    """Split `texts` into slices of about `MAX_BLOCK_CHARACTERS`, which bounds the memory."""
    block_indices = np.cumsum([len(text) + 20 for text in texts]) // MAX_BLOCK_CHARACTERS
    starts = np.unique(block_indices, return_index=True)[1].tolist()
    return [slice(start, stop) for start, stop in pairwise([*starts, len(texts)])]
