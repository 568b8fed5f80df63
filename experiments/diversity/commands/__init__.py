"""The commands of `hw3 diversity`, one module each."""

from experiments.console.commands import Command, CommandGroup

COMMANDS = CommandGroup(
    "Train and evaluate rankers whose top ten cover the subtopics of an ambiguous query.",
    {
        "evaluate": Command(
            "evaluate a TREC run against subtopic judgments, as ndeval does", f"{__name__}.evaluate"
        ),
        "rank": Command("cross-validate daletor, relevance and mmr", f"{__name__}.rank", "jax"),
        "rerank": Command(
            "rank new lists with a saved model, and write a TREC run", f"{__name__}.rerank", "jax"
        ),
    },
)
