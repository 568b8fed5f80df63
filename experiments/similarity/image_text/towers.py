"""The two-tower network, which embeds images and texts in one space."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
from jax import Array

from experiments.similarity.losses import l2_normalize

HIDDEN_DROPOUT = 0.6


class TowerSizes(NamedTuple):
    """The layer sizes of `TwoTowers`. With `text_hidden_size` 0, the text tower is linear."""

    input_size: int
    image_hidden_size: int
    embedding_dim: int
    word_count: int
    text_hidden_size: int


class TwoTowers(eqx.Module):
    """An MLP for images, and a sum of word vectors plus an MLP for texts.

    A score is the dot product of the two embeddings. Under the "cross-entropy" loss, the space is
    the vocabulary itself, and an image's embedding is its log-probability of each word.
    """

    hidden: eqx.nn.Linear
    output: eqx.nn.Linear
    words: eqx.nn.Linear
    phrases: list[eqx.nn.Linear]  # The two layers of the text MLP, or none.
    loss: str = eqx.field(static=True)

    def __init__(self, sizes: TowerSizes, loss: str, key: Array) -> None:
        keys, create_projection = jax.random.split(key, 5), partial(eqx.nn.Linear, use_bias=False)
        self.hidden = eqx.nn.Linear(sizes.input_size, sizes.image_hidden_size, key=keys[0])
        self.output = eqx.nn.Linear(sizes.image_hidden_size, sizes.embedding_dim, key=keys[1])
        self.words = create_projection(sizes.word_count, sizes.embedding_dim, key=keys[2])
        self.phrases, self.loss = [], loss
        if sizes.text_hidden_size:
            self.phrases = [
                create_projection(sizes.word_count, sizes.text_hidden_size, key=keys[3]),
                create_projection(sizes.text_hidden_size, sizes.embedding_dim, key=keys[4]),
            ]

    def embed_images(self, inputs: Array, key: Array | None = None) -> Array:
        """Return the embeddings of (images, input_size) inputs. A `key` enables dropout."""
        hidden = jax.nn.relu(jax.vmap(self.hidden)(inputs))
        hidden = eqx.nn.Dropout(HIDDEN_DROPOUT)(hidden, key=key, inference=key is None)
        embeddings = jax.vmap(self.output)(hidden)
        if self.loss == "cross-entropy":
            return jax.nn.log_softmax(embeddings @ self.words.weight)
        return embeddings

    def embed_texts(self, word_weights: Array) -> Array:
        """Return the embeddings of (texts, word_count) tf-idf vectors."""
        if self.loss == "cross-entropy":
            return word_weights
        embeddings = jax.vmap(self.words)(word_weights)
        if self.phrases:
            hidden_layer, output_layer = map(jax.vmap, self.phrases)
            embeddings += output_layer(jax.nn.relu(hidden_layer(word_weights)))
        return l2_normalize(embeddings)


class TowerEnsemble(eqx.Module):
    """Several `TwoTowers`, each trained with its own loss term.

    Their embeddings are concatenated, which averages their scores. On a few thousand images, that
    has less variance than any one member.
    """

    members: list[TwoTowers]

    def __init__(self, member_count: int, sizes: TowerSizes, loss: str, key: Array) -> None:
        self.members = [TwoTowers(sizes, loss, key) for key in jax.random.split(key, member_count)]
