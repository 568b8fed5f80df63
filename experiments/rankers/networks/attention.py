"""A list-aware scorer with one layer of self-attention.

It has no positional encoding, so permuting the rows permutes the scores. The idea is from Pobrotyn
et al. (2020), "Context-Aware Learning to Rank with Self-Attention", the paper behind allRank.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.rankers.losses.reductions import MASKED_LOGIT
from experiments.rankers.sampling import sample_rows
from experiments.settings.rankers import ListLengthSettings
from experiments.training import Params, Scorer

KEY_DIM = 16
MAX_DOCUMENTS = 4096  # In prediction, the attention weights are n x n.


def select_attended_rows(mask: Array, key: Array | None, max_rows: int) -> Array | slice:
    """Return the rows to attend to: all, or in training a sample of at most `max_rows`.

    Args:
        mask: (n,): True for real documents.
        key: A random key, or None in prediction.
        max_rows: Keeps the cost of a training step linear in n.
    """
    return slice(None) if key is None or len(mask) <= max_rows else sample_rows(key, mask, max_rows)


@dataclass(frozen=True)
class AttentionNetwork(ListLengthSettings):
    """inner([x, x - context]), with context = softmax(x Wq (x Wk)' / sqrt(KEY_DIM)) x."""

    inner: Scorer

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        """Map one query's (n, d) features to (n,) scores."""
        x, rows = jnp.where(mask[:, None], x, 0), select_attended_rows(mask, key, self.list_length)
        # jax.nn.dot_product_attention does not accept keys and values of different sizes.
        logits = (x @ params["Wq"] / KEY_DIM**0.5) @ (x[rows] @ params["Wk"]).T
        context = jax.nn.softmax(jnp.where(mask[rows][None], logits, MASKED_LOGIT)) @ x[rows]
        inner_params = {name: w for name, w in params.items() if name not in ("Wq", "Wk")}
        return self.inner.apply(inner_params, jnp.concatenate([x, x - context], axis=1), mask, key)


def create_attention_scorer(inner: Scorer) -> Scorer:
    """Return the scorer that puts an attention layer before `inner`; see `AttentionNetwork`."""

    def init_params(rng: np.random.RandomState, sizes: list[int]) -> Params:
        input_count, *hidden = sizes
        params = dict(inner.init(rng, [2 * input_count, *hidden]))
        for name in ("Wq", "Wk"):
            weights = rng.normal(0, input_count**-0.5, (input_count, KEY_DIM))
            params[name] = weights.astype(np.float32)
        return params

    return Scorer("attention", init_params, AttentionNetwork(inner), MAX_DOCUMENTS)
