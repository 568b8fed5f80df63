"""The commands of `hw3 clicks`, one module each."""

from experiments.console.commands import Command, CommandGroup

COMMANDS = CommandGroup(
    "Learn to rank from clicks; see docs/clicks.md.",
    {
        "simulate": Command("simulate a click log from judged data", f"{__name__}.simulate", "jax"),
        "fit": Command("fit click models to a log, and test them on another", f"{__name__}.fit"),
        "learn": Command("train rankers on logged clicks", f"{__name__}.learn", "jax"),
        "evaluate": Command(
            "estimate from a log which ranker is better", f"{__name__}.evaluate", "jax"
        ),
        "online": Command("train by PDGD while users click", f"{__name__}.online", "jax"),
        "federated": Command(
            "train on simulated clients that keep their data", f"{__name__}.federated", "jax"
        ),
        "server": Command(
            "run federated training on Flower, and save the model",
            f"{__name__}.server",
            "jax",
        ),
        "client": Command("join a server with one file of queries", f"{__name__}.client", "jax"),
    },
)
