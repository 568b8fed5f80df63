"""The features of ranked texts. A list's rows depend only on that list."""

import html
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import compute_offsets
from experiments.diversity.ambient import ResultList
from experiments.extras import import_extra

EMBEDDING_DIM = 32  # A row ends in its text's embedding, by which documents are compared.


def create_text_dataset(result_lists: Mapping[str, ResultList]) -> QueryDataset:
    """Return one query for each topic, with the rows of `compute_text_features` and labels of 0."""
    features = np.concatenate(list(map(compute_text_features, result_lists.values())))
    lengths = [len(results) for _, results in result_lists.values()]
    comments = [
        f"docid = {result.id}" for _, results in result_lists.values() for result in results
    ]
    return QueryDataset(
        features.astype(np.float32),
        np.zeros(len(features), np.float32),
        compute_offsets(lengths),
        list(result_lists),
        comments=comments,
    )


def compute_text_features(result_list: ResultList) -> np.ndarray:
    """Return (results, 16 + EMBEDDING_DIM) rows.

    The first 16 columns describe a result's rank, its match with the query, its length, and its
    similarity to the other results.
    """
    import_extra("regex", "diversity")
    from experiments.similarity.words import split_words

    query_words, results = split_words(result_list.query), result_list.results
    rows, documents = [], []
    for rank, result in enumerate(results, 1):
        fields = (result.url, result.title, result.snippet)
        url, title, snippet = (split_words(unescape_html(field)) for field in fields)
        host, *path = re.sub(r"^\w+://", "", result.url.casefold()).rstrip("/").split("/")
        documents.append(url + title + snippet)
        rank_features = [np.log(rank), rank / len(results), 1 / rank]
        match_features = [
            len(set(query_words) & set(title)),
            len(set(query_words) & set(snippet)),
            title[: len(query_words)] == query_words,
            "".join(query_words) in host,
            "wikipedia" in url,
        ]
        length_features = [np.log1p(len(title)), np.log1p(len(snippet)), len(path)]
        rows.append([*rank_features, *match_features, *length_features])
    cosines = compute_tfidf_cosines(documents)
    off_diagonal = cosines - np.diag(cosines.diagonal())
    nearest_first = -np.sort(-off_diagonal, axis=1)
    neighbor_means = [nearest_first[:, :count].mean(axis=1) for count in (1, 3, 10, len(results))]
    rank_weighted_sum = off_diagonal @ (1 / np.arange(1, len(results) + 1))
    return np.column_stack([rows, *neighbor_means, rank_weighted_sum, compute_embeddings(cosines)])


def compute_tfidf_cosines(documents: Sequence[Sequence[str]]) -> np.ndarray:
    """Return the (n, n) cosines of lists of words, weighted by (1 + log tf) log(n / df)."""
    column_by_word: dict[str, int] = {}
    cells = [
        (row, column_by_word.setdefault(word, len(column_by_word)), count)
        for row, words in enumerate(documents)
        for word, count in Counter(words).items()
    ]
    rows, columns, counts = np.array(cells, int).reshape(-1, 3).T
    weights = (1 + np.log(counts)) * np.log(len(documents) / np.bincount(columns)[columns])
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows].clip(1e-9)
    shape = (len(documents), len(column_by_word) + 1)  # The vocabulary may be empty.
    vectors = import_extra("scipy.sparse", "diversity").csr_array((weights, (rows, columns)), shape)
    return (vectors @ vectors.T).toarray()


def compute_embeddings(cosines: np.ndarray) -> np.ndarray:
    """Return (n, EMBEDDING_DIM) latent semantic coordinates, by descending eigenvalue."""
    eigenvalues, eigenvectors = np.linalg.eigh(cosines)
    embeddings = (eigenvectors * np.sqrt(eigenvalues.clip(0)))[:, ::-1][:, :EMBEDDING_DIM]
    return np.pad(embeddings, ((0, 0), (0, EMBEDDING_DIM - embeddings.shape[1])))


def unescape_html(text: str) -> str:
    """Decode HTML entities twice, because scraped snippets often have forms such as &amp;amp;."""
    return html.unescape(html.unescape(text))
