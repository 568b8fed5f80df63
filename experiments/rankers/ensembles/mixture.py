"""The scorer of `recommended`: a weighted sum of members that differ in encoding and capacity.

All members' arrays are in one `Params`, together with the encoding's:

| Member | Arrays | Score |
|---|---|---|
| "regularized" | `W1`, `b1`, ... | The mean of networks on the encoded features |
| "plain" | `plain/W1`, ... | The same, but trained without noise and dropout |
| "additive" | `additive` | A linear function of the encoded features |
| "homework" | `homework/...` | The network of hw3.py on the scaled features |
| "ridge" | `ridge` | A linear function of the standardized features |
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.rankers.ensembles.weighting import sum_scores
from experiments.rankers.networks.encoding import (
    ENCODING_NAMES,
    encode_features,
    standardize_features,
)
from experiments.rankers.networks.ensemble import compute_network_scores, compute_query_mean
from experiments.training import Params, Part, Scorer
from experiments.training.scorer import Network

COEFFICIENTS = "coefficients"  # The array that multiplies the members' scores.
PLAIN_PREFIX, HOMEWORK_PREFIX = "plain/", "homework/"


def list_members(params: Params) -> list[str]:
    """Return the names of the members that `params` holds, in the order of their coefficients."""
    prefixes = {name.partition("/")[0] for name in params}
    optional = [name for name in ("plain", "additive", "homework") if name in prefixes]
    return ["regularized", *optional, "ridge"]


def add_prefix(prefix: str, params: Params) -> Params:
    """Return one member's arrays under their names among all members' arrays."""
    return {prefix + name: array for name, array in params.items()}


def select_by_prefix(prefix: str, params: Params) -> Params:
    """The inverse of `add_prefix`. The result is empty if `params` does not hold that member."""
    return {name.removeprefix(prefix): w for name, w in params.items() if name.startswith(prefix)}


def split_params(params: Params) -> tuple[Params, Params]:
    """Return the arrays that gradient descent trains, and those of the encoding."""
    names = [name for name in params if name not in (*ENCODING_NAMES, "ridge", COEFFICIENTS)]
    encoding = {name: params[name] for name in ENCODING_NAMES if name in params}
    return {name: params[name] for name in names}, encoding


@dataclass(frozen=True)
class MemberScores:
    """Maps one query's (n, d) features to its (n, members) scores.

    Attributes:
        homework: The forward pass of hw3.py.
        activation: The nonlinearity of the regularized and the plain networks.
    """

    homework: Network
    activation: Callable[[Array], Array]

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        encoded = encode_features(params, x, partial(compute_query_mean, mask=mask))
        inputs = jnp.concatenate(encoded, axis=1)
        scores = [
            compute_network_scores(params, inputs, self.activation),
            *self.compute_optional_scores(params, inputs, x, mask),
        ]
        ridge_scores = (standardize_features(params, x, jnp) * params["ridge"][None]).sum(axis=1)
        return jnp.stack([*(member.mean(axis=0) for member in scores), ridge_scores], axis=1)

    def compute_optional_scores(
        self, params: Params, inputs: Array, x: Array, mask: Array, key: Array | None = None
    ) -> list[Array]:
        """Return the (models, n) scores of "plain", "additive" and "homework", where present."""
        scores = []
        if plain := select_by_prefix(PLAIN_PREFIX, params):
            scores.append(compute_network_scores(plain, inputs, self.activation))
        if "additive" in params:
            scores.append((inputs * params["additive"][None]).sum(axis=1)[None])
        if homework := select_by_prefix(HOMEWORK_PREFIX, params):
            scores.append(self.homework(homework, x, mask, key)[None])
        return scores


@dataclass(frozen=True)
class _WeightedSum:
    members: MemberScores

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        return (self.members(params, x, mask) * params[COEFFICIENTS][None]).sum(axis=1)


class MixtureScorer(Scorer):
    """The weighted sum of the members' scores."""

    apply: _WeightedSum

    @property
    def members(self) -> Scorer:
        """The scorer of each member's own (rows, members) scores. It takes no `COEFFICIENTS`."""
        return Scorer(self.name, self.init, self.apply.members, self.max_documents)

    def score(self, params: Params, part: Part) -> np.ndarray:
        """Return the (rows,) scores of `part`, with the code that validation has compiled."""
        weights = {name: array for name, array in params.items() if name != COEFFICIENTS}
        return sum_scores(self.members.score(weights, part), params[COEFFICIENTS])


def create_mixture_scorer(
    homework: Scorer, name: str = "silu-mixture", activation: Callable[[Array], Array] = jax.nn.silu
) -> MixtureScorer:
    """Return the scorer whose member "homework" is the network `homework`."""
    apply = _WeightedSum(MemberScores(homework.apply, activation))
    return MixtureScorer(name, homework.init, apply, homework.max_documents)
