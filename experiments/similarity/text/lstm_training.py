"""Siamese training of the BiLSTM: both texts of a pair pass through the same network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.similarity import losses
from experiments.similarity.mining import (
    BatchLoss,
    average_losses,
    mine_class_triplets,
    mine_triplets,
    sum_batch_losses,
)
from experiments.similarity.parameters import initialize_network
from experiments.similarity.settings import TextSettings
from experiments.similarity.text.lstm import MIN_LANE_LENGTH, BiLstm, embed_token_ids
from experiments.similarity.text.packing import PackedTexts, pack_batches, sample_balanced_batches
from experiments.similarity.text.pairs import TextPairs
from experiments.similarity.text.vocabulary import Vocabulary
from experiments.similarity.training import (
    EmbeddingTrainer,
    HostBatchSource,
    Metrics,
    TrainingResult,
    train_embeddings,
)
from experiments.training.batch import Batch

CONTRASTIVE_MARGIN, TRIPLET_MARGIN, QUADRUPLET_PAIR_MARGIN, COSINE_MARGIN = 1.0, 2.0, 1.0, 0.5
LANE_LENGTH_QUANTILE, MAX_LANE_LENGTH = 0.99, 1024


class PairLabels(NamedTuple):
    """The labels of n pairs, (n,), and the classes of their texts, (2n,)."""

    is_duplicate: Array | np.ndarray
    classes: Array | np.ndarray


def compute_pair_loss(embeddings: Array, labels: PairLabels, loss: str, mining: str) -> BatchLoss:
    """Compute the loss of n pairs of texts.

    A triplet is a duplicate pair and any text of the batch from another class. The second term of
    the quadruplet loss compares each duplicate pair with the non-duplicate pairs.

    Args:
        embeddings: (2n, embedding_dim). Rows 2k and 2k + 1 are pair k.
        labels: The pairs' labels.
        loss: "contrastive", "cosine", "triplet" or "quadruplet".
        mining: See `mine_triplets`.

    Returns:
        The loss.
    """
    (is_duplicate, classes), first, second = labels, embeddings[::2], embeddings[1::2]
    if loss == "contrastive":
        return average_losses(losses.contrastive(first, second, is_duplicate, CONTRASTIVE_MARGIN))
    if loss == "cosine":
        return average_losses(losses.cosine_embedding(first, second, is_duplicate, COSINE_MARGIN))
    rows = np.arange(len(embeddings))
    partners = np.stack([rows, rows ^ 1], axis=1)
    triplet_loss = mine_class_triplets(embeddings, classes, partners, TRIPLET_MARGIN, mining)
    if loss == "triplet":
        return triplet_loss
    distances = losses.squared(first, second)
    candidates = distances[None, :].repeat(len(distances), axis=0)
    is_negative = jnp.logical_and(is_duplicate[:, None], ~is_duplicate[None, :])
    pair_loss = mine_triplets(distances, candidates, is_negative, QUADRUPLET_PAIR_MARGIN, mining)
    return sum_batch_losses(triplet_loss, pair_loss)


@dataclass(frozen=True, kw_only=True)
class LstmTrainer(EmbeddingTrainer):
    """Trains a `BiLstm` with `compute_pair_loss`, on batches of `PackedTexts` and `PairLabels`."""

    loss: str
    mining: str

    def compute_loss(self, params: BiLstm, batch: Batch) -> tuple[BatchLoss, Array]:
        texts, labels = PackedTexts(*batch.features), PairLabels(*batch.labels)
        embeddings = params(texts, len(labels.classes), batch.key)
        return compute_pair_loss(embeddings, labels, self.loss, self.mining), embeddings


def train_lstm(
    vocabulary: Vocabulary,
    word_embeddings: np.ndarray,
    pairs: TextPairs,
    dev_texts: list[str],
    evaluate: Callable[[np.ndarray], Metrics],
    settings: TextSettings,
) -> TrainingResult[BiLstm]:
    """Train a BiLSTM. A step costs as much as its longest text, so the longest 1% are truncated.

    Args:
        vocabulary: From `build_vocabulary`.
        word_embeddings: (len(vocabulary), word_dim): the initial embeddings.
        pairs: The training pairs.
        dev_texts: The validation texts.
        evaluate: Maps the embeddings of `dev_texts` to validation metrics.
        settings: The loss and the hyperparameters.

    Returns:
        The result, with the network as its `params`.
    """
    rng = np.random.default_rng(settings.seed)
    network = initialize_network(partial(BiLstm, *word_embeddings.shape), rng)
    network = eqx.tree_at(lambda network: network.words.weight, network, word_embeddings)
    token_ids, dev_token_ids = (
        [vocabulary.encode_text(text)[: settings.max_words] for text in texts]
        for texts in (pairs.texts, dev_texts)
    )
    lengths = np.array([len(ids) for ids in token_ids])
    quantile = np.quantile(lengths, LANE_LENGTH_QUANTILE)
    lane_length = min(int(lengths.max()), int(np.clip(quantile, MIN_LANE_LENGTH, MAX_LANE_LENGTH)))
    pair_lengths = np.minimum(lengths, lane_length)[pairs.indices].sum(axis=1)
    batch_size, classes = settings.get_batch_size(len(pairs)), pairs.compute_classes()

    def iter_batches(rng: np.random.Generator) -> Iterator[tuple[PackedTexts, PairLabels]]:
        pair_indices = sample_balanced_batches(pair_lengths, batch_size, rng)
        text_indices = pairs.indices[pair_indices].reshape(len(pair_indices), -1)
        batches = [[token_ids[i][:lane_length] for i in batch] for batch in text_indices.tolist()]
        labels = map(
            PairLabels, pairs.is_duplicate[pair_indices], classes[text_indices], strict=True
        )
        return zip(pack_batches(batches, lane_length), labels, strict=True)

    def evaluate_on_validation(network: BiLstm) -> tuple[BiLstm, Metrics]:
        return network, evaluate(embed_token_ids(network, dev_token_ids))

    trainer = LstmTrainer(loss=settings.loss, mining=settings.mining)
    source = HostBatchSource(settings.loss, len(pairs) // batch_size, iter_batches)
    return train_embeddings(trainer, network, source, evaluate_on_validation, settings, rng)
