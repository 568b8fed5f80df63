"""The commands of `hw3 similarity`, one module each."""

from experiments.console.commands import Command, CommandGroup

COMMANDS = CommandGroup(
    "Train embeddings with ranking losses. With no data, the experiments use synthetic data.",
    {
        "text": Command(
            "train a text encoder for duplicate detection and search", f"{__name__}.text", "jax"
        ),
        "images": Command(
            "train a ResNet with triplets, and test it on unseen classes",
            f"{__name__}.images",
            "jax",
        ),
        "image-text": Command(
            "train a joint embedding that ranks images for words", f"{__name__}.image_text", "jax"
        ),
        "embed": Command("embed items with a saved model", f"{__name__}.embed"),
        "search": Command("rank items for each query with a saved model", f"{__name__}.search"),
    },
)
