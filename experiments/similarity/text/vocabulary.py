"""The BiLSTM's vocabulary, and its initial word embeddings."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from experiments.similarity.text.word_vectors import read_word_vectors
from experiments.similarity.words import encode_token, tokenize

WORD_EMBEDDING_DIM = 40
INITIAL_STD = 0.1
HASH_BUCKETS = 2048  # Shared by rare and unknown words, so that two uses of one still match.


class Vocabulary:
    """Maps words to token ids. Each of `words` has its own id; others are hashed to a bucket."""

    def __init__(
        self,
        words: Iterable[str],
        tokenizer: Callable[[str], list[str]] = tokenize,
        bucket_count: int = HASH_BUCKETS,
    ) -> None:
        self.words, self.tokenizer, self.bucket_count = list(words), tokenizer, bucket_count
        self.ids = {word: token_id for token_id, word in enumerate(self.words, bucket_count)}

    def __len__(self) -> int:
        return self.bucket_count + len(self.words)

    def encode_text(self, text: str) -> list[int]:
        """Return the token ids of `text`. There is at least one."""
        return [
            self.ids.get(word) or zlib.crc32(encode_token(word)) % self.bucket_count
            for word in self.tokenizer(text)
        ]


def build_vocabulary(
    texts: Iterable[str], vector_path: Path | None, rng: np.random.Generator
) -> tuple[Vocabulary, np.ndarray]:
    """Select the words that occur twice or have a pretrained vector, and initialize embeddings.

    Args:
        texts: The training texts.
        vector_path: A word2vec or GloVe text file, or None. Its vectors are all scaled by one
            factor, to the magnitude of the random ones.
        rng: The generator of the other embeddings.

    Returns:
        The vocabulary, and its (len(vocabulary), embedding_dim) embeddings in float32.
    """
    counts = Counter(word for text in texts for word in tokenize(text))
    pretrained = read_word_vectors(vector_path, counts) if vector_path else {}
    vocabulary = Vocabulary(word for word in counts if counts[word] > 1 or word in pretrained)
    vectors = np.array(list(pretrained.values()))
    embedding_dim = vectors.shape[1] if pretrained else WORD_EMBEDDING_DIM
    embeddings = rng.normal(0, INITIAL_STD, (len(vocabulary), embedding_dim))
    if pretrained:
        vectors /= np.abs(vectors).max()  # Prevents overflow in the squares.
        ids = [vocabulary.ids[word] for word in pretrained]
        embeddings[ids] = vectors * INITIAL_STD / np.mean(vectors**2) ** 0.5
    return vocabulary, embeddings.astype(np.float32)
