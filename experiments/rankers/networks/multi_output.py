"""Networks that train on several outputs for each document, and reduce them to one score."""

from dataclasses import dataclass, fields
from typing import Any

import jax
from jax import Array

from experiments.console.options import Options
from experiments.training import Batch, Params, Ranker, Scorer


@dataclass(frozen=True)
class MultiOutputNetwork(Options):
    """The base class of such a scorer's `apply`. A subclass's `__call__` returns the (n,) scores.

    Attributes:
        inner: The single-output scorer that the network is built from.
    """

    inner: Scorer

    def compute_outputs(
        self, params: Params, x: Array, mask: Array, key: Array | None = None
    ) -> Array:
        """Map one query's (n, d) features to the (n, m) outputs that the objective receives."""
        raise NotImplementedError


def compute_multi_output_gradients(
    ranker: Ranker, params: Params, batch: Batch
) -> tuple[Array, Params]:
    """Return one query's loss, a scalar or a vector, and the gradient of its sum."""
    network, objective = ranker.scorer.apply, ranker.objective
    assert isinstance(network, MultiOutputNetwork) and objective

    def compute_total_loss(params: Params) -> tuple[Array, Array]:
        outputs = network.compute_outputs(params, batch.features, batch.mask, batch.key)
        losses = objective(outputs, batch)
        return losses.sum(), losses

    grads, losses = jax.grad(compute_total_loss, has_aux=True)(params)
    return losses, grads


def create_multi_output_ranker[R: Ranker](ranker_class: type[R], base: Ranker, **changes: Any) -> R:
    """Return a `ranker_class` with the fields of `base`, which trains a `MultiOutputNetwork`.

    Args:
        ranker_class: A subclass of `Ranker`.
        base: The source of the optimizer, the update and the settings.
        **changes: The fields to replace, including `scorer` and `objective`.
    """
    values = {spec.name: getattr(base, spec.name) for spec in fields(base)}
    values.update(changes, gradients=compute_multi_output_gradients)
    return ranker_class(**values)
