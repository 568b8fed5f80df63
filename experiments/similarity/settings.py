"""The settings of the three experiments. Each option is also a flag and a config key."""

from dataclasses import dataclass

from experiments.console.options import (
    Options,
    OptionValues,
    boolean,
    integer,
    list_of,
    number,
    one_of,
    option,
    text,
)
from experiments.errors import InputError
from experiments.pamir.settings import SeedSettings

MINING_STRATEGIES = ("fixed", "all", "semi-hard", "hardest")
DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
# At 64 pixels, ResNet-18's last feature maps are smaller than its kernels. XLA convolves those so
# slowly on a CPU that 96 pixels is four times as fast.
FINE_TUNING_DEFAULTS: OptionValues = {"size": 96, "epochs": 5, "learning_rate": 0.0001}
LSTM_DEFAULTS: OptionValues = {"epochs": 25, "learning_rate": 0.001, "batch_size": 64}
MAX_BATCH_AREA = 16 * 256**2  # Classes x pixels, which bounds the memory of a step.


def _declare_epochs(default: int) -> int:
    return option(default, integer(1, 100_000), "the maximum number of epochs")


def _declare_patience(default: int) -> int:
    help_text = "stop after N epochs without improvement; 0 never stops"
    return option(default, integer(0, 100_000), help_text)


def _declare_learning_rate(default: float) -> float:
    return option(default, number(1e-9, 10), "AdamW's learning rate")


def _declare_weight_decay(default: float) -> float:
    return option(default, number(0, 100), "AdamW's weight decay")


def _declare_margin(default: float) -> float:
    return option(default, number(1e-6, 4), "the triplet margin")


def _declare_choice(default: str, choices: tuple[str, ...], help_text: str) -> str:
    return option(default, one_of(*choices), help_text, f"{{{','.join(choices)}}}")


def _declare_mining() -> str:
    return _declare_choice("all", MINING_STRATEGIES, "which triplets of a batch to train on")


@dataclass(frozen=True, kw_only=True)
class TableSettings(Options):
    """How to read a table of captions."""

    columns: tuple[str, ...] = option(
        (), list_of(text), "the columns of the image and of its caption", "IMAGE,CAPTION"
    )
    quoted: bool = option(False, boolean, "TSV fields are quoted as in CSV")
    encoding: str | None = option(
        None, text, "a table's encoding, such as cp1252 or utf-16 (default utf-8)", "NAME"
    )


@dataclass(frozen=True, kw_only=True)
class PairTableSettings(TableSettings):
    """How to read a table of text pairs."""

    columns: tuple[str, ...] = option(
        (), list_of(text), "the columns of the two texts and of the label", "FIRST,SECOND,LABEL"
    )
    label_threshold: float | None = option(
        None, number(-1e30), "for a graded label: X or more means a duplicate", "X"
    )


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(SeedSettings):
    """The options of the optimizer and of early stopping."""

    epochs: int = _declare_epochs(25)
    patience: int = _declare_patience(3)
    learning_rate: float = _declare_learning_rate(0.001)
    weight_decay: float = _declare_weight_decay(0.01)

    def get_inactive_options(self) -> dict[str, str]:
        """Return the options that have no effect in this run, and the flag that each requires."""
        return {}


@dataclass(frozen=True, kw_only=True)
class TextSettings(TrainingSettings):
    """The options of `text`."""

    epochs: int = _declare_epochs(10)
    learning_rate: float = _declare_learning_rate(0.04)
    loss: str = _declare_choice(
        "softmax",
        ("softmax", "contrastive", "triplet", "quadruplet", "cosine", "all"),
        "softmax trains a bag of n-grams, the others a BiLSTM; all compares the article's three",
    )
    mining: str = _declare_mining()
    negatives: str = _declare_choice(
        "labelled",
        ("labelled", "random"),
        "train and validate on the labelled non-duplicates, or on random pairs",
    )
    batch_size: int | None = option(
        None, integer(2, 1024), "pairs per step (default: 1/48 of them, from 32 to 1,024)", "N"
    )
    max_words: int | None = option(
        None, integer(1, 1024), "truncate every text to N words (default: no limit)", "N"
    )

    def get_inactive_options(self) -> dict[str, str]:
        if self.loss in ("triplet", "quadruplet", "all"):
            return {}
        return {"mining": "--loss triplet, quadruplet or all"}

    def get_batch_size(self, pair_count: int) -> int:
        """Return the number of pairs in a step, for a training set of `pair_count` pairs."""
        return min(pair_count, self.batch_size or min(max(pair_count // 48, 32), 1024))


@dataclass(frozen=True, kw_only=True)
class ImageSettings(TrainingSettings):
    """The options of `images`."""

    epochs: int = _declare_epochs(50)
    patience: int = _declare_patience(0)
    learning_rate: float = _declare_learning_rate(0.003)
    weight_decay: float = _declare_weight_decay(0.05)
    mining: str = _declare_mining()
    margin: float = _declare_margin(0.2)
    distance: str = _declare_choice(
        "squared", ("squared", "plain"), "the Euclidean distance that the margin applies to"
    )
    size: int = option(32, integer(8, 256), "resize images to N x N pixels")
    trim: bool = option(True, boolean, "crop a uniform background away")
    batch_classes: int = option(16, integer(2, 256), "classes per step, with four images of each")
    held_out: float = option(0.1, number(0, 0.5), "the fraction of classes used for validation")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_classes > (maximum := MAX_BATCH_AREA // self.size**2):
            raise InputError(
                f"batch_classes must be at most {maximum} at size {self.size}, "
                f"got {self.batch_classes}"
            )

    def get_inactive_options(self) -> dict[str, str]:
        return {} if self.held_out else {"patience": "--held-out above 0"}


@dataclass(frozen=True, kw_only=True)
class ImageTextSettings(TrainingSettings):
    """The options of `image-text`."""

    epochs: int = _declare_epochs(2)
    patience: int = _declare_patience(2)
    learning_rate: float = _declare_learning_rate(0.006)
    weight_decay: float = _declare_weight_decay(0.1)
    loss: str = _declare_choice(
        "all",
        ("softmax", "triplet", "cross-entropy", "all"),
        "all compares the three with PAMIR, and keeps the one that is best on validation",
    )
    mining: str = _declare_mining()
    margin: float = _declare_margin(0.25)

    def get_inactive_options(self) -> dict[str, str]:
        if self.loss in ("triplet", "all"):
            return {}
        return dict.fromkeys(("mining", "margin"), "--loss triplet or all")
