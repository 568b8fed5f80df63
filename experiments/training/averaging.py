"""A running average of the parameters, whose scores vary less than those of the latest ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from experiments.training.step import PyTree, State


class AverageState(NamedTuple):
    """The state of `track_running_average`."""

    step_count: Array
    average: optax.Params


def track_running_average(power: float = 3) -> optax.GradientTransformation:
    """Return a transformation that averages the parameters. It must end an `optax.chain`.

    Step t has a weight of about t^(power - 1). The average therefore always spans a fixed fraction
    of the run, and has no decay rate to tune.
    """

    def init(params: optax.Params) -> AverageState:
        return AverageState(jnp.zeros((), jnp.float32), params)

    def update(
        updates: optax.Updates, state: AverageState, params: optax.Params
    ) -> tuple[optax.Updates, AverageState]:
        latest, weight = optax.apply_updates(params, updates), power / (state.step_count + power)
        average = optax.incremental_update(latest, state.average, weight)
        return updates, AverageState(state.step_count + 1, average)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


@dataclass(frozen=True)
class WithAveraging:
    """A `make_optimizer` that appends `track_running_average`; see `get_averaged_params`."""

    make_optimizer: Callable[[float], optax.GradientTransformation]

    def __call__(self, learning_rate: float) -> optax.GradientTransformation:
        return optax.chain(self.make_optimizer(learning_rate), track_running_average())


def get_averaged_params(state: State) -> PyTree:
    """Return the average that `track_running_average` keeps in the optimizer's state."""
    return optax.tree_utils.tree_get(state[1], "average")
