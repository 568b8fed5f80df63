"""Embedding search against NumPy, and training to a given quality against PyTorch."""

from collections.abc import Iterator

import numpy as np

from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import (
    SkipError,
    compare,
    create_baseline_command,
    create_hw3_command,
    create_python_command,
)
from experiments.similarity.embedding_file import EmbeddedItems, write_embeddings
from experiments.similarity.model_file import load_embedding_model, serialize_model
from experiments.similarity.text.model import TextModel
from experiments.similarity.text.ngrams import MAX_TRAINABLE_NGRAMS, NgramEncoder
from experiments.similarity.text.synthetic import generate_pair_dataset

# The query is a stored row, so this baseline needs no model.
NUMPY_SEARCH = """
import json, sys, numpy as np
file = np.load(sys.argv[1])
items, embeddings = json.loads(file["items"].item()), file["embeddings"]
print([items[row] for row in np.argpartition(-(embeddings @ embeddings[0]), 10)[:10]])
"""


def _measure_search(inputs: Inputs) -> Iterator[Row]:
    texts = generate_pair_dataset().train.texts
    words = [f"word{index}" for index in range(MAX_TRAINABLE_NGRAMS)]  # For a model of full size.
    encoder = NgramEncoder.from_texts([*texts, *words])
    model_path, embeddings_path = (
        inputs.temporary_directory / "text.npz",
        inputs.temporary_directory / "embeddings.npz",
    )
    model_path.write_bytes(serialize_model(TextModel(encoder), "text", synthetic=True))
    fingerprint = load_embedding_model(model_path).fingerprint
    for count in (1000, inputs.scale_count(1_000_000, 11)):
        rows = np.arange(count) % len(texts)
        items = [f"{texts[row]} (question number {index})" for index, row in enumerate(rows)]
        embedded = EmbeddedItems(items, encoder.embed_texts(texts)[rows])
        write_embeddings(embeddings_path, embedded, fingerprint)
        yield from compare(
            f"search among {count:,} stored texts",
            create_hw3_command("similarity", "search", model_path, embeddings_path, texts[0]),
            {"NumPy": create_python_command(NUMPY_SEARCH, embeddings_path)},
            repeats=inputs.repeats,
        )


def measure_similarity(inputs: Inputs) -> Iterator[Row]:
    """Time search and `text`; with --all, also `image-text` and training against PyTorch.

    PyTorch is timed without its imports, and stops on a test metric. Both favor the baseline.
    """
    yield from _measure_search(inputs)
    quora = inputs.find_public_data("quora")
    yield from compare("text, quora", create_hw3_command("similarity", "text", quora), repeats=1)
    if not inputs.all:
        raise SkipError("image-text and the PyTorch baselines need --all")
    command = create_hw3_command("similarity", "image-text", inputs.find_public_data("corel5k"))
    yield from compare("image-text, corel5k", command, repeats=1)
    omniglot = inputs.find_public_data("omniglot")
    archives = [omniglot / f"images_background_small{number}.zip" for number in (1, 2)]
    for data, arguments, metric, threshold, max_baseline_epochs in (
        (quora, ["text", quora, "--epochs", 1], "auc", 0.82, 12),
        (
            omniglot,
            ["images", *archives, "--epochs", inputs.scale_count(3, 1)],
            "recall_at_1",
            0.76,
            60,
        ),
    ):
        epoch_count = inputs.scale_count(max_baseline_epochs, 1)
        yield from compare(
            f"{data.name}, to {metric} {threshold}",
            create_hw3_command("similarity", *arguments, "--json"),
            {
                "PyTorch": create_baseline_command(
                    "embeddings", data.name, data, epoch_count, threshold
                )
            },
            repeats=1,
            metrics=[metric],
        )


if __name__ == "__main__":
    main("similarity")
