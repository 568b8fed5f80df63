"""The commands of `hw3 multilabel`, one module each."""

from experiments.console.commands import Command, CommandGroup
from experiments.console.options import OptionValues
from experiments.multilabel.settings import GRADIENT_OPTIONS


def _may_use_gradients(values: OptionValues) -> bool:
    """Importing JAX takes about as long as the rest of a run with the default, ridge regression."""
    return any(values[name] is not None for name in ("loss", *GRADIENT_OPTIONS))


COMMANDS = CommandGroup(
    "Learn to rank each item's labels, and test the result.",
    {"predict": Command("print each item's best labels by name", f"{__name__}.predict")},
    default=Command("train and test a model", f"{__name__}.train", "jax", _may_use_gradients),
    default_accepts_paths=True,
)
