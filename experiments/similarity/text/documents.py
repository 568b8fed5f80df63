"""Documents and queries with ids, in JSON Lines files such as BEIR's."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from experiments.errors import InputError, format_names
from experiments.io.ids import DOCID_NAMES, QID_NAMES, find_id_columns, is_id_name
from experiments.io.json_files import iter_json_lines
from experiments.storage.atomic import FilePath

QUERY_ID_KEYS = ("_id", *(name for name in QID_NAMES if name.endswith("id")), "id")
DOCUMENT_ID_KEYS = ("_id", *filter(is_id_name, DOCID_NAMES), "pid")
QUERY_TEXT_KEYS = ("text", "query", "question", "title")
MAX_FIELD_COUNT = 32


class Documents(NamedTuple):
    """A corpus.

    Attributes:
        ids: (documents,), distinct.
        fields: The (documents,) texts of each field, by name. A missing text is "".
    """

    ids: list[str]
    fields: dict[str, list[str]]

    def get_text(self, index: int) -> str:
        """Return all fields of one document, joined by spaces."""
        return " ".join(texts[index] for texts in self.fields.values() if texts[index])


def read_documents(path: FilePath, field_names: Sequence[str] = ()) -> Documents:
    """Read one document from each line of a JSON Lines file.

    Args:
        path: The file. It may be compressed.
        field_names: The keys to read. By default, `title` and then, in alphabetical order, all
            other keys that hold text or a list of texts, except those named like ids.

    Returns:
        The documents, in the file's order.
    """
    records = dict(_iter_records(Path(path), DOCUMENT_ID_KEYS))
    text_keys = {key for item in records.values() for key in item if _is_text(item[key])}
    available = sorted(text_keys, key=lambda key: (key.lower() != "title", key))
    if missing := [name for name in field_names if name not in text_keys]:
        raise InputError(
            f"{path}: no document has text in {missing[0]!r}; the text fields are "
            f"{format_names(available)}"
        )
    names = field_names or [name for name in available if not is_id_name(name)]
    if not 0 < len(names) <= MAX_FIELD_COUNT:
        raise InputError(f"{path}: expected 1 to {MAX_FIELD_COUNT} text fields, got {len(names)}")
    fields = {name: [_format_field(item.get(name)) for item in records.values()] for name in names}
    return Documents(list(records), fields)


def read_queries(path: FilePath) -> dict[str, str]:
    """Return the text of each query in a JSON Lines file, by qid and in the file's order."""
    queries = {}
    for qid, record in _iter_records(Path(path), QUERY_ID_KEYS):
        keys = find_id_columns(record, QUERY_TEXT_KEYS)
        if not keys or not isinstance(record[keys[0]], str):
            raise InputError(
                f"{path}: query {qid!r} has no text under any of {format_names(QUERY_TEXT_KEYS)}"
            )
        queries[qid] = _format_field(record[keys[0]])
    return queries


def _iter_records(path: Path, id_keys: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each line's id, and its object without that id."""
    find_id_keys = cache(lambda keys: find_id_columns(keys, id_keys))
    line_by_id: dict[str, int] = {}
    for line_number, record in iter_json_lines(path):
        location = f"{path}, line {line_number}"
        if not isinstance(record, dict) or not (keys := find_id_keys(tuple(record))):
            raise InputError(f'{location}: expected an object such as {{"_id": "1", "text": "a"}}')
        value = record.pop(keys[0])
        if type(value) not in (str, int) or not (record_id := str(value).strip()).isprintable():
            raise InputError(f"{location}: {keys[0]!r} must be text or an integer, got {value!r}")
        if not record_id:
            raise InputError(f"{location}: {keys[0]!r} is empty")
        if (first := line_by_id.setdefault(record_id, line_number)) != line_number:
            raise InputError(f"{location}: the id {record_id!r} is also on line {first}")
        yield record_id, record
    if not line_by_id:
        raise InputError(f"{path}: the file holds no rows")


def _is_text(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_is_text, value))
    return isinstance(value, str) and bool(value.strip())


def _format_field(value: object) -> str:
    """Return a field's text. JSON allows lone surrogates, which tokenizers reject."""
    if isinstance(value, list):
        return " ".join(map(_format_field, value))
    if not isinstance(value, str | int | float) or value != value:  # pandas' missing text is NaN.
        return ""
    return str(value).strip().encode(errors="replace").decode()
