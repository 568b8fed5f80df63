"""Parses JSON documents and JSON Lines files, with errors that give the line number."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from experiments.errors import InputError
from experiments.io.text import iter_line_blocks, open_binary
from experiments.storage.atomic import FilePath

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def starts_like_json(path: FilePath) -> bool:
    """Return False if a file starts with a number, as files of scores and LETOR files do."""
    if not os.path.isfile(path):
        return True
    with open_binary(path) as file:
        start = file.read(4096)
    text = start.decode(json.detect_encoding(start), "ignore")
    return not re.match(r"\s*[-+]?\.?\d", text)


def read_json_document(path: FilePath) -> Any:
    """Return the value in a JSON file, or None if it holds several, as JSON Lines does."""
    with open_binary(path) as file:
        content = file.read()
    try:
        return json.loads(content, object_pairs_hook=_create_object)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", None) == "Extra data":
            return None
        raise InputError(f"{path}: invalid JSON ({error})") from None


def iter_json_lines(path: FilePath) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each non-blank line of a JSON Lines file."""
    decoder = json.JSONDecoder(object_pairs_hook=_create_object)
    with open_binary(path) as file:
        for first_line_number, lines in iter_line_blocks(file, str(path)):
            for line_number, line in enumerate(lines, first_line_number):
                if not line.strip():
                    continue
                try:
                    yield line_number, decoder.decode(line)
                except (ValueError, RecursionError) as error:
                    reason = getattr(error, "msg", error)
                    raise InputError(
                        f"{path}, line {line_number}: invalid JSON ({reason}): {line[:60]!r}"
                    ) from None


def _create_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject a duplicate key, of which `json` would silently keep the last value."""
    if len(result := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return result
