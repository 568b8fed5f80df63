"""The settings of every learner, of networks, and of a cross-validation."""

from dataclasses import dataclass, replace
from typing import Self

from experiments.console.options import (
    Options,
    OptionValues,
    SearchRange,
    integer,
    list_of,
    number,
    one_of,
    option,
    text,
)
from experiments.data.scaling import SCALES
from experiments.errors import InputError
from experiments.metrics.conventions import CONVENTIONS
from experiments.metrics.measures import parse_measure_name

MAX_UNITS = 10_000
MAX_LAYERS = 100
MAX_SEEDS = 1000
DEFAULT_HOLDOUT = 0.2
MAX_SCORE_NOISE = 100
SCORE_NOISE_HELP = "in training, add Gumbel noise of scale X to the scores (default 0; stlistnet 1)"

_SCALE_HELP = (
    "standard: a signed log, then the training mean and standard deviation; query: to [0, 1] "
    "within each query; none; auto: none if the training features lie in [0, 1], else standard"
)


def _parse_column(value: object) -> str:
    """a column's name or a feature's number"""
    return str(value) if type(value) is int else text(value)


@dataclass(frozen=True, kw_only=True)
class LearnerSettings(Options):
    """The options that every learner has."""

    epochs: int = option(
        500, integer(1), "train for at most N epochs; without validation, exactly N"
    )
    patience: int = option(
        20, integer(0), "stop after N epochs without improvement on validation; 0: never"
    )
    seed: int = option(0, integer(0, 2**32 - MAX_SEEDS), "seed of the weights and the shuffling")
    scale: str = option("auto", one_of(*SCALES), _SCALE_HELP, "HOW")


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(LearnerSettings):
    """The options of a network that is trained by gradient descent."""

    hidden: tuple[int, ...] = option(
        (200,),
        list_of(integer(1, MAX_UNITS), MAX_LAYERS),
        "the sizes of the hidden layers",
        "N[,N]",
        tune=[(32,), (64,), (200,), (128, 64)],
    )
    learning_rate: float = option(
        0.001,
        number(above=True),
        "the optimizer's learning rate",
        tune=SearchRange(1e-4, 1e-2, log=True),
    )
    batch_queries: int = option(1, integer(1), "average the gradients of N queries in each update")
    l1: float = option(0.0, number(), "add X * sum(|w|) over the weight matrices to the loss")
    l2: float = option(
        0.0,
        number(),
        "add X * sum(w^2) over the weight matrices to the loss",
        tune=SearchRange(1e-9, 1e-4, log=True),
    )


@dataclass(frozen=True, kw_only=True)
class HoldoutSettings(Options):
    """The option for training without validation data."""

    holdout: float | None = option(
        None,
        number(0, 0.5),
        "without validation data, hold out this fraction of the queries to select the number of "
        f"epochs, and then train on all (default {DEFAULT_HOLDOUT}; with --epochs, 0)",
        "X",
    )

    def resolve_holdout(self, options: OptionValues) -> Self:
        """Return a copy with the default of `holdout`, which is 0 if `options` sets "epochs"."""
        default = DEFAULT_HOLDOUT if options.get("epochs") is None else 0
        return replace(self, holdout=default if self.holdout is None else self.holdout)


@dataclass(frozen=True, kw_only=True)
class ExperimentSettings(HoldoutSettings):
    """The options of a cross-validation."""

    seeds: int = option(1, integer(1, MAX_SEEDS), "repeat the experiment with N consecutive seeds")
    convention: str = option(
        "standard", one_of(*CONVENTIONS), f"of NDCG: {', '.join(CONVENTIONS)}", "NAME"
    )


@dataclass(frozen=True, kw_only=True)
class MeasureSettings(Options):
    """The option that selects the metric of validation and testing."""

    measure: str = option(
        "ndcg@10",
        parse_measure_name,
        f"the metric to validate and report: {parse_measure_name.__doc__}",
        "NAME[@K]",
    )


@dataclass(frozen=True, kw_only=True)
class BaselineSettings(Options):
    """The option that compares the algorithms with existing rankings."""

    baseline: tuple[str, ...] = option(
        (),
        list_of(_parse_column),
        "also test the ranking by this column, or LETOR feature number, with the highest value "
        "first; for the lowest first, --baseline=-COLUMN",
        "COLUMN,...",
    )


@dataclass(frozen=True, kw_only=True)
class ScoreNoiseSettings(Options):
    """The options of stochastic scores, which every objective and lambda function takes."""

    score_noise: float = option(0.0, number(0, MAX_SCORE_NOISE), SCORE_NOISE_HELP)
    score_draws: int = option(
        1, integer(1, 32), "with --score-noise: average the loss or the lambdas over N draws"
    )


@dataclass(frozen=True, kw_only=True)
class ProcessSettings(Options):
    """The options of a data-parallel `train`. All three are given, or none."""

    coordinator: str | None = option(
        None,
        str,
        "train in several processes, which meet at this address of process 0",
        "HOST:PORT",
    )
    process_count: int | None = option(None, integer(1, 4096), "the number of processes", "N")
    process_id: int | None = option(None, integer(0, 4095), "this process's index, from 0", "K")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.coordinator is self.process_count is self.process_id is None:
            return
        if self.coordinator is None or self.process_count is None or self.process_id is None:
            raise InputError("pass all of --coordinator, --process-count and --process-id, or none")
        if self.process_id >= self.process_count:
            raise InputError(
                f"--process-id must be below --process-count ({self.process_count}), "
                f"got {self.process_id}"
            )
        host, port = self.address
        if not host or not 0 < port < 2**16:
            raise InputError(f"--coordinator must be HOST:PORT, got {self.coordinator!r}")

    @property
    def address(self) -> tuple[str, int]:
        """The coordinator's host, without the brackets of IPv6, and its port; 0 if it has none."""
        host, _, port = (self.coordinator or "").rpartition(":")
        return host.strip("[]"), int(port) if port.isascii() and port.isdigit() else 0
