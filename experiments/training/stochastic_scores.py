"""Stochastic scores (Bruch, Han, Bendersky and Najork, 2020), for any objective or lambdas.

In training, f(s) becomes the mean over several draws of f(s + b g), where g is Gumbel noise and b
is its scale. Sorting s + b g samples a ranking from the Plackett-Luce distribution of s / b. The
noise is centred, so that it does not bias an objective that depends on the scores' mean.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from experiments.console.options import SearchRange, number, option
from experiments.settings.training import MAX_SCORE_NOISE, SCORE_NOISE_HELP, ScoreNoiseSettings
from experiments.training.batch import Batch
from experiments.training.step import TrainState

type QueryFunction = Callable[[Array, Batch], Array]  # An objective, or lambdas.

KEY_STREAM = 2**31  # Folded into a query's key, which the scorer and the objective also use.


@dataclass(frozen=True, kw_only=True)
class StochasticScores(ScoreNoiseSettings):
    """Averages a per-query function over noisy scores."""

    def sample_noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Return the (score_draws, *shape) noise for a query's random `key`."""
        key = jax.random.fold_in(key, KEY_STREAM)
        gumbel = jax.random.gumbel(key, (self.score_draws, *shape), np.float32)
        return self.score_noise * (gumbel - np.euler_gamma)

    def average(self, function: QueryFunction, scores: Array, batch: Batch) -> Array:
        """Return the mean over the draws of `function(scores + noise, batch)`, in compiled code."""
        assert batch.key is not None
        noise = self.sample_noise(batch.key, scores.shape)
        return jax.vmap(function, (0, None))(scores[None] + noise, batch).mean(axis=0)

    def average_in_python(
        self, function: Callable[[np.ndarray], np.ndarray], scores: np.ndarray, state: TrainState
    ) -> np.ndarray:
        """Like `average`, for a NumPy `function` of one query's unpadded (n,) float32 `scores`."""
        if not self.score_noise:
            return function(scores)
        # The checksum distinguishes the queries of one step.
        rng = np.random.default_rng(
            [int(state.seed), int(state.step), zlib.crc32(scores.tobytes())]
        )
        noise = rng.gumbel(-np.euler_gamma, size=(self.score_draws, len(scores)))
        draws = (scores + self.score_noise * noise).astype(np.float32)
        return np.mean([function(draw) for draw in draws], axis=0)


@dataclass(frozen=True, kw_only=True)
class TunableStochasticScores(StochasticScores):
    """For a ranker that has noise by default. `tune` then searches its scale too."""

    score_noise: float = option(
        1.0, number(0, MAX_SCORE_NOISE), SCORE_NOISE_HELP, tune=SearchRange(0.1, 3, log=True)
    )
