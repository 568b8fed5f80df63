"""The features of one query's candidates. docs/search.md defines each of them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from experiments.pamir.top_k import select_top_indices
from experiments.retrieval.analyzer import TermIds
from experiments.retrieval.index import LSA_DIMENSIONS, CorpusIndex, FieldIndex

FEEDBACK_DOCUMENTS = 10
FEEDBACK_TERMS = 20
COARSE_LSA_DIMENSIONS = 50

type Columns = dict[str, np.ndarray]


class Candidates(NamedTuple):
    """One query's result list.

    Attributes:
        term_ids: The query's terms, in the order of its text.
        documents: (n,) indices into the `CorpusIndex`, best first. They include the top
            `FEEDBACK_DOCUMENTS`, as far as that many match.
    """

    term_ids: TermIds
    documents: np.ndarray


def compute_text_features(index: CorpusIndex, candidates: Candidates) -> Columns:
    """Return the lexical, feedback and latent-semantic features, each of shape (n,)."""
    term_ids, documents = candidates
    query, idf = index.count_terms([term_ids]), index.all_fields.idf
    columns = _compute_field_features(index.all_fields, query, idf, documents)
    for field_name, field in index.fields.items():
        features = _compute_field_features(field, query, idf, documents)
        columns |= {f"{field_name}_{name}": values for name, values in features.items()}
    columns["bigrams"] = _compute_bigram_coverage(index, term_ids, documents)
    columns["term_count"] = np.full(len(documents), len(term_ids))
    columns["bm25_relative"] = columns["bm25"] / columns["bm25"][0]
    columns["bm25_feedback"] = _compute_expansion_scores(index, documents)
    tfidf = sparse.vstack([index.compute_tfidf(query), index.tfidf[documents]], "csr")
    columns |= compute_vector_features("tfidf", tfidf)
    lsa = index.project_to_lsa(tfidf)
    for dimensions in (COARSE_LSA_DIMENSIONS, LSA_DIMENSIONS):
        vectors = lsa[:, :dimensions]
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        columns |= compute_vector_features(f"lsa{dimensions}", vectors / np.maximum(norms, 1e-6))
    return columns


def compute_vector_features(name: str, vectors: np.ndarray | sparse.csr_array) -> Columns:
    """Compare the candidates with the query, and with the top documents, in one vector space.

    Args:
        name: The prefix of the columns' names.
        vectors: (1 + n, dimensions): the query's vector, and then those of the candidates.

    Returns:
        Three (n,) columns: the dot product with the query; the same, minus its mean over the
        feedback documents; and the weighted mean dot product with the feedback documents.
    """
    products = vectors[1:] @ vectors[: 1 + FEEDBACK_DOCUMENTS].T
    products = products.toarray() if sparse.issparse(products) else products
    scores, similarities = products[:, 0], products[:, 1:]
    return {
        name: scores,
        f"{name}_relative": scores - scores[:FEEDBACK_DOCUMENTS].mean(),
        f"{name}_feedback": similarities @ _compute_rank_weights(similarities.shape[1]),
    }


def _compute_rank_weights(count: int) -> np.ndarray:
    """Return the (count,) weights of the feedback documents: reciprocal ranks with a sum of 1."""
    weights = 1 / np.arange(1, count + 1)
    return weights / weights.sum()


def _compute_field_features(
    field: FieldIndex, query: sparse.csr_array, idf: np.ndarray, documents: np.ndarray
) -> Columns:
    weights = field.weights[documents][:, query.indices].toarray()
    return {
        "bm25": weights @ query.data.astype(np.float64),
        "coverage": (weights > 0) @ idf[query.indices] / idf[query.indices].sum(),
        "length": field.lengths[documents],
    }


def _compute_bigram_coverage(
    index: CorpusIndex, term_ids: TermIds, documents: np.ndarray
) -> np.ndarray:
    """Return the fraction of the query's pairs of adjacent terms that each document has."""

    def encode_bigrams(ids: TermIds) -> list[int]:
        return (ids[:-1].astype(np.int64) << 32 | ids[1:]).tolist()

    bigrams = set(encode_bigrams(term_ids))
    counts = [len(bigrams.intersection(encode_bigrams(index.term_ids[row]))) for row in documents]
    return np.array(counts) / max(len(bigrams), 1)


def _compute_expansion_scores(index: CorpusIndex, documents: np.ndarray) -> np.ndarray:
    """Return the BM25 scores for a query of the feedback documents' top terms, as in RM3."""
    feedback = index.tfidf[documents[:FEEDBACK_DOCUMENTS]]
    terms = np.unique(feedback.indices)
    weights = _compute_rank_weights(feedback.shape[0]) @ feedback[:, terms]
    top = select_top_indices(weights, FEEDBACK_TERMS)
    scores = index.all_fields.weights[documents][:, terms[top]] @ weights[top]
    return scores / scores[:FEEDBACK_DOCUMENTS].max()
