"""The objective of ordinal regression."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from experiments.training import Batch


@jax.jit
def ordinal_loss(logits: Array, batch: Batch) -> Array:
    """Return the mean over documents of the sum over k of the cross-entropy against [y >= k].

    Args:
        logits: (n, m), for the grades k = 1..m; or (n,) if m = 1.
        batch: Its labels are grades from 0 to m.
    """
    logits = jnp.where(batch.mask[:, None], logits.reshape(len(logits), -1), 0)
    targets = batch.labels[:, None] >= jnp.arange(1, logits.shape[1] + 1)[None]
    losses = optax.sigmoid_binary_cross_entropy(logits, targets.astype(jnp.float32))
    return losses.sum(axis=1).mean(where=batch.mask)
