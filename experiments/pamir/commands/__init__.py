"""The commands of `hw3 pamir`, one module each."""

from experiments.console.commands import Command, CommandGroup

_COREL = Command(
    "compare PAMIR with its baselines, by the paper's protocol", f"{__name__}.corel", "jax"
)

COMMANDS = CommandGroup(
    "Rank images for text queries with PAMIR. With no command: `corel` on synthetic data.",
    {
        "corel": _COREL,
        "search": Command("rank images for a few words", f"{__name__}.search"),
        "train": Command(
            "train on matrix files, as the original tool's trainImg2 does",
            f"{__name__}.train",
            "jax",
        ),
        "test": Command(
            "evaluate a model, as the original tool's testImg2 does", f"{__name__}.test"
        ),
        "export": Command(
            "write a corpus as the matrix files of `train` and `test`", f"{__name__}.export"
        ),
    },
    default=_COREL,
)
