"""A generated collection in BEIR's layout, for tests and benchmarks."""

import json
from pathlib import Path

import numpy as np

TOPIC_WORD_COUNT = 30
DOCUMENTS_PER_TOPIC = 10
TITLE_LENGTH, QUERY_LENGTH = 8, 6  # In words.
TOPIC_FRACTION = 0.15  # Of a document's words.


def write_collection(
    directory: Path, document_count: int, query_count: int, mean_length: int = 150, seed: int = 0
) -> Path:
    """Write documents that mix their topic's words with words of Zipf-distributed frequency.

    A query has words of both kinds, and the documents of its topic are relevant.

    Args:
        directory: Receives `corpus.jsonl`, `queries.jsonl` and `qrels.txt`.
        document_count: The number of documents. The vocabulary has about twice that many words.
        query_count: The number of queries.
        mean_length: The mean number of words in a document's `text`.
        seed: That of the random generator.

    Returns:
        `directory`.
    """
    rng = np.random.default_rng(seed)
    vocabulary_size, topic_count = 2 * document_count, document_count // DOCUMENTS_PER_TOPIC
    topic_words = rng.integers(vocabulary_size, size=(topic_count, TOPIC_WORD_COUNT))

    def generate_text(topic: int, length: int, topic_fraction: float) -> str:
        background = (vocabulary_size ** rng.random(length)).astype(int)
        is_topical = rng.random(length) < topic_fraction
        words = np.where(is_topical, rng.choice(topic_words[topic], length), background)
        return " ".join(f"w{word}" for word in words.tolist())

    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "corpus.jsonl").open("w", encoding="utf-8") as file:
        for index in range(document_count):
            length = rng.integers(mean_length // 2, 3 * mean_length // 2)
            title = generate_text(index % topic_count, TITLE_LENGTH, TOPIC_FRACTION)
            text = generate_text(index % topic_count, length, TOPIC_FRACTION)
            print(json.dumps({"_id": f"d{index}", "title": title, "text": text}), file=file)
    with (
        (directory / "queries.jsonl").open("w", encoding="utf-8") as queries,
        (directory / "qrels.txt").open("w", encoding="utf-8") as qrels,
    ):
        for index in range(query_count):
            text = generate_text(index % topic_count, QUERY_LENGTH, 0.5)
            print(json.dumps({"_id": f"q{index}", "text": text}), file=queries)
            relevant = range(index % topic_count, document_count, topic_count)
            qrels.writelines(f"q{index} 0 d{document} 1\n" for document in relevant)
    return directory
