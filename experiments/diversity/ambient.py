"""Reads ranked texts in AMBIENT's layout.

Its files have tab-separated columns in a fixed order. A header is optional and rows may differ in
length, so they are not tables for `read_table`. Ids of results and subtopics are TOPIC.NUMBER.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from experiments.diversity.judgments import SubtopicJudgments
from experiments.errors import InputError
from experiments.io.compression import strip_compression_suffix
from experiments.io.text import iter_line_blocks, open_binary

MAX_RESULTS = 2000  # For one topic, since all pairs of its results are compared.
COLUMNS_BY_FILE = {
    "topics.txt": ("TOPIC", "query"),
    "results.txt": ("TOPIC.RANK", "url", "title", "snippet"),
    "STRel.txt": ("TOPIC.SUBTOPIC", "TOPIC.RANK"),
    "subTopics.txt": ("TOPIC.SUBTOPIC", "description"),
}
HEADER_NAMES = ("id", "subtopicid")  # Of the first column, in lowercase.


class SearchResult(NamedTuple):
    """One row of results.txt."""

    id: str
    url: str
    title: str
    snippet: str


class ResultList(NamedTuple):
    """One topic's query, and its results in the search engine's order."""

    query: str
    results: list[SearchResult]


def find_file(directory: Path, name: str) -> Path | None:
    """Return the file `name` in `directory`, in any letter case and compressed or not; or None."""
    paths = sorted(directory.iterdir()) if directory.is_dir() else []
    matches = (
        path for path in paths if strip_compression_suffix(path.name).lower() == name.lower()
    )
    return next(matches, None)


def read_result_lists(directory: Path) -> dict[str, ResultList]:
    """Return the list of each topic that has results, from topics.txt and results.txt."""
    queries = {topic: query for _, (topic, query) in _iter_rows(directory, "topics.txt")}
    results_by_topic: dict[str, dict[int, SearchResult]] = {topic: {} for topic in queries}
    for location, fields in _iter_rows(directory, "results.txt"):
        result = SearchResult(*fields)
        topic, _, rank = result.id.rpartition(".")
        if (results := results_by_topic.get(topic)) is None:
            raise InputError(f"{location}: topics.txt has no topic {topic}")
        if int(rank) in results:
            raise InputError(
                f"{location}: the id {result.id} occurs twice (a spreadsheet saves 1.10 as 1.1)"
            )
        if len(results) == MAX_RESULTS:
            raise InputError(f"{location}: topic {topic} has more than {MAX_RESULTS:,} results")
        results[int(rank)] = result
    if not any(results_by_topic.values()):
        raise InputError(f"{directory}: results.txt holds no results")
    return {
        topic: ResultList(queries[topic], [results[rank] for rank in sorted(results)])
        for topic, results in results_by_topic.items()
        if results
    }


def read_judgments(directory: Path) -> SubtopicJudgments:
    """Return the judgments in STRel.txt."""
    judgments: SubtopicJudgments = {}
    for location, (subtopic_id, result_id) in _iter_rows(directory, "STRel.txt"):
        topic, _, subtopic = subtopic_id.rpartition(".")
        if result_id.rpartition(".")[0] != topic:
            raise InputError(f"{location}: {result_id[:40]!r} is not a result of topic {topic}")
        judgments.setdefault(topic, {}).setdefault(result_id, set()).add(subtopic)
    return judgments


def read_descriptions(directory: Path) -> dict[str, str]:
    """Return the description of each TOPIC.SUBTOPIC in subTopics.txt, which is optional."""
    rows = _iter_rows(directory, "subTopics.txt") if find_file(directory, "subTopics.txt") else ()
    return {subtopic_id: description for _, (subtopic_id, description) in rows}


def _iter_rows(directory: Path, name: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's location and fields. A snippet is optional; extra columns are ignored."""
    columns = COLUMNS_BY_FILE[name]
    if (path := find_file(directory, name)) is None:
        raise InputError(f"{directory}: has no {name}, with the columns {', '.join(columns)}")
    with open_binary(path) as file:
        for first_line_number, lines in iter_line_blocks(file, str(path)):
            for line_number, line in enumerate(lines, first_line_number):
                fields = [_unquote_field(field.strip()) for field in line.split("\t")]
                if not any(fields) or fields[0].lower() in HEADER_NAMES:
                    continue
                location = f"{path}, line {line_number}"
                has_valid_id = "." not in columns[0] or re.fullmatch(r"\S+\.\d{1,9}", fields[0])
                if not has_valid_id or len(fields) < max(2, len(columns) - 1):
                    raise InputError(
                        f"{location}: expected {', '.join(columns)} between tabs, got {line[:60]!r}"
                    )
                yield location, [*fields, ""][: len(columns)]


def _unquote_field(field: str) -> str:
    """Remove a spreadsheet's quoting of a complete field. Any other quote is text."""
    match = re.fullmatch(r'"((?:[^"]|"")*+)"', field)
    return match[1].replace('""', '"') if match else field
