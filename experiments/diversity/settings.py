"""The settings of `rank`. JAX is not imported, so that `--help` is immediate."""

from dataclasses import dataclass

from experiments.console.options import (
    Options,
    expand_choices,
    integer,
    list_of,
    number,
    one_of,
    option,
    text,
)
from experiments.settings.training import MAX_LAYERS, MAX_UNITS, NetworkSettings

ALGORITHMS = ("daletor", "relevance", "mmr", "mo4srd")


@dataclass(frozen=True, kw_only=True)
class RankSettings(Options):
    """What to run. After construction, `algo` holds distinct names from `ALGORITHMS`."""

    data: str | None = option(
        None,
        text,
        "ranked texts in AMBIENT's layout, or LETOR partitions or folds with a subtopics.qrels "
        "(default: synthetic texts)",
        "DIR",
    )
    qrels: str | None = option(None, text, "the subtopic judgments, if not in DIR", "FILE")
    algo: tuple[str, ...] = option(
        ALGORITHMS, list_of(one_of(*ALGORITHMS, "all")), "which rankers to run", "NAME[,NAME]"
    )
    fold: str = option("all", str, "which folds to run", "all|K")
    show: str | None = option(
        None, str, "show this topic's top ten (default: the one with the median gain)", "TOPIC"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "algo", expand_choices("algo", self.algo, ALGORITHMS))


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(NetworkSettings):
    """The options of the rankers' networks, with defaults for sets of about fifty topics."""

    epochs: int = option(60, integer(1), "train for at most N epochs")
    patience: int = option(
        15, integer(0), "stop after N epochs with no gain on validation; 0: never"
    )
    hidden: tuple[int, ...] = option(
        (64,), list_of(integer(1, MAX_UNITS), MAX_LAYERS), "the sizes of the hidden layers", "N[,N]"
    )
    learning_rate: float = option(0.003, number(above=True), "Adam's learning rate")

    unused_options = ("scale",)  # The scorers standardize each list themselves.


@dataclass(frozen=True, kw_only=True)
class DaletorSettings(Options):
    """The options of `DaletorLoss`."""

    temperature: float = option(
        0.3, number(0.001), "daletor: the score difference over which two documents swap ranks"
    )


@dataclass(frozen=True, kw_only=True)
class Mo4srdSettings(Options):
    """The options of `Mo4srdLoss`."""

    max_variance: float = option(
        0.3, number(1e-6, 1e6), "mo4srd: the upper bound on the variance of a document's score"
    )
