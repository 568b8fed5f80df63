"""The settings of the rankers beyond the homework.

They are separate from the rankers, which inherit them, so that `--help` does not import JAX.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from experiments.console.options import (
    Options,
    SearchRange,
    integer,
    list_of,
    number,
    one_of,
    option,
)
from experiments.errors import InputError
from experiments.settings.training import MAX_LAYERS, MAX_UNITS, ScoreNoiseSettings

PLAYERS = ("generator", "discriminator")
_DROPOUT_HELP = "the dropout rate of hidden units (default: depends on the ranker and the data)"
_LEARNING_RATE_HELP = "the learning rate"

MEMBER_COUNT = 1


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings(Options):
    """The options of `recommended` and `blend`. Most defaults depend on the number of rows."""

    members: int | None = option(
        None,
        integer(1, 32),
        "recommended, blend: train N regularized and N plain networks (default 1)",
        "N",
    )
    ramps: int = option(
        4,
        integer(1, 64),
        "recommended, blend: the linear pieces that encode a feature",
        tune=[2, 4, 8],
    )
    hidden: tuple[int, ...] | None = option(
        None,
        list_of(integer(1, MAX_UNITS), MAX_LAYERS),
        "the sizes of each network's hidden layers",
        "N[,N]",
        tune=[(32, 16), (64, 32), (128, 64)],
    )
    learning_rate: float = option(
        0.003, number(above=True), _LEARNING_RATE_HELP, tune=SearchRange(1e-3, 1e-2, log=True)
    )
    batch_queries: int | None = option(
        None, integer(1), "take N complete queries in each update, instead of 512 rows", "N"
    )
    dropout: float | None = option(
        None, number(0, 0.9), _DROPOUT_HELP, "X", tune=SearchRange(0, 0.5)
    )
    noise: float | None = option(
        None,
        number(0, 10),
        "recommended, blend: the input noise, in std units (default: depends on the data)",
        "X",
        tune=SearchRange(0, 1),
    )
    weight_decay: float | None = option(
        None,
        number(0, 100),
        "recommended, blend: AdamW's weight decay (default: depends on the data)",
        "X",
        tune=SearchRange(0.01, 2, log=True),
    )
    refit_epochs: int | None = option(
        None,
        integer(0, 1000),
        "recommended, blend: finally train N epochs on the training and validation queries "
        "together (default: up to 4 in a cross-validation, and 0 in `train`)",
        "N",
    )


@dataclass(frozen=True, kw_only=True)
class BlendSettings(Options):
    """The additional option of `blend`."""

    tree_share: float | None = option(
        None,
        number(0, 1),
        "blend: the weight of the trees' scores (default: selected on validation)",
        "X",
    )


def parse_monotone(value: Any) -> tuple[str, ...]:
    """a list of COLUMN:+1 and COLUMN:-1, or a dictionary from columns to 1 and -1"""
    if isinstance(value, Mapping):
        value = [f"{name}:{direction}" for name, direction in value.items()]
    elif isinstance(value, str):  # A column's name may contain a comma.
        value = re.split(r"(?:(?<=[:+\- ]1)|(?<=[: ]0))\s*,", value)
    entries = set()
    for entry in filter(None, map(str.strip, value)):
        name, direction = map(str.strip, entry.rsplit(":", 1))
        if not name or int(direction) not in (-1, 0, 1):
            raise ValueError
        entries |= {f"{name}:{int(direction):+}"} if int(direction) else set()
    return tuple(sorted(entries))


@dataclass(frozen=True, kw_only=True)
class TreeSettings(Options):
    """The options of `lambdamart` and `gbrank`."""

    learning_rate: float = option(
        0.04, number(above=True), _LEARNING_RATE_HELP, tune=SearchRange(0.02, 0.2, log=True)
    )
    leaves: int | None = option(
        None,
        integer(2, 4096),
        "lambdamart, gbrank: the leaves in each tree (default: selected on validation)",
        "N",
        tune=[4, 8, 16, 32, 64, 128],
    )
    leaf_rows: int | None = option(
        None,
        integer(1, 2**30),
        "lambdamart, gbrank: the minimum rows in a leaf (default 20, or a tenth of all rows)",
        "N",
        tune=[5, 20, 50, 200],
    )
    monotone: tuple[str, ...] = option(
        (),
        parse_monotone,
        "lambdamart, gbrank: a higher value never lowers (+1) or never raises (-1) the score",
        "COLUMN:+1,COLUMN:-1",
    )


@dataclass(frozen=True, kw_only=True)
class GBRankSettings(TreeSettings):
    """GBRank averages its trees, so its learning rate has another range."""

    learning_rate: float = option(
        1.0, number(0, 4, above=True), _LEARNING_RATE_HELP, tune=SearchRange(0.5, 2.5)
    )


@dataclass(frozen=True, kw_only=True)
class TemperatureSettings(Options):
    """The option of objectives that divide the scores by a temperature."""

    temperature: float = option(
        1.0,
        number(1e-3, 1e3),
        "approxndcg, neuralndcg, irgan: divide the scores by X (default: depends on the ranker)",
        tune=SearchRange(0.03, 3, log=True),
    )


@dataclass(frozen=True, kw_only=True)
class ListLengthSettings(Options):
    """The option of methods whose cost is quadratic in the length of a query."""

    list_length: int = option(
        240,
        integer(2, 4096),
        "neuralndcg, +attention, +transformer: in training, sample N documents of a longer query",
    )


@dataclass(frozen=True, kw_only=True)
class PlayerSettings(Options):
    """The option of IRGAN's scorer."""

    player: str = option(
        "generator",
        one_of(*PLAYERS),
        "irgan: rank with the generator or the discriminator (default: depends on the ranker)",
        "NAME",
        tune=PLAYERS,
    )


@dataclass(frozen=True, kw_only=True)
class TransformerSettings(ListLengthSettings):
    """The options of the transformer scorer."""

    layers: int = option(2, integer(1, 12), "+transformer: the encoder blocks", tune=[1, 2, 4])
    heads: int = option(2, integer(1, 64), "+transformer: the attention heads", tune=[1, 2, 4])
    width: int = option(
        32, integer(2, 1024), "+transformer: the embedding dimension", tune=[16, 32, 64, 128]
    )
    dropout: float = option(0.2, number(0, 0.9), _DROPOUT_HELP, tune=SearchRange(0, 0.5))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads})")


# The options of these classes are flags of every command that trains.
RANKER_SETTINGS: tuple[type[Options], ...] = (
    EnsembleSettings,
    BlendSettings,
    TreeSettings,
    TemperatureSettings,
    ScoreNoiseSettings,
    PlayerSettings,
    TransformerSettings,
)
