"""Exact nearest-neighbor search with a saved model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.errors import InputError
from experiments.io.compression import get_content_name
from experiments.pamir.top_k import select_top_indices
from experiments.similarity.embedding_file import EmbeddedItems, read_embeddings
from experiments.similarity.model_file import DocumentModel, EmbeddingModel, LoadedModel
from experiments.similarity.text.documents import read_documents

MAX_BLOCK_CELLS = 1 << 18


class Match(NamedTuple):
    """One search result. `id` is None unless the items came from JSON Lines."""

    item: str
    score: float
    id: str | None


def embed_items(model: EmbeddingModel, path: Path) -> EmbeddedItems:
    """Embed the documents of a JSON Lines file, or else any items that `model` reads."""
    if not get_content_name(path).lower().endswith((".jsonl", ".ndjson")):
        return EmbeddedItems(*model.embed_collection(path))
    if not isinstance(model, DocumentModel):
        raise InputError(f"{path}: holds documents, but the model embeds images")
    documents = read_documents(path)
    texts = list(map(documents.get_text, range(len(documents.ids))))
    return EmbeddedItems(texts, model.embed_documents(texts), documents.ids)


def search_collection(
    loaded: LoadedModel, collection: Path, queries: Sequence[str], top: int = 10
) -> list[list[Match]]:
    """Rank the items of a collection for each query.

    Args:
        loaded: From `load_named_model`.
        collection: The items, in a form that the model embeds, or an `.npz` of their embeddings.
        queries: Texts or image paths, depending on the model.
        top: The number of results for each query.

    Returns:
        For each query, the best items. Ties keep the collection's order.
    """
    if not all(map(str.strip, queries)):
        raise InputError("a query is empty")
    query_embeddings = loaded.model.embed_queries(queries)
    if collection.suffix.lower() == ".npz":
        items, embeddings, ids = read_embeddings(collection, loaded.fingerprint)
    else:
        items, embeddings, ids = embed_items(loaded.model, collection)
    if (actual := embeddings.shape[1]) != (expected := query_embeddings.shape[1]):
        raise InputError(f"{collection}: expected embeddings of {expected} values, got {actual}")
    block_size = max(1, MAX_BLOCK_CELLS // query_embeddings.shape[1])
    blocks = [embeddings[start : start + block_size] for start in range(0, len(items), block_size)]
    results = []
    for query_embedding in query_embeddings:
        scores = np.concatenate([np.vecdot(block, query_embedding) for block in blocks])
        if not np.isfinite(scores).all():
            raise InputError(f"{collection}: some of its embeddings hold NaN or infinity")
        indices = select_top_indices(scores, top)
        results.append(
            [Match(items[row], float(scores[row]), ids[row] if ids else None) for row in indices]
        )
    return results
