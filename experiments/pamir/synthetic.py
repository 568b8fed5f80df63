"""Synthetic captioned images, so that the commands run without any data."""

import numpy as np

from experiments.pamir.corpus import Collection, Corpus
from experiments.pamir.sparse import build_indicator_matrix

WORDS = "sky water tree people grass sun boat snow beach rocks flowers horse".split()  # noqa: SIM905


def generate_collection(
    image_count: int, word_count: int, blob_count: int, seed: int = 0
) -> Collection:
    """Generate images of up to 4 words and 10 blobs.

    Each word has 6 typical blobs. Half of an image's blobs are typical of its words, and the
    others are noise.
    """
    rng = np.random.default_rng(seed)
    typical_blobs = rng.integers(blob_count, size=(word_count, 6))
    frequencies = 1 / np.arange(2, word_count + 2)
    words = rng.choice(word_count, (image_count, 4), p=frequencies / frequencies.sum())
    blobs = typical_blobs[words[:, np.arange(10) % 4], rng.integers(6, size=(image_count, 10))]
    is_noise = rng.random(blobs.shape) < 0.5
    blobs = np.where(is_noise, rng.integers(blob_count, size=blobs.shape), blobs)
    return Collection(
        build_indicator_matrix(map(np.unique, blobs), blob_count),
        build_indicator_matrix(map(np.unique, words), word_count),
    )


def synthetic_corpus() -> Corpus:
    """Return a fixed corpus of 300 training and 100 test images, with 12 words and 100 blobs."""
    collection = generate_collection(400, len(WORDS), 100)
    train, test = collection.take(np.arange(300)), collection.take(np.arange(300, 400))
    return Corpus("synthetic", WORDS, train, test, synthetic=True)
