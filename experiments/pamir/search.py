"""Rank images for a text query."""

from difflib import get_close_matches

import numpy as np
from scipy.sparse import csr_array

from experiments.errors import InputError
from experiments.pamir.model import PamirModel
from experiments.pamir.sparse import build_indicator_matrix
from experiments.pamir.top_k import select_top_indices


def parse_query(text: str, vocabulary: list[str]) -> csr_array:
    """Return the (1, words) query for words between spaces or commas, in any letter case."""
    columns = {"_".join(word.casefold().split()): column for column, word in enumerate(vocabulary)}
    words = text.casefold().replace(",", " ").split()
    if not words:
        raise InputError("expected at least one word in the query")
    for word in words:
        if word not in columns:
            matches = [] if word.isdecimal() else get_close_matches(word, columns)
            hint = "the nearest are" if matches else f"its {len(vocabulary)} words include"
            examples = ", ".join(matches or list(columns)[:12])
            raise InputError(f"{word!r} is not in the vocabulary; {hint}: {examples}")
    return build_indicator_matrix([sorted({columns[word] for word in words})], len(vocabulary))


def search_images(
    model: PamirModel, images: csr_array, text: str, top: int = 10
) -> list[tuple[int, float]]:
    """Rank images for one query.

    Args:
        model: A trained model.
        images: (images, blobs).
        text: The query's words; for a model trained on matrix files, their column indices.
        top: The number of results.

    Returns:
        (row, score) for the best images, best first. Ties keep the order of the rows.
    """
    query = parse_query(text, model.words or [str(column) for column in range(model.word_count)])
    if not model.weights[query.indices].any():
        raise InputError(f"the model's weights are all zero for {text!r}, so it cannot rank images")
    scores = np.asarray(model.scorer(images)(query))[0]
    if not np.isfinite(scores).all():
        raise InputError("some scores are NaN or infinite")
    return [(int(row), float(scores[row])) for row in select_top_indices(scores, top)]
