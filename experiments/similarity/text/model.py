"""A trained text model: an encoder, and the similarity threshold for duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from experiments.extras import import_extra
from experiments.similarity.text.lines import read_texts
from experiments.similarity.text.ngrams import NgramEncoder
from experiments.similarity.words import MAX_TEXT_LENGTH, split_words, validate_text_length
from experiments.storage.model_file import Json

LONG_PREFIX_WORDS = 24


class TextEncoder(Protocol):
    """The interface of `NgramEncoder` and `LstmEncoder`."""

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, embedding_dim) embeddings of unit norm."""

    def serialize(self) -> tuple[dict[str, np.ndarray], Json]:
        """Return the arrays and the metadata for a model file."""


@dataclass(frozen=True)
class TextModel:
    """An `EmbeddingModel` of texts. A cosine above `threshold` marks two texts as duplicates."""

    encoder: TextEncoder
    threshold: float | None = None

    def embed_queries(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, embedding_dim) embeddings of unit norm."""
        for number, text in enumerate(texts, 1):
            validate_text_length(text, f"query {number}")
        return self.encoder.embed_texts(texts)

    def embed_documents(self, texts: Sequence[str]) -> np.ndarray:
        """Like `embed_queries`, but truncate a text that exceeds `MAX_TEXT_LENGTH`."""
        return self.encoder.embed_texts([text[:MAX_TEXT_LENGTH] for text in texts])

    def embed_collection(self, path: Path) -> tuple[list[str], np.ndarray]:
        """Return the lines of a file that are not blank, and their embeddings."""
        texts = read_texts(path)
        return texts, self.embed_documents(texts)

    def are_duplicates(self, first: str, second: str, similarity: float) -> bool:
        """Return whether two texts, whose cosine is `similarity`, are duplicates.

        Any two texts with a long common prefix exceed the threshold. So after `LONG_PREFIX_WORDS`
        common words, the suffixes from the last of those words on must exceed it too.
        """
        if self.threshold is None or similarity <= self.threshold:
            return False
        word_lists = split_words(first), split_words(second)
        prefix = list(takewhile(lambda pair: pair[0] == pair[1], zip(*word_lists, strict=False)))
        if len(prefix) < LONG_PREFIX_WORDS:
            return True
        suffixes = [" ".join(words[len(prefix) - 1 :]) for words in word_lists]
        first_embedding, second_embedding = self.encoder.embed_texts(suffixes)
        return bool(first_embedding @ second_embedding > self.threshold)

    def serialize(self) -> tuple[dict[str, np.ndarray], Json]:
        """Return the arrays and the metadata for a model file."""
        arrays, metadata = self.encoder.serialize()
        return arrays, metadata | {"threshold": self.threshold}

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], metadata: Json) -> Self:
        """Invert `serialize`. Only a BiLSTM imports JAX."""
        if "pieces" in metadata:
            return cls(NgramEncoder.deserialize(arrays, metadata), metadata["threshold"])
        import_extra("equinox", "similarity")
        from experiments.similarity.text.lstm import LstmEncoder

        return cls(LstmEncoder.deserialize(arrays, metadata), metadata["threshold"])
