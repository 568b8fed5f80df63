"""The settings of multilabel ranking. JAX is not imported, so that `--help` is immediate."""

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
from experiments.errors import InputError
from experiments.settings.training import LearnerSettings

MODEL_KIND = "multilabel"
RIDGE = "ridge"
LOSS_NAMES = ("pairwise", "lsep", "warp", "bce")  # These train by gradient descent.
GRADIENT_OPTIONS = ("epochs", "patience", "learning_rate", "batch_queries")
UNUSED_READ_OPTIONS = ("qid", "label", "docid", "negative_labels", "zero_based")


@dataclass(frozen=True, kw_only=True)
class MultilabelSettings(LearnerSettings):
    """The options of training. After construction, `loss` holds distinct names of losses."""

    loss: tuple[str, ...] = option(
        ("auto",),
        list_of(one_of("auto", RIDGE, *LOSS_NAMES, "all")),
        f"{RIDGE}; or one or more of {', '.join(LOSS_NAMES)} (all: these four), of which the best "
        "on held-out items is kept. auto is ridge, or all if an option of gradient descent is set",
        "NAME[,NAME]",
    )
    distance: str = option(
        "auto",
        one_of("auto", "manhattan", "cosine"),
        "between items: manhattan, cosine, or auto, which is cosine if most features are 0",
        "NAME",
    )
    sharpness: float = option(
        2.0, number(0.001, 100), "two items at the mean distance have a similarity of exp(-X)"
    )
    centres: int = option(2000, integer(1, 10_000), "compare with at most N training items")
    epochs: int = option(200, integer(1), "train for at most N epochs")
    patience: int = option(10, integer(0), "stop after N epochs with no held-out gain; 0: never")
    learning_rate: float = option(1.0, number(above=True), "NovoGrad's learning rate")
    batch_queries: int = option(
        128, integer(1, 10_000), "average the gradients of at most N items in each update"
    )

    unused_options = ("scale",)  # The distance determines the scaling.

    def __post_init__(self) -> None:
        super().__post_init__()
        changed = [n for n in GRADIENT_OPTIONS if getattr(self, n) != getattr(type(self), n)]
        losses = self.loss
        if losses == ("auto",):
            losses = LOSS_NAMES if changed else (RIDGE,)
        if len(set(losses)) > 1 and {"auto", RIDGE}.intersection(losses):
            raise InputError(f"loss cannot list auto or {RIDGE} with others, got {losses}")
        if RIDGE in losses and changed:
            raise InputError(f"{changed[0]} is not a setting of {RIDGE}")
        object.__setattr__(self, "loss", expand_choices("loss", losses, LOSS_NAMES))


@dataclass(frozen=True, kw_only=True)
class PredictionSettings(Options):
    """The options of `predict`."""

    top: int = option(3, integer(1), "print the K best labels of each item", "K")
    id: str | None = option(None, text, "the column of item ids (default: row numbers)", "COLUMN")
