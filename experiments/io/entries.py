"""`Entries`: the one container for runs and judgments."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import numpy as np

from experiments.data.validation import as_vector
from experiments.errors import InputError
from experiments.io.ids import encode_ids, escape_ids, factorize_ids
from experiments.io.tabular.table import DataTable


@dataclass(frozen=True, eq=False)
class Entries:
    """One score or label for each (query, document), in the order of the source.

    Attributes:
        name: The source, for messages.
        qids: The distinct qids, in order of first appearance.
        query_indices: (n,): each entry's index in `qids`.
        values: (n,) float64 scores or labels. A negative label means unjudged.
        load_document_ids: Computes `document_ids`, which matching by row order never needs.
        extras: Additional (n,) columns that were requested from a file, such as "RANK".
        is_dataset: Whether the entries are the rows of a dataset, so that scores can be matched
            to them by row order. The order of qrels has no such meaning.
        table: The table whose rows the entries are, if any. Other columns may hold ids too.
    """

    name: str
    qids: list[str]
    query_indices: np.ndarray
    values: np.ndarray
    load_document_ids: Callable[[], np.ndarray]
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    is_dataset: bool = False
    table: DataTable | None = None

    @classmethod
    def from_mapping(
        cls, name: str, mapping: Mapping[Any, Mapping[Any, float]], value_name: str
    ) -> Self:
        """Flatten {qid: {document: value}}. `value_name`, such as "scores", is for messages."""
        queries = {qid: documents for qid, documents in mapping.items() if documents}
        if not queries:
            raise InputError(f"there are no {value_name}")
        qids, indices = factorize_ids(np.array(escape_ids(list(map(str, queries))), object))
        query_indices = np.repeat(indices, list(map(len, queries.values())))
        document_ids = encode_ids(list(map(str, chain.from_iterable(queries.values()))))
        values = list(chain.from_iterable(documents.values() for documents in queries.values()))
        vector = as_vector(values, f"{name}: {value_name}")
        return cls(name, qids, query_indices, vector, lambda: document_ids)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def document_ids(self) -> np.ndarray:
        """(n,) bytes, as `encode_ids` returns them."""
        return self.load_document_ids()

    @property
    def has_document_ids(self) -> bool:
        """Whether the source names its documents. Otherwise they are "row1", "row2", ..."""
        return self.document_ids[0] != b"row1"

    def argsort_by_query(self) -> np.ndarray:
        """Return the stable permutation that groups the entries by query."""
        return np.argsort(self.query_indices, stable=True)

    def iter_queries(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each qid and the ascending indices of its entries."""
        boundaries = np.cumsum(np.bincount(self.query_indices))[:-1]
        return zip(self.qids, np.split(self.argsort_by_query(), boundaries), strict=True)

    def decode_document_ids(self, indices: np.ndarray) -> list[str]:
        """Return the document ids of the entries at `indices`, as text."""
        return list(map(bytes.decode, self.document_ids[indices].tolist()))

    def find_queries(self, escaped_qids: list[str]) -> np.ndarray:
        """Return the index in `qids` of each of a run's qids, or -1 if it is absent."""
        qids = escape_ids(self.qids)
        if escaped_qids == qids:
            return np.arange(len(qids))
        index_by_qid = dict(zip(qids, range(len(qids)), strict=True))
        return np.array(list(map(index_by_qid.get, escaped_qids, repeat(-1))))

    def shares_documents(self, other: Entries) -> bool:
        """Return whether any document id also occurs in `other`, in any query."""
        return not set(self.document_ids.tolist()).isdisjoint(other.document_ids.tolist())


def is_nested_mapping(data: object) -> bool:
    """Return whether `data` has the form {qid: {document: value}}."""
    return isinstance(data, Mapping) and all(isinstance(item, Mapping) for item in data.values())


def validate_unique_documents(source_name: str, qid: str, document_ids: list[str]) -> None:
    """Raise `InputError` if one query's `document_ids` contain a duplicate."""
    if len(set(document_ids)) < len(document_ids):
        [(document_id, _)] = Counter(document_ids).most_common(1)
        raise InputError(format_duplicate_error(source_name, qid, document_id))


def format_duplicate_error(source_name: str, qid: str, document_id: str) -> str:
    """Return the message for a document that occurs twice in a query."""
    return f"{source_name}: query {qid} has the document id {document_id!r} twice"
