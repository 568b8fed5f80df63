"""IRGAN (Wang et al., 2017): a generator and a discriminator, which train in the same step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.console.options import configured
from experiments.rankers.losses import adversarial
from experiments.rankers.networks.multi_output import MultiOutputNetwork, create_multi_output_ranker
from experiments.settings.rankers import PLAYERS, PlayerSettings
from experiments.training import Params, Part, Ranker, Scorer, Stage
from experiments.training.averaging import WithAveraging, get_averaged_params
from experiments.training.early_stopping import raise_if_diverged

VARIANTS = {  # The objective, and the player that ranks by default.
    "irgan-point": (adversarial.PointwiseGame(temperature=1.0), "generator"),
    "irgan-pair": (adversarial.PairwiseGame(temperature=0.5), "discriminator"),
    "irgan-list": (adversarial.ListwiseGame(temperature=0.2), "discriminator"),
}


@dataclass(frozen=True)
class TwoPlayerNetwork(MultiOutputNetwork, PlayerSettings):
    """Two copies of the inner network, with parameters named like "generator/W1"."""

    def compute_outputs(
        self, params: Params, x: Array, mask: Array, key: Array | None = None
    ) -> Array:
        scores = [self.inner.apply(_select_params(params, p), x, mask, key) for p in PLAYERS]
        return jnp.stack(scores, axis=1)

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        """Map one query's (n, d) features to the (n,) scores of `player`."""
        return self.inner.apply(_select_params(params, self.player), x, mask, key)


@dataclass(frozen=True)
class TwoPlayerInitializer:
    """Independent parameters of `inner` for each player."""

    inner: Scorer

    def __call__(self, rng: np.random.RandomState, sizes: list[int]) -> Params:
        """Return the parameters for the layer sizes [features, *hidden]."""
        return {
            f"{player}/{name}": weights
            for player in PLAYERS
            for name, weights in self.inner.init(rng, sizes).items()
        }


@dataclass(frozen=True, kw_only=True)
class IrganRanker(Ranker):
    """A ranker whose history has each player's loss and validation metric."""

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        stages = super().learn(train, vali, rng)
        return (self._validate_players(stage, vali) for stage in stages) if len(vali) else stages

    def _validate_players(self, stage: Stage, vali: Part) -> Stage:
        metrics, vali_scores = dict(stage.metrics), None
        for player in PLAYERS:
            scorer = configured(self.scorer, {"player": player})
            scores = scorer.score(stage.params, vali)
            raise_if_diverged(self.name, scores)
            metrics[f"{player}_vali"] = float(vali.compute_query_metrics(scores).mean())
            if scorer == self.scorer:
                vali_scores = scores
        return Stage(stage.params, metrics, vali_scores)


def create_irgan_rankers(base: Ranker) -> Iterator[Ranker]:
    """Yield `hard-negatives` and the IRGAN variants, with the network and the update of `base`.

    All score with a running average of their parameters, because the latest ones oscillate.
    """
    base = replace(
        base,
        make_optimizer=WithAveraging(base.make_optimizer),
        get_scoring_params=get_averaged_params,
    )
    yield replace(base, name="hard-negatives", objective=adversarial.hard_negative_loss)
    for name, (game, player) in VARIANTS.items():
        network = TwoPlayerNetwork(base.scorer, player=player)
        yield create_multi_output_ranker(
            IrganRanker,
            base,
            name=name,
            scorer=Scorer("irgan", TwoPlayerInitializer(base.scorer), network),
            objective=game,
            metric_names=("generator_loss", "discriminator_loss"),
        )


def _select_params(params: Params, player: str) -> Params:
    prefix = f"{player}/"
    return {name.removeprefix(prefix): w for name, w in params.items() if name.startswith(prefix)}
