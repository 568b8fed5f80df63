"""`ClickLog`, and the file format with one line for each result page. JAX is not imported."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from experiments.data.text_column import clean_cell
from experiments.errors import InputError
from experiments.io.text import iter_line_blocks, open_binary
from experiments.storage.atomic import FilePath

MAX_RANK = 1000
MAX_CLICK_RATE = 0.95  # Above this, a log lacks its unclicked results.
MAX_BLOCK_CELLS = 2**18  # Limits the temporary arrays of a computation on one block.
NO_DOCUMENT = -1  # The document index at a rank that a page lacks.
LINE_FORMAT = "a query, a tab, document ids separated by spaces, a tab, and a 0 or 1 for each id"
_CLICK_VALUES = {"0": 0, "1": 1}


class PageBlock(NamedTuple):
    """Distinct result pages of one length."""

    documents: np.ndarray  # (ranks, pages) document indices.
    clicks: np.ndarray  # (ranks, pages) booleans.
    counts: np.ndarray  # (pages,): how often each page occurs in the log.

    @property
    def impressions(self) -> np.ndarray:
        """(ranks, pages): how often each result was shown."""
        return self.counts * (self.documents != NO_DOCUMENT)


@dataclass(frozen=True, eq=False)
class ClickLog:
    """Result pages and their clicks. A document is a pair of a query and a document id.

    Attributes:
        blocks: The pages.
        keys: (documents,): the sorted 64-bit hashes of the pairs. As text, 10^7 would take 1 GB.
        indices: (documents,): the document index of each key.
    """

    blocks: list[PageBlock]
    keys: np.ndarray
    indices: np.ndarray

    @classmethod
    def from_pages(cls, pages: Iterable[tuple[str, Sequence[str], Sequence[int]]]) -> ClickLog:
        """Build a log from each page's query, document ids, and clicks of 0 or 1."""
        qid_hashes, id_hashes = array("q"), array("q")
        page_lengths, clicks = array("i"), bytearray()
        for qid, document_ids, page_clicks in pages:
            qid_hashes.append(hash(qid))
            id_hashes.extend(map(hash, document_ids))
            page_lengths.append(len(document_ids))
            clicks.extend(page_clicks)
        lengths = np.asarray(page_lengths)
        keys = combine_hashes(np.repeat(qid_hashes, lengths), np.asarray(id_hashes))
        del id_hashes
        page_indices = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        offsets = lengths.cumsum(dtype=np.int32) - lengths
        ranks = np.arange(len(keys), dtype=np.int32) - offsets[page_indices]
        return cls.from_rows(keys, page_indices, ranks, np.frombuffer(clicks, np.uint8))

    @classmethod
    def from_rows(
        cls, keys: np.ndarray, page_indices: np.ndarray, ranks: np.ndarray, clicks: np.ndarray
    ) -> ClickLog:
        """Build a log from four (results,) arrays. Ranks start at 0. `keys` is sorted in place."""
        distinct_keys, indices, documents = _factorize_keys(keys)
        lengths = np.zeros(page_indices.max() + 1, ranks.dtype)
        np.maximum.at(lengths, page_indices, ranks + 1)
        row_lengths, blocks = lengths[page_indices], list[PageBlock]()
        for length in np.unique(lengths).tolist():
            rows, slots = row_lengths == length, np.cumsum(lengths == length) - 1
            cells = np.full((slots[-1] + 1, length), 2 * NO_DOCUMENT, np.int32)
            cells[slots[page_indices[rows]], ranks[rows]] = 2 * documents[rows] + clicks[rows]
            blocks += _iter_blocks(cells)
        return cls(blocks, distinct_keys, indices)

    @property
    def document_count(self) -> int:
        """The number of distinct (query, document id) pairs."""
        return len(self.keys)

    @property
    def rank_count(self) -> int:
        """The length of the longest page."""
        return max(len(block.documents) for block in self.blocks)

    @property
    def page_count(self) -> int:
        """The number of pages, including repeated ones."""
        return round(sum(block.counts.sum() for block in self.blocks))

    def find(self, query: str, documents: Sequence[str]) -> np.ndarray:
        """Return the indices of a query's document ids; `document_count` for an unknown one."""
        qid_hashes = hash_texts([clean_cell(query) or ""])
        return self._find_keys(combine_hashes(qid_hashes, hash_texts(documents)))

    def numbered_as(self, other: ClickLog) -> ClickLog:
        """Return these pages with the document indices that `other.find` gives."""
        new_indices = np.full(self.document_count + 1, NO_DOCUMENT, np.int32)
        new_indices[self.indices] = other._find_keys(self.keys)
        blocks = [block._replace(documents=new_indices[block.documents]) for block in self.blocks]
        return replace(other, blocks=blocks)

    def count_moved_documents(self) -> int:
        """Return the number of documents that were shown at more than one rank."""
        min_ranks = np.full(self.document_count + 1, MAX_RANK, np.int16)
        max_ranks = np.zeros(self.document_count + 1, np.int16)
        for block in self.blocks:
            ranks = np.arange(len(block.documents), dtype=np.int16).repeat(len(block.counts))
            np.minimum.at(min_ranks, block.documents.ravel(), ranks)
            np.maximum.at(max_ranks, block.documents.ravel(), ranks)
        return int((min_ranks < max_ranks)[:NO_DOCUMENT].sum())

    def _find_keys(self, keys: np.ndarray) -> np.ndarray:
        slots = self.keys.searchsorted(keys).clip(max=self.document_count - 1)
        return np.where(self.keys[slots] == keys, self.indices[slots], np.int32(len(self.keys)))


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Return an int64 hash of each text. It is valid only within this process."""
    return np.fromiter(map(hash, texts), np.int64)


def combine_hashes(qid_hashes: np.ndarray, id_hashes: np.ndarray) -> np.ndarray:
    """Return the keys of (query, document id) pairs."""
    return qid_hashes * 0x2545F4914F6CDD1D + id_hashes


def _factorize_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort `keys` in place. Return the distinct keys, their indices, and each row's index.

    Indices follow the order of first appearance, so that no sum depends on the hash seed.
    """
    order = keys.argsort().astype(np.int32)
    keys.sort()
    is_first = np.r_[True, keys[1:] != keys[:-1]]
    first_rows = np.minimum.reduceat(order, np.flatnonzero(is_first))
    documents = np.zeros(len(keys), np.int32)
    documents[first_rows] = 1
    indices = documents.cumsum(dtype=np.int32)[first_rows] - 1
    documents[order] = indices[is_first.cumsum(dtype=np.int32) - 1]
    return keys[is_first], indices, documents


