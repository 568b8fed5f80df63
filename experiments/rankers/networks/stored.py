"""The scorers of saved `recommended` models that no learner trains: "committee" and "ensemble"."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from experiments.rankers.networks.encoding import TAIL_START, encode_features
from experiments.rankers.networks.ensemble import (
    EnsembleInitializer,
    compute_network_scores,
    compute_query_mean,
)
from experiments.training import Params, Scorer


def create_committee_scorer(network: Scorer) -> Scorer:
    """Return the scorer that averages copies of `network`, with parameters stacked on axis 0."""

    def apply(params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        return lax.map(lambda member: network.apply(member, x, mask), params).mean(axis=0)

    return replace(network, name="committee", apply=apply)


def apply_ensemble(params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
    """Return the (n,) mean scores of ReLU networks, with an encoding that clips the tails."""
    query_mean = partial(compute_query_mean, mask=mask)
    encoded = encode_features(
        params, x, query_mean, lambda z, xp: xp.clip(z, -TAIL_START, TAIL_START)
    )
    inputs = jnp.concatenate(encoded, axis=1)
    return compute_network_scores(params, inputs, jax.nn.relu).mean(axis=0)


ENSEMBLE = Scorer("ensemble", EnsembleInitializer(), apply_ensemble)
