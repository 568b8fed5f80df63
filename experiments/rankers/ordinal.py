"""Ordinal regression, as in allRank: a network with one output for each grade above the lowest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from experiments.console.options import Options
from experiments.rankers.grades import encode_grades
from experiments.rankers.losses.ordinal import ordinal_loss
from experiments.rankers.networks.multi_output import MultiOutputNetwork, create_multi_output_ranker
from experiments.training import Params, Part, Ranker, Scorer, Stage


@dataclass(frozen=True)
class OrdinalNetwork(MultiOutputNetwork):
    """The inner network, with m units in its last layer. A score is the expected grade."""

    def compute_outputs(
        self, params: Params, x: Array, mask: Array, key: Array | None = None
    ) -> Array:
        weight_name, bias_name = _get_last_layer_names(params)

        def apply_unit(weights: Array, bias: Array) -> Array:
            unit_params = {**params, weight_name: weights[:, None], bias_name: bias[None]}
            return self.inner.apply(unit_params, x, mask, key)

        # Only the last layer is batched, so the earlier layers run once.
        return jax.vmap(apply_unit, (1, 0), 1)(params[weight_name], params[bias_name])

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        """Map one query's (n, d) features to (n,) scores."""
        return jax.nn.sigmoid(self.compute_outputs(params, x, mask, key)).sum(axis=1)


@dataclass(frozen=True)
class OrdinalInitializer(Options):
    """The parameters of `inner`, with `output_count` copies of its output unit."""

    inner: Scorer
    output_count: int = 1

    def __call__(self, rng: np.random.RandomState, sizes: list[int]) -> Params:
        """Return the parameters for the layer sizes [features, *hidden]."""
        params = dict(self.inner.init(rng, sizes))
        for name in _get_last_layer_names(params):
            params[name] = np.repeat(params[name], self.output_count, axis=-1)
        return params


@dataclass(frozen=True, kw_only=True)
class OrdinalRanker(Ranker):
    """A ranker whose grades are the distinct training labels, in ascending order."""

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        grades = encode_grades(train.labels, self.name)
        assert isinstance(self.scorer.init, OrdinalInitializer)
        initializer = replace(self.scorer.init, output_count=int(grades.max()))
        ranker = replace(self, scorer=replace(self.scorer, init=initializer))
        return Ranker.learn(ranker, replace(train, labels=grades.astype(np.float32)), vali, rng)


def create_ordinal_ranker(base: Ranker, name: str) -> OrdinalRanker:
    """Return the ranker `name`: ordinal regression with the network and the update of `base`."""
    inner = base.scorer
    scorer = Scorer(
        f"ordinal {inner.name}",
        OrdinalInitializer(inner),
        OrdinalNetwork(inner),
        inner.max_documents,
    )
    return create_multi_output_ranker(
        OrdinalRanker, base, name=name, scorer=scorer, objective=ordinal_loss
    )


def _get_last_layer_names(params: Params) -> tuple[str, str]:
    layer = 1
    while f"W{layer + 1}" in params:
        layer += 1
    return f"W{layer}", f"b{layer}"