def _iter_blocks(cells: np.ndarray) -> Iterator[PageBlock]:
    """Deduplicate the (pages, ranks) `cells`, which hold 2 * document + click."""
    length = cells.shape[1]
    distinct, counts = np.unique(cells.view(f"V{4 * length}").ravel(), return_counts=True)
    cells, counts = distinct.view(np.int32).reshape(-1, length), counts.astype(np.float64)
    block_size = MAX_BLOCK_CELLS // length
    for start in range(0, len(cells), block_size):
        block = np.ascontiguousarray(cells[start : start + block_size].T)
        yield PageBlock(block >> 1, (block & 1).astype(bool), counts[start : start + block_size])


def read_pages(path: FilePath) -> ClickLog:
    """Read a log with one line for each page (see `LINE_FORMAT`). It may be gzipped."""

    def iter_pages() -> Iterator[tuple[str, list[str], bytes]]:
        page = None
        with open_binary(path) as file:
            for first_line_number, lines in iter_line_blocks(file, str(path)):
                for line_number, line in enumerate(lines, first_line_number):
                    try:
                        if not _is_ignored_line(line):
                            yield (page := _parse_page(line))
                    except InputError as error:
                        raise InputError(f"{path}, line {line_number}: {error}") from None
        if page is None:
            raise InputError(f"{path}: contains no page")

    log = ClickLog.from_pages(iter_pages())
    click_count = sum((block.counts * block.clicks).sum() for block in log.blocks)
    validate_click_rate(click_count / sum(b.impressions.sum() for b in log.blocks), str(path))
    return log


def validate_click_rate(click_rate: float, source_name: str) -> None:
    """Reject a log that holds only clicked results, from which no probability can be estimated."""
    if click_rate > MAX_CLICK_RATE:
        raise InputError(
            f"{source_name}: {click_rate:.0%} of its results are clicked; a log must also hold the "
            "results that were shown and not clicked"
        )


def format_page(qid: str, document_ids: Iterable[str], clicks: Iterable[int]) -> str:
    """Return one page's line. The ids must not contain whitespace."""
    return f"{qid}\t{' '.join(document_ids)}\t{' '.join('01'[click] for click in clicks)}\n"


def is_page_line(line: str) -> bool:
    """Return whether a line has the shape of a page, unlike a table's header."""
    fields = line.rstrip().split("\t")
    return len(fields) == 3 and fields[2].strip()[:1].isdigit()


def _is_ignored_line(line: str) -> bool:
    """Return whether a line is blank, a comment or a header."""
    line = line.strip()
    is_comment = line.startswith("#") and not is_page_line(line)
    return not line or is_comment or line[-7:].lower() == "\tclicks"


def _parse_page(line: str) -> tuple[str, list[str], bytes]:
    fields = line.rstrip().split("\t")
    if len(fields) != 3:
        raise InputError(f"expected {LINE_FORMAT}; got {len(fields) - 1} tabs")
    try:
        clicks = bytes(map(_CLICK_VALUES.__getitem__, fields[2].split()))
    except KeyError as error:
        raise InputError(f"a click must be 0 or 1, got {error.args[0][:40]!r}") from None
    document_ids = fields[1].split()
    if len(document_ids) != len(clicks):
        raise InputError(f"expected {len(document_ids)} clicks, one for each id, got {len(clicks)}")
    if len(clicks) > MAX_RANK:
        raise InputError(f"expected 1 to {MAX_RANK:,} results on a page, got {len(clicks):,}")
    return clean_cell(fields[0]) or "", document_ids, clicks
