"""Query and document ids: the one rule that finds their columns, and their encoding as arrays.

Ids are compared as the bytes that a TREC file holds.
"""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

import numpy as np

from experiments.data.schema import ColumnIndex

MAX_FIXED_WIDTH = 64  # In bytes. One long id must not widen an entire array.


def _add_suffixes(nouns: Sequence[str], *suffixes: str) -> list[str]:
    return [noun + joint + end for noun in nouns for end in suffixes for joint in ("", "_")]


_DOCUMENT_NOUNS = ("doc", "document", "corpus", "passage", "item", "product", "article", "listing")

# The names of id columns, most specific first. `docno` precedes `docid`, which in PyTerrier's
# results is an internal number. A bare `id` is last, because it may only number the rows.
QID_NAMES = ("qid", "query_id", "queryid", "q_id", "topic_id", "topicid", "query", "topic")
DOCID_NAMES = (
    *_add_suffixes(_DOCUMENT_NOUNS, "no", "id"),
    *("pid", "sku", "sku_id", "asin", "isbn", "url_id", "doc", "document", "item", "url", "uri"),
    *("product", "_id", "id"),
)


def find_id_columns(column_names: Iterable[str], id_names: Sequence[str]) -> list[str]:
    """Find the columns that are named like ids.

    Args:
        column_names: The candidates. They are matched as `ColumnIndex` does.
        id_names: `QID_NAMES` or `DOCID_NAMES`.

    Returns:
        The exact names of the matching columns, in the order of `id_names`.
    """
    keys = {name: ColumnIndex.normalize_name(name) for name in column_names}
    matches = [name for name, key in keys.items() if key in id_names]
    return sorted(matches, key=lambda name: id_names.index(keys[name]))


def is_id_name(name: str) -> bool:
    """Return whether a column's name indicates ids of any kind, as `user_id` does."""
    key = ColumnIndex.normalize_name(re.sub(r"(?<=[a-z])(?=I[dD]$)", "_", name))
    return bool(re.fullmatch(r"(.*_)?(id|uuid|guid)|(user|session)id", key)) or (
        key in QID_NAMES + DOCID_NAMES and key.endswith(("id", "no", "sku", "asin", "isbn"))
    )


def escape_id(text: str) -> str:
    """Percent-encode whitespace and a leading `#`, so that the id is one token of a TREC file."""
    return re.sub(r"\s|^#", lambda match: quote(match[0]), text) or "%00"


def escape_ids(texts: list[str]) -> list[str]:
    """Apply `escape_id` to each text, with a fast path for texts that need no escaping."""
    joined = "".join(texts)
    is_plain = joined.split(maxsplit=1) == [joined] and "#" not in joined and all(texts)
    return texts if is_plain else list(map(escape_id, texts))


def encode_ids(texts: list[str]) -> np.ndarray:
    """Escape ids, and return their UTF-8 bytes as `pack_ids` does."""
    return pack_ids([text.encode(errors="backslashreplace") for text in escape_ids(texts)])


def pack_ids(ids: Sequence[bytes]) -> np.ndarray:
    """Return an (n,) array of fixed width, or of objects if an id exceeds `MAX_FIXED_WIDTH`."""
    width = compute_padded_width(max(map(len, ids), default=0))
    return np.array(ids, f"S{width}" if width <= MAX_FIXED_WIDTH else object)


def compute_padded_width(byte_count: int) -> int:
    """Round up to a positive multiple of 8, so that ids can be viewed as uint64."""
    return -(-max(byte_count, 1) // 8) * 8


def factorize_ids(ids: np.ndarray) -> tuple[list, np.ndarray]:
    """Return the distinct ids in order of first appearance, and each element's index among them.

    It is fastest if equal ids are adjacent, as a file's qids usually are.
    """
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    first_ids = ids[starts].tolist()
    distinct = list(dict.fromkeys(first_ids))
    indices = np.arange(len(distinct))
    if len(distinct) < len(first_ids):
        index_by_id = dict(zip(distinct, indices.tolist(), strict=True))
        indices = np.array(list(map(index_by_id.__getitem__, first_ids)))
    return distinct, np.repeat(indices, np.diff(starts, append=len(ids)))


def hash_ids(arrays: Sequence[np.ndarray], salt: int) -> list[np.ndarray]:
    """Return a uint64 for each id of each array. Equal ids have equal hashes in all `arrays`."""
    if any(ids.dtype == object for ids in arrays):
        salted = ((hash(b"%d %b" % (salt, value)) for value in ids.tolist()) for ids in arrays)
        return [np.fromiter(hashes, np.int64).view(np.uint64) for hashes in salted]
    width = max(ids.itemsize for ids in arrays)
    return [_hash_fixed_width(np.ascontiguousarray(ids, f"S{width}"), salt) for ids in arrays]


def _hash_fixed_width(ids: np.ndarray, salt: int) -> np.ndarray:
    hashes = np.full(len(ids), salt, np.uint64)
    for chunk in ids.view(np.uint64).reshape(len(ids), -1).T:  # SplitMix64, for each 8 bytes.
        hashes ^= chunk
        hashes *= np.uint64(0xBF58476D1CE4E5B9)
        hashes ^= hashes >> np.uint64(31)
        hashes *= np.uint64(0x94D049BB133111EB)
    return hashes
