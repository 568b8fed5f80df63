"""TREC runs and qrels, and files of scores: whitespace-separated columns. NumPy only.

A layout names a file's columns, as `RUN_LAYOUT` does. It has one of the `VALUE_COLUMNS`.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from math import isfinite

import numpy as np
from numpy.typing import ArrayLike

from experiments.data.dataset import QueryDataset, parse_document_id
from experiments.errors import InputError
from experiments.io.decimals import NUMBER_PATTERN
from experiments.io.entries import Entries, validate_unique_documents
from experiments.io.ids import escape_id, escape_ids, factorize_ids, pack_ids
from experiments.io.text import iter_text_blocks, open_binary
from experiments.io.tokens import tokenize_lines
from experiments.storage.atomic import FilePath, encode_content

RUN_KIND = "TREC run"  # For `experiments.storage.outputs`.
RUN_LAYOUT = "QID Q0 DOCID RANK SCORE TAG"
QRELS_LAYOUTS = ("QID ITERATION DOCID LABEL", "QID DOCID LABEL")
SUBTOPIC_QRELS_LAYOUT = "QID SUBTOPIC DOCID LABEL"
VALUE_COLUMNS = ("SCORE", "LABEL", "WEIGHT")
NUMERIC_COLUMNS = (*VALUE_COLUMNS, "RANK")
PARSER_THREAD_COUNT = 2
QUERIES_PER_RUN_BLOCK = 1024

type Columns = dict[str, np.ndarray]


def read_run(path: FilePath, keep_ranks: bool = False) -> Entries:
    """Read a TREC run. With `keep_ranks`, `extras["RANK"]` holds its rank column as float64."""
    return read_entries(path, [RUN_LAYOUT], ["RANK"] if keep_ranks else [])[0]


def read_qrels(path: FilePath, keep_subtopics: bool = False) -> Entries:
    """Read TREC qrels. With `keep_subtopics`, `extras["SUBTOPIC"]` holds column 2 as bytes."""
    if keep_subtopics:
        return read_entries(path, [SUBTOPIC_QRELS_LAYOUT], ["SUBTOPIC"])[0]
    return read_entries(path, QRELS_LAYOUTS)[0]


def read_entries(
    path: FilePath, layouts: Sequence[str], extra_columns: Collection[str] = ()
) -> tuple[Entries, str]:
    """Read a file in one pass, skipping blank lines and `#` comments.

    Args:
        path: A file or a pipe. It may be compressed.
        layouts: The accepted layouts. The first line's column count selects one.
        extra_columns: Columns to keep in `Entries.extras`. Unused columns are not validated.

    Returns:
        The entries, and the selected layout. If that has no `QID`, they have only `values`.
    """
    used_columns = {"QID", "DOCID", *VALUE_COLUMNS, *extra_columns}
    futures: list[Future[Columns]] = []
    with ThreadPoolExecutor(PARSER_THREAD_COUNT) as pool:
        for line_number, text in _iter_blocks(path):
            if (line := next(_iter_entry_lines(text), None)) is None:
                continue
            column_count = len(_split_line(line))
            layouts = [item for item in layouts if len(item.split()) == column_count] or layouts
            futures.append(
                pool.submit(_parse_block, path, line_number, text, layouts, used_columns)
            )
            if len(futures) > PARSER_THREAD_COUNT:
                futures[-1 - PARSER_THREAD_COUNT].result()  # Limits the text held in memory.
    if not futures:
        raise InputError(f"{path}: the file holds no rows")
    blocks = [future.result() for future in futures]
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    values = columns.pop(next(name for name in VALUE_COLUMNS if name in columns))
    document_ids = columns.pop("DOCID", pack_ids([]))
    qids, indices = factorize_ids(columns.pop("QID")) if columns else ([], np.zeros(0, int))
    qids = list(map(bytes.decode, qids))
    return Entries(str(path), qids, indices, values, lambda: document_ids, columns), layouts[0]


def read_first_lines(path: FilePath, count: int) -> list[list[str]]:
    """Return the tokens of the first `count` lines that are neither blank nor comments."""
    lines = chain.from_iterable(_iter_entry_lines(text) for _, text in _iter_blocks(path))
    return [line.split() for line in islice(lines, count)]


def is_run_line(tokens: list[str]) -> bool:
    """Return whether a line's tokens look like `RUN_LAYOUT`."""
    return len(tokens) >= 6 and tokens[1] == "Q0"


