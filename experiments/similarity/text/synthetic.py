"""A fixed set of synthetic question pairs, so that `text` runs without any data."""

import numpy as np

from experiments.similarity.text.pairs import PairDataset, TextPairs

# Each inner tuple holds paraphrases.
TEMPLATES = (
    ("How do I buy {}?", "Where can I purchase {}?", "What is the best way to get {}?"),
    ("How do I sell {}?", "Where can I find a buyer for {}?", "Who would pay me for {}?"),
    ("How do I repair {}?", "Where can I have {} fixed?", "What is the best way to mend {}?"),
    ("How do I clean {}?", "Where can I wash {}?", "What is the best way to scrub {}?"),
)
ADJECTIVES = (
    *(("a small", "a little"), ("a large", "a big")),
    *(("an old", "a used"), ("a new", "a modern")),
)
NOUNS = (
    *(("bicycle", "bike"), ("car", "automobile"), ("sofa", "couch"), ("phone", "mobile")),
    *(("rug", "carpet"), ("laptop", "notebook"), ("boat", "ship"), ("stove", "cooker")),
)
TRAIN_SIZE, DEV_SIZE, TEST_SIZE = 1024, 200, 200


def generate_pair_dataset() -> PairDataset:
    """Generate paraphrases, and non-duplicates that differ in the template, adjective or noun."""
    rng, sizes = np.random.default_rng(0), np.array([len(TEMPLATES), len(ADJECTIVES), len(NOUNS)])

    def generate_text(meaning: np.ndarray) -> str:
        template = str(rng.choice(TEMPLATES[meaning[0]]))
        adjective, noun = rng.choice(ADJECTIVES[meaning[1]]), rng.choice(NOUNS[meaning[2]])
        return template.format(f"{adjective} {noun}")

    rows_by_pair: dict[frozenset[str], tuple[str, str, bool]] = {}
    while len(rows_by_pair) < TRAIN_SIZE + DEV_SIZE + TEST_SIZE:
        meaning, is_duplicate = rng.integers(sizes), bool(rng.integers(2))
        shift = 0 if is_duplicate else rng.integers(1, sizes) * (np.arange(3) == rng.integers(3))
        first, second = generate_text(meaning), generate_text((meaning + shift) % sizes)
        rows_by_pair[frozenset((first, second))] = first, second, is_duplicate
    rows = list(rows_by_pair.values())
    rows = [rows[index] for index in rng.permutation(len(rows))]
    splits = rows[:TRAIN_SIZE], rows[TRAIN_SIZE:-TEST_SIZE], rows[-TEST_SIZE:]
    train, dev, test = map(TextPairs.from_rows, splits)
    return PairDataset("synthetic", train, dev, test, synthetic=True)
