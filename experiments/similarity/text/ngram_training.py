"""Training of the n-gram encoder on labelled pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.experimental.sparse import BCSR
from sklearn.preprocessing import normalize

from experiments.similarity.losses import l2_normalize
from experiments.similarity.mining import BatchLoss, compute_softmax_loss
from experiments.similarity.settings import TextSettings
from experiments.similarity.text.ngrams import EMBEDDING_DIM, WORD_PREFIX, NgramBags, NgramEncoder
from experiments.similarity.text.pairs import TextPairs
from experiments.similarity.text.word_vectors import read_word_vectors
from experiments.similarity.training import (
    EmbeddingTrainer,
    HostBatchSource,
    Metrics,
    TrainingResult,
    train_embeddings,
)
from experiments.training.batch import Batch, pad_rows, round_up_to_power_of_two
from experiments.training.step import TrainState

TEMPERATURE = 0.07
LOGIT_SCALE, LOGIT_CENTER = 10.0, 0.65  # A pair's log-odds are scale * (cosine - center).
NGRAM_DROPOUT = 0.15
DROPPED_WEIGHT = 1e-4  # Not 0, so that a text whose n-grams are all dropped keeps a direction.

type CsrArrays = tuple[Any, Any, Any]  # Values, columns and row offsets.


class NgramFeatures(NamedTuple):
    """The `NgramBags` of a batch, with the transposed weights for the backward pass."""

    weights: CsrArrays
    transposed_weights: CsrArrays
    fixed_sums: np.ndarray

    @classmethod
    def from_bags(cls, bags: NgramBags, capacity: int) -> Self:
        """Pad the sparse arrays to `capacity` entries, with zeros after their last row."""
        weights, transposed_weights = (
            (pad_rows(m.data, capacity), pad_rows(m.indices, capacity), m.indptr.astype(np.int32))
            for m in (bags.weights, bags.weights.T.tocsr())
        )
        return cls(weights, transposed_weights, bags.fixed_sums)


@dataclass(frozen=True, kw_only=True)
class NgramTrainer(EmbeddingTrainer):
    """Trains the n-grams' vectors. Texts 2k and 2k + 1 of a batch are pair k.

    A batch's features are `NgramFeatures`, and its labels are the texts' classes.

    Attributes:
        duplicate_count: The number of duplicate pairs, which come first in each batch.
    """

    duplicate_count: int

    def compute_gradients(self, state: TrainState, batch: Batch) -> tuple[Array, Array]:
        # Automatic differentiation of the sparse product is five times as slow on a CPU.
        weights, transposed_weights, fixed_sums = cast(NgramFeatures, batch.features)
        shape = len(fixed_sums), len(state.params)
        sums = BCSR(weights, shape=shape) @ state.params + fixed_sums
        metrics, sum_grads = self.differentiate_loss(sums, batch)
        return metrics, BCSR(transposed_weights, shape=shape[::-1]) @ sum_grads

    def compute_loss(self, params: Array, batch: Batch) -> tuple[BatchLoss, Array]:
        """Return the loss of the texts' unnormalized sums, `params`. It has two terms.

        For retrieval, each text of a duplicate pair must select its partner among the batch's texts
        of other classes. For classification, each pair's cosine must predict its label.
        """
        embeddings, classes = l2_normalize(params), batch.labels
        cosines = jnp.sum(embeddings[::2] * embeddings[1::2], axis=1)
        anchor_count = 2 * self.duplicate_count
        retrieval_loss = compute_softmax_loss(
            cosines[: self.duplicate_count].repeat(2) / TEMPERATURE,
            embeddings[:anchor_count] @ embeddings.T / TEMPERATURE,
            classes[:anchor_count, None] != classes[None, :],
        )
        is_duplicate = np.arange(len(cosines)) < self.duplicate_count
        logits = LOGIT_SCALE * (cosines - LOGIT_CENTER)
        classification_loss = optax.sigmoid_binary_cross_entropy(logits, is_duplicate).mean()
        return retrieval_loss._replace(value=retrieval_loss.value + classification_loss), embeddings


def add_word_vectors(encoder: NgramEncoder, path: Path, seed: int) -> NgramEncoder:
    """Return `encoder` with pretrained vectors added to its words' hash vectors.

    The vectors in the file `path` are centered, projected at random, and scaled to the same norm.
    """
    words = {ngram[1:] for ngram in encoder.ngrams if ngram[0] == WORD_PREFIX}
    vectors_by_word = read_word_vectors(path, words)
    pretrained = np.array(list(vectors_by_word.values()))
    pretrained /= np.abs(pretrained).max()  # Prevents overflow in the norms.
    projection = np.random.default_rng(seed).normal(size=(pretrained.shape[1], EMBEDDING_DIM))
    projected = normalize((pretrained - pretrained.mean(axis=0)) @ projection) * EMBEDDING_DIM**0.5
    vectors = encoder.vectors.copy()
    vectors[[encoder.ids[WORD_PREFIX + word] for word in vectors_by_word]] += projected
    return replace(encoder, vectors=vectors)


def train_ngram_encoder(
    encoder: NgramEncoder,
    pairs: TextPairs,
    dev_texts: list[str],
    evaluate: Callable[[np.ndarray], Metrics],
    settings: TextSettings,
) -> TrainingResult[np.ndarray]:
    """Train the vectors of an n-gram encoder.

    Args:
        encoder: The initial encoder.
        pairs: The training pairs.
        dev_texts: The validation texts.
        evaluate: Maps the embeddings of `dev_texts` to validation metrics.
        settings: The hyperparameters.

    Returns:
        The result, whose `params` replace `encoder.vectors`.
    """
    classes = pairs.compute_classes()
    bags, dev_bags = encoder.compute_bags(pairs.texts), encoder.compute_bags(dev_texts)
    batch_size = settings.get_batch_size(len(pairs))
    step_count = len(pairs) // batch_size
    duplicate_count = min(max(round(batch_size * pairs.is_duplicate.mean()), 1), batch_size - 1)
    capacity = 1  # Of the sparse arrays. It only grows, so that few shapes are compiled.

    def iter_batches(rng: np.random.Generator) -> Iterator[tuple[NgramFeatures, np.ndarray]]:
        nonlocal capacity

        def sample_texts(is_duplicate: bool, pair_count: int) -> np.ndarray:
            shuffled = rng.permutation(pairs.indices[pairs.is_duplicate == is_duplicate])
            return np.resize(shuffled, (step_count, 2 * pair_count))

        duplicates = sample_texts(True, duplicate_count)
        for rows in np.hstack([duplicates, sample_texts(False, batch_size - duplicate_count)]):
            weights = bags.weights[rows]
            is_dropped = rng.random(weights.nnz) < NGRAM_DROPOUT
            weights.data *= np.where(is_dropped, DROPPED_WEIGHT, 1 / (1 - NGRAM_DROPOUT))
            capacity = max(capacity, round_up_to_power_of_two(weights.nnz))
            batch_bags = NgramBags(weights, bags.fixed_sums[rows])
            yield NgramFeatures.from_bags(batch_bags, capacity), classes[rows]

    def evaluate_on_validation(vectors: np.ndarray) -> tuple[np.ndarray, Metrics]:
        return vectors, evaluate(dev_bags.compute_embeddings(vectors))

    trainer = NgramTrainer(duplicate_count=duplicate_count)
    source = HostBatchSource("softmax", step_count, iter_batches)
    rng = np.random.default_rng(settings.seed)
    return train_embeddings(trainer, encoder.vectors, source, evaluate_on_validation, settings, rng)
