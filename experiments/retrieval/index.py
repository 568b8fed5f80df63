"""The in-memory index of a corpus: BM25 for each field, TF-IDF and a latent-semantic space."""

import hashlib
from collections.abc import Sequence

import bm25s
import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from experiments.errors import InputError
from experiments.pamir.top_k import select_top_indices
from experiments.retrieval.analyzer import Analyzer, TermIds
from experiments.similarity.text.documents import Documents

BM25_K1, BM25_B = 1.2, 0.75  # Lucene's defaults.
LSA_DIMENSIONS = 200
MAX_LSA_DOCUMENTS = 20_000  # The SVD is fitted on a sample of this size.
MAX_LSA_TERMS = 50_000


class FieldIndex:
    """The BM25 statistics of one field. Unlike bm25s, this has no Python loop.

    Args:
        counts: (documents, terms) term frequencies.

    Attributes:
        lengths: (documents,) term counts.
        idf: (terms,) inverse document frequencies.
        weights: (documents, terms): each term's contribution to each document's BM25 score.
    """

    def __init__(self, counts: sparse.csr_array) -> None:
        self.lengths = counts.sum(axis=1)
        frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
        self.idf = np.log1p((counts.shape[0] - frequencies + 0.5) / (frequencies + 0.5))
        norms = BM25_K1 * (1 - BM25_B + BM25_B * self.lengths / self.lengths.mean())
        values = counts.data / (counts.data + np.repeat(norms, np.diff(counts.indptr)))
        values *= self.idf[counts.indices]
        self.weights = sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)


class CorpusIndex:
    """All corpus statistics that features use. None depends on any query or judgment.

    Args:
        documents: The corpus.
        language: That of the `Analyzer`.

    Attributes:
        documents: The corpus, in the order of a hash of the texts. That order breaks ties, so
            neither the order of a file nor its ids, which may follow the labels, affect a ranking.
        term_ids: The terms of each document, in the order of its text.
        all_fields: The index of the concatenated fields.
        fields: The index of each field, by name; empty if there is only one field.
        tfidf: (documents, terms) TF-IDF vectors of unit norm.
    """

    def __init__(self, documents: Documents, language: str) -> None:
        self.documents, self.analyzer = _sort_by_hash(documents), Analyzer(language)
        ids_by_field = {
            name: self.analyzer.analyze_documents(texts)
            for name, texts in self.documents.fields.items()
        }
        if not (vocabulary := self.analyzer.vocabulary):
            raise InputError("the documents hold no words other than stopwords")
        term_ids = list(map(np.concatenate, zip(*ids_by_field.values(), strict=True)))
        self._retriever = _create_retriever(term_ids, vocabulary)
        self.term_ids, counts = term_ids, self.count_terms(term_ids)
        self.all_fields = FieldIndex(counts)
        self.fields = {
            name: FieldIndex(self.count_terms(ids))
            for name, ids in ids_by_field.items()
            if len(ids_by_field) > 1 and any(map(len, ids))
        }
        self.tfidf = self.compute_tfidf(counts)
        self._lsa_rows, self._lsa_basis = _fit_lsa(self.tfidf[:MAX_LSA_DOCUMENTS])

    def retrieve_documents(self, term_ids: TermIds, depth: int) -> np.ndarray:
        """Return the indices of the top `depth` documents by BM25 that have any of the terms."""
        scores = self._retriever.get_scores_from_ids(term_ids.tolist())
        matches = np.flatnonzero(scores)
        return matches[select_top_indices(scores[matches], depth)]

    def count_terms(self, texts: Sequence[TermIds]) -> sparse.csr_array:
        """Return the (texts, terms) term frequencies."""
        term_ids = np.concatenate(texts)
        offsets = np.cumsum([0, *map(len, texts)])
        shape = len(texts), len(self.analyzer.vocabulary)
        counts = sparse.csr_array((np.ones(len(term_ids), np.float32), term_ids, offsets), shape)
        counts.sum_duplicates()
        return counts

    def compute_tfidf(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Return the unit-norm TF-IDF vectors of (texts, terms) counts, with logarithmic TF."""
        values = 1 + np.log(counts.data)
        values *= self.all_fields.idf[counts.indices]
        return normalize(sparse.csr_array((values, counts.indices, counts.indptr), counts.shape))

    def project_to_lsa(self, tfidf: sparse.csr_array) -> np.ndarray:
        """Return (texts, dimensions) coordinates, in order of decreasing singular value."""
        arrays = tfidf.data, self._lsa_rows[tfidf.indices], tfidf.indptr
        return sparse.csr_array(arrays, (tfidf.shape[0], len(self._lsa_basis))) @ self._lsa_basis


def _create_retriever(term_ids: list[TermIds], vocabulary: dict[str, int]) -> bm25s.BM25:
    integers = np.arange(len(vocabulary), dtype=object)  # All documents share these objects.
    corpus = [tuple(integers[ids].tolist()) for ids in term_ids]
    retriever = bm25s.BM25(k1=BM25_K1, b=BM25_B, method="lucene", csc_backend="scipy")
    retriever.index((corpus, vocabulary), create_empty_token=False, show_progress=False)
    return retriever


def _sort_by_hash(documents: Documents) -> Documents:
    def compute_key(index: int) -> tuple[bytes, ...]:
        texts = documents.get_text(index), documents.ids[index]
        return tuple(hashlib.sha256(text.encode()).digest() for text in texts)

    order = sorted(range(len(documents.ids)), key=compute_key)
    fields = {name: [texts[index] for index in order] for name, texts in documents.fields.items()}
    return Documents([documents.ids[index] for index in order], fields)


def _fit_lsa(tfidf: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's row in the basis, and the basis. Rare terms share a row of zeros."""
    frequencies = np.bincount(tfidf.indices, minlength=tfidf.shape[1])
    terms = np.sort(select_top_indices(frequencies, MAX_LSA_TERMS))
    dimensions = min(LSA_DIMENSIONS, tfidf.shape[0], len(terms))
    _, _, basis = randomized_svd(tfidf[:, terms], dimensions, n_iter=4, random_state=0)
    rows = np.full(tfidf.shape[1], len(terms))
    rows[terms] = np.arange(len(terms))
    return rows, np.ascontiguousarray(np.pad(basis.T, [(0, 1), (0, 0)]))
