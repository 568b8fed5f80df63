"""The article's text encoder: word embeddings and three bidirectional LSTMs, on packed texts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.similarity.losses import l2_normalize
from experiments.similarity.parameters import flatten_parameters, restore_network
from experiments.similarity.settings import TextSettings
from experiments.similarity.text.packing import PackedTexts, TokenIds, pack_batches
from experiments.similarity.text.vocabulary import Vocabulary
from experiments.similarity.words import tokenize, tokenize_format_1
from experiments.storage.model_file import Json
from experiments.training.compiling import float32_precision

HIDDEN_SIZES = (48, 32, 16)
EMBEDDING_DIM = 2 * sum(HIDDEN_SIZES)
DROPOUT = 0.2
MIN_LANE_LENGTH = 32  # Inference uses lanes of this length times a power of 4.
MAX_BATCH_TOKENS = 256 * MIN_LANE_LENGTH


class BiLstm(eqx.Module):
    """Embeds a text as the maximum, over its words, of every unit of all three layers."""

    words: eqx.nn.Embedding
    forward: list[eqx.nn.LSTMCell]
    backward: list[eqx.nn.LSTMCell]

    def __init__(self, vocabulary_size: int, word_dim: int, key: Array) -> None:
        self.words = eqx.nn.Embedding(vocabulary_size, word_dim, key=key)
        input_sizes = (word_dim, *(2 * size for size in HIDDEN_SIZES[:-1]))
        self.forward, self.backward = (
            [
                eqx.nn.LSTMCell(input_size, hidden_size, key=key)
                for input_size, hidden_size, key in zip(
                    input_sizes, HIDDEN_SIZES, keys, strict=True
                )
            ]
            for keys in jax.random.split(key, (2, len(HIDDEN_SIZES)))
        )

    def __call__(self, texts: PackedTexts, text_count: int, key: Array | None = None) -> Array:
        """Return (text_count, EMBEDDING_DIM) embeddings of unit norm. A `key` enables dropout."""
        segment_ids = jnp.asarray(texts.segment_ids)
        inputs = jnp.asarray(self.words.weight)[texts.token_ids]
        inputs = eqx.nn.Dropout(DROPOUT)(inputs, key=key, inference=key is None)
        layer_outputs = []
        for forward_cell, backward_cell in zip(self.forward, self.backward, strict=True):
            forward = _run_lstm(forward_cell, inputs, segment_ids, reverse=False)
            backward = _run_lstm(backward_cell, inputs, segment_ids, reverse=True)
            inputs = jnp.concatenate([forward, backward], axis=-1)
            layer_outputs.append(inputs)
        outputs = jnp.concatenate(layer_outputs, axis=-1).reshape(segment_ids.size, -1)
        return l2_normalize(jax.ops.segment_max(outputs, segment_ids.ravel(), text_count))


def _run_lstm(cell: eqx.nn.LSTMCell, inputs: Array, segment_ids: Array, reverse: bool) -> Array:
    """Map (lane_length, lanes, input_size) to (lane_length, lanes, hidden_size)."""

    def run_step(carry: tuple[Array, ...], position: tuple[Array, Array]) -> tuple[tuple, Array]:
        (hidden, memory, previous_ids), (step_inputs, current_ids) = carry, position
        is_same_text = (current_ids == previous_ids)[:, None]
        hidden, memory = jax.vmap(cell)(step_inputs, (hidden * is_same_text, memory * is_same_text))
        return (hidden, memory, current_ids), hidden

    zeros = jnp.zeros((inputs.shape[1], cell.hidden_size))
    initial_carry = zeros, zeros, segment_ids[0]
    return jax.lax.scan(run_step, initial_carry, (inputs, segment_ids), reverse=reverse)[1]


@partial(jax.jit, static_argnums=2)
def embed_packed_texts(network: BiLstm, texts: PackedTexts, text_count: int) -> Array:
    """Run `network` without dropout, as compiled code."""
    with float32_precision():
        return network(texts, text_count)


def embed_token_ids(network: BiLstm, texts: Sequence[TokenIds]) -> np.ndarray:
    """Return the (texts, EMBEDDING_DIM) embeddings of any number of texts of any length."""
    lengths, network = np.array([len(text) for text in texts]), jax.device_put(network)
    order = np.argsort(lengths)
    exponents = np.ceil(np.log2(np.maximum(lengths / MIN_LANE_LENGTH, 1)) / 2).astype(int)
    lane_lengths = MIN_LANE_LENGTH * 4**exponents
    embeddings = np.empty((len(texts), EMBEDDING_DIM), np.float32)
    for lane_length in np.unique(lane_lengths).tolist():
        indices = order[lane_lengths[order] == lane_length]
        batch_size = max(1, MAX_BATCH_TOKENS // lane_length)
        batch_count = math.ceil(len(indices) / batch_size)
        batches = [indices[start::batch_count] for start in range(batch_count)]  # Balances lengths.
        packed = pack_batches([[texts[index] for index in batch] for batch in batches], lane_length)
        for batch, packed_texts in zip(batches, packed, strict=True):
            outputs = embed_packed_texts(network, packed_texts, batch_size)
            embeddings[batch] = np.asarray(outputs)[: len(batch)]
    return embeddings


@dataclass(frozen=True)
class LstmEncoder:
    """A `BiLstm` and its vocabulary. If `max_words` is set, longer texts are truncated."""

    network: BiLstm
    vocabulary: Vocabulary
    max_words: int | None = None

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, EMBEDDING_DIM) embeddings of unit norm."""
        token_ids, limit = [self.vocabulary.encode_text(text) for text in texts], self.max_words
        if limit and (long_count := sum(len(ids) > limit for ids in token_ids)):
            log_warning(
                f"this model truncates {long_count:,} of {len(texts):,} texts to {limit} words"
            )
        return embed_token_ids(self.network, [ids[:limit] for ids in token_ids])

    def serialize(self) -> tuple[dict[str, np.ndarray], Json]:
        """Return the arrays and the metadata for a model file."""
        return flatten_parameters(self.network), {
            "words": self.vocabulary.words,
            "max_words": self.max_words,
            "unicode_words": self.vocabulary.tokenizer is not tokenize_format_1,
        }

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], metadata: Json) -> Self:
        """Invert `serialize`."""
        tokenizer = tokenize if metadata.get("unicode_words") else tokenize_format_1
        words, (row_count, word_dim) = metadata["words"], arrays["words.weight"].shape
        if row_count <= len(words):
            raise InputError(f"expected over {len(words)} rows in words.weight, got {row_count}")
        vocabulary = Vocabulary(words, tokenizer, bucket_count=row_count - len(words))
        build_network = partial(BiLstm, row_count, word_dim)
        max_words = TextSettings(max_words=metadata["max_words"]).max_words
        return cls(restore_network(build_network, arrays), vocabulary, max_words)
