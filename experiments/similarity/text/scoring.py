"""Dot-product scores between texts, and the lexical baselines in that form."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer

from experiments.similarity.metrics import evaluate_duplicate_retrieval
from experiments.similarity.text.ngrams import count_tokens
from experiments.similarity.text.pairs import TextPairs
from experiments.similarity.words import tokenize

BM25_K1, BM25_B = 1.2, 0.75


class TextVectors(NamedTuple):
    """Two (texts, dimension) matrices. Text j's score for text i is `queries[i] . documents[j]`."""

    queries: np.ndarray | csr_array
    documents: np.ndarray | csr_array

    @classmethod
    def from_embeddings(cls, embeddings: np.ndarray | csr_array) -> Self:
        """Use the same vector for a text as a query and as a document."""
        return cls(embeddings, embeddings)

    def score_pairs(self, pairs: TextPairs) -> np.ndarray:
        """Return (pairs,) scores. The vectors must be those of `pairs.texts`."""
        first, second = pairs.indices.T
        return np.asarray((self.queries[first] * self.documents[second]).sum(axis=1))

    def evaluate_retrieval(self, pairs: TextPairs) -> dict[str, float]:
        """Apply `evaluate_duplicate_retrieval`. The vectors must be those of `pairs.texts`."""
        documents = self.documents
        transposed = documents.T if isinstance(documents, np.ndarray) else documents.T.tocsr()

        def score_queries(indices: np.ndarray) -> np.ndarray:
            scores = self.queries[indices] @ transposed
            return scores if isinstance(scores, np.ndarray) else scores.toarray()

        return evaluate_duplicate_retrieval(score_queries, pairs.build_duplicate_graph())


def vectorize_tfidf(texts: list[str]) -> TextVectors:
    """Return the vectors of the TF-IDF cosine. As in a search engine, the idf is from `texts`."""
    vectorizer = TfidfVectorizer(analyzer=tokenize, dtype=np.float32)
    return TextVectors.from_embeddings(csr_array(vectorizer.fit_transform(texts)))


def vectorize_bm25(texts: list[str]) -> TextVectors:
    """Return the vectors of BM25, with Lucene's idf = log(1 + (n - df + 0.5) / (df + 0.5)).

    Each word of a query adds idf tf (k1 + 1) / (tf + k1 (1 - b + b length / mean length)). The sum
    is divided by the query's score for itself, so that one threshold suits all queries.
    """
    counts, _ = count_tokens(map(tokenize, texts))
    lengths, document_frequencies = counts.sum(axis=1), np.bincount(counts.indices)
    idf = np.log1p((len(texts) - document_frequencies + 0.5) / (document_frequencies + 0.5))
    length_norms = BM25_K1 * (1 - BM25_B + BM25_B * lengths / lengths.mean())
    entry_norms = length_norms.repeat(np.diff(counts.indptr))
    documents = counts.copy()
    documents.data *= idf[counts.indices] * (BM25_K1 + 1) / (counts.data + entry_norms)
    self_scores = (counts * documents).sum(axis=1)
    return TextVectors(csr_array(counts / self_scores[:, None]), documents)
