"""allRank's scorer (Pobrotyn et al., 2020): a linear layer, encoder blocks, and a linear head.

It has no positional encoding, so permuting the rows permutes the scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.errors import InputError
from experiments.rankers.networks.attention import MAX_DOCUMENTS, select_attended_rows
from experiments.rankers.sampling import apply_dropout
from experiments.settings.rankers import TransformerSettings
from experiments.training import Params, Scorer

FEED_FORWARD_RATIO = 2  # The feed-forward layer's units, divided by `width`.
MAX_ATTENTION_WEIGHTS = 2**27  # For one query in training: layers x heads x n x list_length.


@dataclass(frozen=True)
class TransformerInitializer(TransformerSettings):
    """Glorot-uniform weights and zero biases. The head is W1 and b1, as in a linear scorer."""

    def __call__(self, rng: np.random.RandomState, sizes: list[int]) -> Params:
        """Return the parameters for `sizes[0]` features."""
        width, unit_count = self.width, FEED_FORWARD_RATIO * self.width
        shapes = {".input": (sizes[0], width)}
        for layer in range(self.layers):
            shapes |= {f"{layer}.qkv": (width, 3 * width), f"{layer}.mix": (width, width)}
            shapes |= {f"{layer}.up": (width, unit_count), f"{layer}.down": (unit_count, width)}
        shapes["1"] = (width, 1)
        params = {}
        for name, shape in shapes.items():
            params[f"W{name}"] = rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))
            params[f"b{name}"] = np.zeros(shape[1])
        return params


@dataclass(frozen=True)
class TransformerNetwork(TransformerSettings):
    """Each block is h += mix(attention(norm(h))), and then h += down(relu(up(norm(h)))).

    The layer norm has no scale or bias, because a linear layer always follows it. Dropout applies
    to both residual branches and to the ReLU units.
    """

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        """Map one query's (n, d) features to (n,) scores."""
        if key is not None:
            self._validate_training_length(len(x))
        rows = select_attended_rows(mask, key, self.list_length)
        dropout_factors = iter(self._draw_dropout_factors(key, x.shape[0]))

        def apply_linear(name: str, h: Array) -> Array:
            return h @ params[f"W{name}"] + params[f"b{name}"][None]

        def normalize(h: Array) -> Array:
            return jax.nn.standardize(h, variance=h.var(axis=1, keepdims=True))

        h = apply_linear(".input", jnp.where(mask[:, None], x, 0))
        for layer in range(self.layers):
            projections = apply_linear(f"{layer}.qkv", normalize(h))
            by_head = projections.reshape(x.shape[0], 3 * self.heads, self.width // self.heads)
            queries, keys, values = jnp.split(by_head, 3, axis=1)
            context = jax.nn.dot_product_attention(
                queries, keys[rows], values[rows], mask=mask[rows][None, None]
            ).reshape(h.shape)
            h += next(dropout_factors) * apply_linear(f"{layer}.mix", context)
            units = next(dropout_factors) * jax.nn.relu(apply_linear(f"{layer}.up", normalize(h)))
            h += next(dropout_factors) * apply_linear(f"{layer}.down", units)
        return apply_linear("1", normalize(h))[:, 0]

    def _draw_dropout_factors(self, key: Array | None, length: int) -> Sequence[Array | int]:
        """Return the factors of each block's three dropout layers, in order, from a single draw."""
        if key is None or not self.dropout:
            return [1] * (3 * self.layers)
        ends = np.cumsum([1, FEED_FORWARD_RATIO, 1] * self.layers) * self.width
        ones = jnp.ones((length, ends[-1]))
        factors = apply_dropout(jax.random.fold_in(key, 1), ones, self.dropout)
        return jnp.split(factors, ends[:-1], axis=1)

    def _validate_training_length(self, length: int) -> None:
        weight_count = self.layers * self.heads * length * min(length, self.list_length)
        if weight_count > MAX_ATTENTION_WEIGHTS:
            raise InputError(
                f"a query padded to {length:,} documents needs {weight_count:,} attention weights, "
                f"and the limit is {MAX_ATTENTION_WEIGHTS:,}; lower layers, heads or list_length"
            )


TRANSFORMER = Scorer("transformer", TransformerInitializer(), TransformerNetwork(), MAX_DOCUMENTS)
