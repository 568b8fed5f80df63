"""`features`, against retrieval alone with bm25s."""

from collections.abc import Iterator
from functools import partial

from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import (
    OUTPUT_PLACEHOLDER,
    SkipError,
    compare,
    create_hw3_command,
    create_python_command,
)
from experiments.retrieval.synthetic import write_collection
from experiments.similarity.text.pretrained import EXAMPLE_ENCODER

BM25S_RETRIEVAL = """
import json, sys, bm25s, Stemmer
def tokenize(name):
    records = map(json.loads, open(f"{sys.argv[1]}/{name}.jsonl"))
    texts = [f"{record.get('title', '')} {record['text']}" for record in records]
    return bm25s.tokenize(texts, stemmer=Stemmer.Stemmer("english"), show_progress=False)
index = bm25s.BM25()
index.index(tokenize("corpus"), show_progress=False)
index.retrieve(tokenize("queries"), k=100, show_progress=False)
"""


def measure_features(inputs: Inputs) -> Iterator[Row]:
    """Time a large generated collection and Cranfield; with --all, also an encoder."""
    output = "--out", f"{OUTPUT_PLACEHOLDER}.csv"
    counts = inputs.scale_count(100_000, 100), inputs.scale_count(1000)
    write = partial(write_collection, document_count=counts[0], query_count=counts[1])
    collection = inputs.get_or_generate("collection", write)
    yield from compare(
        f"features, {counts[0]:,} documents and {counts[1]:,} queries",
        create_hw3_command("features", collection, *output),
        {"bm25s, retrieval only": create_python_command(BM25S_RETRIEVAL, collection)},
        repeats=1,
    )
    arguments = "features", inputs.find_public_data("cranfield"), *output
    yield from compare("features, cranfield", create_hw3_command(*arguments), repeats=1)
    if not inputs.all:
        raise SkipError("the encoder needs --all")
    command = create_hw3_command(*arguments, "--encoder", EXAMPLE_ENCODER)
    yield from compare("features with MiniLM, cranfield", command, repeats=1)


if __name__ == "__main__":
    main("features")