def format_scores(scores: np.ndarray) -> str:
    """Return one line for each of (n,) `scores`. Nine digits distinguish all float32 values."""
    blocks = np.array_split(scores, len(scores) // 2**16 + 1)  # Limits the Python objects.
    return "".join("".join(map("{:.9g}\n".format, block.tolist())) for block in blocks)


def format_run(qids: ArrayLike, document_ids: ArrayLike, scores: ArrayLike, tag: str) -> str:
    """Format a TREC run.

    Args:
        qids: (n,), in any order.
        document_ids: (n,), distinct within each query.
        scores: (n,). The highest ranks first, and ties keep their order.
        tag: The name of the system.

    Returns:
        The lines, in `RUN_LAYOUT`.
    """
    distinct_qids, query_indices = factorize_ids(np.asarray(qids, object))
    scores, document_ids = np.asarray(scores), np.asarray(document_ids, object)
    score_format = ".9g" if scores.dtype == np.float32 else ""
    boundaries = np.cumsum(np.bincount(query_indices))[:-1]
    rows_by_query = np.split(np.lexsort((-scores, query_indices)), boundaries)
    lines, tag = [], escape_id(tag)
    for qid, rows in zip(escape_ids(list(map(str, distinct_qids))), rows_by_query, strict=True):
        ids = escape_ids(list(map(str, document_ids[rows])))
        validate_unique_documents("the data", qid, ids)
        lines += [
            f"{qid} Q0 {document_id} {rank} {score:{score_format}} {tag}\n"
            for rank, (document_id, score) in enumerate(
                zip(ids, scores[rows].tolist(), strict=True), 1
            )
        ]
    return "".join(lines)


def format_dataset_run(dataset: QueryDataset, scores: np.ndarray, tag: str) -> Iterator[bytes]:
    """Yield the run of a dataset's (rows,) `scores`, a few queries at a time to limit memory."""
    dataset = replace(dataset.drop_features(), source_rows=dataset.get_source_rows())
    for start in range(0, len(dataset), QUERIES_PER_RUN_BLOCK):
        indices = np.arange(start, min(start + QUERIES_PER_RUN_BLOCK, len(dataset)))
        block, block_scores = dataset.select(indices), scores[dataset.get_rows(indices)]
        qids = np.array(block.qids, object)[block.query_indices]
        yield encode_content(format_run(qids, block.get_document_ids(), block_scores, tag))


def _iter_blocks(path: FilePath) -> Iterator[tuple[int, str]]:
    with open_binary(path) as file:
        yield from iter_text_blocks(file, str(path))


def _is_entry_line(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def _iter_entry_lines(text: str) -> Iterator[str]:
    return filter(_is_entry_line, (match[0] for match in re.finditer(".+", text)))


def _split_line(line: str) -> list[str]:
    """RankLib's `-indri` output has a row's entire comment as its document id."""
    tokens = line.split()
    if len(tokens) > 6 and tokens[-1] == "indri":
        tokens[2:-3] = [parse_document_id(" ".join(tokens[2:-3]), 0)]
    return tokens


def _parse_block(
    path: FilePath, first_line_number: int, text: str, layouts: Sequence[str], used: set[str]
) -> Columns:
    """Parse the text as it is; or else after normalizing its lines; or else find the error."""
    if columns := _parse_regular_lines(text, layouts[0], used):
        return columns
    normalized = "\n".join(" ".join(_split_line(line)) for line in _iter_entry_lines(text))
    if columns := _parse_regular_lines(normalized, layouts[0], used):
        return columns
    for line_number, line in enumerate(text.split("\n"), first_line_number):
        if _is_entry_line(line) and (reason := _find_line_error(line, layouts, used)):
            raise InputError(f"{path}, line {line_number}: {reason}")
    raise InputError(f"{path}: holds control characters; expected {layouts[0]} on every line")


def _parse_regular_lines(text: str, layout: str, used: set[str]) -> Columns | None:
    names, columns = layout.split(), {}
    if (grid := tokenize_lines(text, len(names))) is None:
        return None
    for index, name in enumerate(names):
        if name in used:
            column = grid.parse_numbers(index) if name in NUMERIC_COLUMNS else grid.get_ids(index)
            if column is None:
                return None
            columns[name] = column
    return columns


def _find_line_error(line: str, layouts: Sequence[str], used: set[str]) -> str | None:
    names, tokens = layouts[0].split(), _split_line(line)
    if len(tokens) != len(names):
        if tokens[1:2] == ["Q0"] and tokens[4:] == ["indri"]:
            return "names no document; RankLib takes the id from the comment on the data's row"
        return f"expected {', or '.join(layouts)}; got {line.strip()[:60]!r}"
    for name, token in zip(names, tokens, strict=True):
        is_numeric = name in used and name in NUMERIC_COLUMNS
        if is_numeric and not (NUMBER_PATTERN.fullmatch(token) and isfinite(float(token))):
            return f"{token[:40]!r} is not a finite number, written with a decimal point"
    return None
