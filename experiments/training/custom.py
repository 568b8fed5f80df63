"""Rankers from a user's own loss or lambda function."""

import re
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.errors import InputError
from experiments.training.batch import Batch, pad_to_bucket
from experiments.training.ranker import Ranker

_PROBE_SCORES = np.array([0.3, -0.2, 0.9, 0.1, -0.7], np.float32)
_PROBE_LABELS = np.array([1, 0, 0, 2, 0], np.float32)


def create_loss_ranker(base: Ranker, loss: Callable[..., Array], name: str | None) -> Ranker:
    """Return `base` with the objective `loss(scores, labels, mask=mask)`; see `hw3.from_loss`."""

    @jax.jit
    def objective(scores: Array, batch: Batch) -> Array:
        return loss(jnp.where(batch.mask, scores, 0), batch.labels, mask=batch.mask)

    def compute_gradient(padding: int) -> np.ndarray:
        arrays = _PROBE_SCORES, Batch.from_query(_PROBE_LABELS)
        padded = pad_to_bucket(arrays, len(_PROBE_SCORES) + padding)
        return np.asarray(jax.grad(objective)(*padded))[: len(_PROBE_SCORES)]

    if not np.allclose(compute_gradient(0), compute_gradient(3), rtol=1e-3, atol=1e-6):
        raise InputError("the loss changes with padding: leave out the rows where `mask` is False")
    return replace(base, name=_make_ranker_name(loss, name), objective=objective)


def create_lambda_ranker(base: Ranker, lambda_function: Callable, name: str | None) -> Ranker:
    """Return `base` following `lambda_function(labels, scores)`; see `hw3.from_lambdas`."""

    def compute_lambdas(scores: Array, batch: Batch) -> Array:
        return lambda_function(batch.labels, scores)

    name = _make_ranker_name(lambda_function, name)
    return replace(base, name=name, objective=None, lambdas=compute_lambdas)


def _make_ranker_name(function: Callable, name: str | None) -> str:
    """The name becomes a directory under `--out`, so it has only word characters, + and -."""
    return re.sub(r"[^\w+-]", "", name or getattr(function, "__name__", "")) or "custom"
