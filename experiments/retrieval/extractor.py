"""The Python entry point: retrieves candidates, and returns their features as columns."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from experiments.console.log import log_warning
from experiments.console.options import reject_unused_options
from experiments.console.progress import show_progress
from experiments.errors import InputError, format_names
from experiments.io.sources import DataSource
from experiments.retrieval.collection import read_labels
from experiments.retrieval.features import (
    FEEDBACK_DOCUMENTS,
    Candidates,
    Columns,
    compute_text_features,
    compute_vector_features,
)
from experiments.retrieval.index import CorpusIndex
from experiments.retrieval.settings import FeatureSettings
from experiments.similarity.loading import load_named_model
from experiments.similarity.model_file import DocumentModel
from experiments.similarity.text.documents import Documents, read_documents, read_queries
from experiments.storage.atomic import FilePath


class FeatureExtractor:
    """Indexes a corpus once, and then computes the features of any queries.

    A row's features depend only on its query, the corpus and the options other than `depth`.
    So the rows of new queries can be scored by a model that was trained on an earlier table.

    Args:
        corpus: A JSON Lines file of documents.
        **options: `depth`, `encoder`, `fields` and `language`, as for the command `features`.
    """

    def __init__(self, corpus: FilePath, **options: Any) -> None:
        reject_unused_options(options, {"FeatureExtractor": FeatureSettings()})
        self.settings = settings = FeatureSettings(**options)
        documents = _normalize_field_names(read_documents(corpus, settings.fields), corpus)
        self._encoder = _load_encoder(settings.encoder) if settings.encoder else None
        self._index = CorpusIndex(documents, settings.language)
        self._embeddings: dict[int, np.ndarray] = {}  # By document index, computed on demand.

    def compute_table(
        self, queries: FilePath | Mapping[str, str], qrels: DataSource | None = None
    ) -> Columns:
        """Retrieve each query's top documents by BM25, and compute their features.

        Args:
            queries: A JSON Lines file, or {qid: text}.
            qrels: Judgments in any form that `evaluate` reads, such as a file or
                {qid: {docid: label}}. They select the queries, and never the candidates.

        Returns:
            (rows,) arrays by name, as `pandas.DataFrame` accepts them: `qid`, `docid`, `label` if
            there are `qrels` (0 for an unjudged document), and then the features.
        """
        queries = queries if isinstance(queries, Mapping) else read_queries(queries)
        queries, ids = {str(qid): text for qid, text in queries.items()}, self._index.documents.ids
        labels = None if qrels is None else read_labels(qrels, queries, ids)
        if labels is not None:
            _log_omitted([qid for qid in queries if qid not in labels], "have no judgment")
            queries = {qid: text for qid, text in queries.items() if qid in labels}
        candidates_by_qid = self._retrieve_candidates(queries)
        query_embeddings = self._embed_texts(queries, candidates_by_qid)
        blocks = []
        with show_progress(len(candidates_by_qid), "query") as advance:
            for qid, candidates in candidates_by_qid.items():
                docids = [ids[index] for index in candidates.documents]
                block = {
                    "qid": np.full(len(docids), qid, object),
                    "docid": np.array(docids, object),
                }
                if labels is not None:
                    block["label"] = np.array([labels[qid].get(docid, 0.0) for docid in docids])
                blocks.append(block | self._compute_features(candidates, query_embeddings.get(qid)))
                advance(1, "")
        depth = self.settings.depth
        return {name: np.concatenate([b[name][:depth] for b in blocks]) for name in blocks[0]}

    def _retrieve_candidates(self, queries: Mapping[str, str]) -> dict[str, Candidates]:
        depth, candidates = max(self.settings.depth, FEEDBACK_DOCUMENTS), {}
        for qid, text in queries.items():
            if len(term_ids := self._index.analyzer.analyze_query(text)):
                documents = self._index.retrieve_documents(term_ids, depth)
                candidates[qid] = Candidates(term_ids, documents)
        if not candidates:
            raise InputError("no query has a word of the corpus, other than stopwords")
        _log_omitted([qid for qid in queries if qid not in candidates], "match no document")
        return candidates

    def _embed_texts(
        self, queries: Mapping[str, str], candidates: Mapping[str, Candidates]
    ) -> dict[str, np.ndarray]:
        """Store the embeddings of new candidates, and return those of the queries by qid."""
        if not self._encoder:
            return {}
        indices = {index for item in candidates.values() for index in item.documents.tolist()}
        if new_indices := sorted(index for index in indices if index not in self._embeddings):
            texts = list(map(self._index.documents.get_text, new_indices))
            self._embeddings |= zip(new_indices, self._encoder.embed_documents(texts), strict=True)
        embeddings = self._encoder.embed_queries([queries[qid] for qid in candidates])
        return dict(zip(candidates, embeddings, strict=True))

    def _compute_features(self, candidates: Candidates, embedding: np.ndarray | None) -> Columns:
        columns = compute_text_features(self._index, candidates)
        if embedding is not None:
            vectors = np.stack([embedding, *(self._embeddings[i] for i in candidates.documents)])
            # The model's name makes `predict` reject a table that another encoder produced.
            name = _normalize_name(f"encoder_{Path(self.settings.encoder or '').resolve().name}")
            columns |= compute_vector_features(name, vectors)
        return {name: values.astype(np.float32) for name, values in columns.items()}


def _load_encoder(source: str) -> DocumentModel:
    loaded = load_named_model(source)
    if not isinstance(loaded.model, DocumentModel):
        raise InputError(f"{source}: expected a model of texts, got one of images")
    if loaded.synthetic:
        log_warning(f"{source} was trained on SYNTHETIC data")
    return loaded.model


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold())


def _normalize_field_names(documents: Documents, path: FilePath) -> Documents:
    """Rename the fields, so that their columns' names are valid in options and in exports."""
    fields = {_normalize_name(name): texts for name, texts in documents.fields.items()}
    if len(fields) < len(documents.fields):
        raise InputError(
            f"{path}: two of the fields {format_names(list(documents.fields))} differ only in "
            "letter case or punctuation; rename one, or select others with --fields"
        )
    return Documents(documents.ids, fields)


def _log_omitted(qids: Sequence[str], reason: str) -> None:
    if qids:
        log_warning(f"left out the queries that {reason}: {format_names(qids, 3)}")
