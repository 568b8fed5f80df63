"""Declarations of commands, which `experiments.cli` dispatches."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from experiments.console.options import OptionValues


class Command(NamedTuple):
    """One command.

    Attributes:
        help: One line for `--help`.
        module: The module that defines `add_arguments(parser)` and `run(values)`. It must not
            import JAX at its top level, so that `--help` and argument errors are immediate.
        requires: "jax" enables the compilation cache. "workbench" also imports hw3.py, and calls
            `run(values, workbench)`.
        uses_jax: Given the options, whether this run needs the compilation cache after all.
    """

    help: str
    module: str
    requires: Literal["nothing", "jax", "workbench"] = "nothing"
    uses_jax: Callable[[OptionValues], bool] = lambda values: True


class CommandGroup(NamedTuple):
    """The commands of hw3 or of one system, defined as `COMMANDS` in `experiments.NAME.commands`.

    Attributes:
        description: The text at the top of `--help`.
        commands: The commands, by name.
        default: The command that runs when the arguments are empty or start with a flag.
        default_accepts_paths: Whether it also runs when the first argument names no command.
    """

    description: str
    commands: Mapping[str, Command]
    default: Command | None = None
    default_accepts_paths: bool = False
