"""The networks of `recommended`, which run together on the encoded features."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, pairwise, takewhile

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.rankers.networks.encoding import count_encoded_inputs
from experiments.settings.rankers import MEMBER_COUNT, EnsembleSettings
from experiments.training import Params


@dataclass(frozen=True)
class EnsembleInitializer:
    """Weights of shape (networks, outputs, inputs), and biases of shape (networks, outputs).

    Attributes:
        network_count: The number of networks.
        ramp_count: The number of ramps for each feature in the encoding.
        output_bias: The initial score. It is not compared, so that folds share compiled code.
    """

    network_count: int = MEMBER_COUNT
    ramp_count: int = EnsembleSettings.ramps
    output_bias: float = field(default=0.0, compare=False)

    def __call__(self, rng: np.random.RandomState, sizes: list[int]) -> Params:
        """Return the parameters, without the encoding, for the sizes [features, *hidden]."""
        input_count, *hidden = sizes
        layer_sizes = [count_encoded_inputs(input_count, self.ramp_count), *hidden, 1]
        params = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise(layer_sizes), 1):
            shape = (self.network_count, fan_out, fan_in)
            params[f"W{layer}"] = rng.uniform(-1, 1, shape) / fan_in**0.5
            params[f"b{layer}"] = np.zeros(shape[:2])
        params[f"b{len(sizes)}"][:] = self.output_bias
        return params


def get_hidden_sizes(params: Params) -> tuple[int, ...]:
    """Return the sizes of the networks' hidden layers."""
    layers = takewhile(lambda layer: f"W{layer + 1}" in params, count(1))
    return tuple(params[f"W{layer}"].shape[1] for layer in layers)


def compute_network_scores(
    params: Params,
    inputs: Array,
    activation: Callable[[Array], Array],
    apply_dropout: Callable[[int, Array], Array] = lambda layer, units: units,
) -> Array:
    """Run every network. Their first layers are one matrix product.

    Args:
        params: See `EnsembleInitializer`.
        inputs: (n, inputs), encoded.
        activation: The hidden layers' nonlinearity.
        apply_dropout: Receives a hidden layer's number, from 1, and its (networks, units, n) array.

    Returns:
        (networks, n) scores.
    """
    units, layer = jnp.einsum("mof,nf->mon", params["W1"], inputs) + params["b1"][..., None], 1
    while f"W{layer + 1}" in params:
        units, layer = apply_dropout(layer, activation(units)), layer + 1
        units = params[f"W{layer}"] @ units + params[f"b{layer}"][..., None]
    return units[:, 0]


def compute_query_mean(values: Array, mask: Array, segments: Array | None = None) -> Array:
    """Average (n, k) `values` over the real rows of each query.

    Args:
        values: (n, k).
        mask: (n,): True for real documents.
        segments: (n,): each row's query in a `PackedRowSource`; or None for a single query.

    Returns:
        (n, k), or (1, k) without `segments`.
    """
    if segments is None:
        total = jnp.where(mask[:, None], values, 0).sum(axis=0, keepdims=True)
        return total / mask.sum(dtype=jnp.float32)
    totals, lengths = (
        jax.ops.segment_sum(array, segments, len(mask), indices_are_sorted=True)[segments]
        for array in (values, mask.astype(jnp.float32))
    )
    return totals / lengths[:, None]
