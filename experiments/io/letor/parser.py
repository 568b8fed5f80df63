"""Parses an open LETOR file into a `QueryDataset`. NumPy only."""

import os
from array import array
from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.feature_buffer import FeatureBuffer
from experiments.data.features import MAX_FEATURE_COUNT, Features
from experiments.data.text_column import TextColumn
from experiments.data.validation import MAX_DOCUMENTS, MAX_LABEL, NEGATIVE_LABEL_HINT
from experiments.errors import InputError
from experiments.io.decimals import NUMBER_PATTERN
from experiments.io.letor import sidecars
from experiments.io.letor.features import FeatureBlock, parse_features
from experiments.io.letor.fields import RowFields, split_regular_rows, split_rows
from experiments.io.letor.nulls import fill_nulls
from experiments.io.settings import ReadRequest
from experiments.io.text import iter_text_blocks

# Splitting the lines holds the GIL for a quarter of the time, so more threads would not help.
MAX_THREAD_COUNT = 4
RETAINED_HEAP_BYTES = 2**23
MAX_PENDING_BLOCKS = 2 * MAX_THREAD_COUNT


def parse_letor(file: IO[Any], request: ReadRequest) -> QueryDataset:
    """Parse a text or binary file. An `InputError` gives the line number and the reason."""
    if request.feature_count is not None and not 0 <= request.feature_count <= MAX_FEATURE_COUNT:
        raise InputError(
            f"the number of features must lie in 0..{MAX_FEATURE_COUNT:,}, "
            f"got {request.feature_count}"
        )
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)) as pool:
        builder = _DatasetBuilder(get_file_name(file), request, pool)
        try:
            for line_number, text in iter_text_blocks(file, builder.name):
                builder.add_block(text, line_number)
        finally:  # An error in an earlier block takes precedence.
            builder.collect_features(max_pending_count=0)
    if request.read_labels and request.read_features:
        return sidecars.apply_weight_file(builder.name, builder.build())
    return builder.build()


def get_file_name(file: IO[Any]) -> str:
    """Return the name of an open file, for messages."""
    return str(getattr(file, "name", "") or "<data>")


class _DatasetBuilder:
    """Accumulates the rows of consecutive blocks of text. `pool` parses their features."""

    def __init__(self, name: str, request: ReadRequest, pool: ThreadPoolExecutor) -> None:
        self.name, self._request, self._pool = name, request, pool
        self._negative_labels = request.negative_labels if request.read_labels else "irrelevant"
        self._label_by_token: dict[str, float] = {}
        self._code_by_qid: dict[str, int] = {}  # The qid "" stands for rows that have none.
        self._query_lengths = Counter[str]()
        self._line_numbers, self._qid_codes, self._labels = array("q"), array("q"), array("d")
        self._comments: list[str] = []
        self._pending_blocks = deque[Future[FeatureBlock]]()
        self._features, self._pair_counts = FeatureBuffer(), list[np.ndarray]()
        self._has_explicit_zeros = self._has_nulls = False
        self._last_block = 1, ""

    def add_block(self, text: str, first_line_number: int) -> None:
        request, self._last_block = self._request, (first_line_number, text)
        rows = split_regular_rows(text, first_line_number, request.keep_comments)
        rows = rows or split_rows(text, first_line_number, self.name)
        self._line_numbers.extend(rows.line_numbers)
        self._add_labels(rows)
        self._add_qids(rows)
        if request.keep_comments:
            self._comments += map(str.strip, rows.comments)
        if len(self._pending_blocks) == 1:
            # Once an array of this size was freed, glibc reuses the memory of temporary arrays.
            # Otherwise it returns that memory after each block, and page faults dominate the time.
            np.empty(RETAINED_HEAP_BYTES, np.uint8)
        if request.read_features:
            first_index = 0 if request.zero_based else 1
            arguments = rows, self.name, first_index, request.feature_count
            self._pending_blocks.append(self._pool.submit(parse_features, *arguments))
            self.collect_features(MAX_PENDING_BLOCKS)

    def collect_features(self, max_pending_count: int) -> None:
        while len(self._pending_blocks) > max_pending_count:
            block = self._pending_blocks[0].result()  # After an error, it stays in the queue.
            self._pending_blocks.popleft()
            self._features.append(block.matrix)
            self._pair_counts.append(block.pair_counts)
            self._has_explicit_zeros |= block.has_explicit_zeros
            self._has_nulls |= block.has_nulls

    def build(self) -> QueryDataset:
        if not self._labels:
            raise InputError(f"{self.name}: the file holds no rows")
        labels = np.array(self._labels)
        features = self._concatenate_features()
        group_file = sidecars.find_group_file(self.name) if "" in self._code_by_qid else None
        if group_file:
            sizes = sidecars.read_group_sizes(group_file, len(labels))
            qids = TextColumn.from_cells(np.repeat(np.arange(1, len(sizes) + 1), sizes))
        else:
            qids = TextColumn(np.array(self._qid_codes), list(self._code_by_qid))
        if self._has_nulls:
            features = fill_nulls(features, qids.codes, labels >= 0)
        uses_positions = self._request.uses_positions
        position_file = sidecars.find_position_file(self.name) if uses_positions else None
        sidecars.warn_about_unused_sidecars(self.name, group_file, position_file)
        return QueryDataset.from_rows(
            features,
            labels,
            qids,
            self.name,
            comments=self._comments or None,
            qid_origin="group_file" if group_file else "data",
        )

    def _add_labels(self, rows: RowFields) -> None:
        for token in dict.fromkeys(rows.labels):
            if token not in self._label_by_token:
                self._label_by_token[token] = self._parse_label(token, rows)
        self._labels.extend(map(self._label_by_token.__getitem__, rows.labels))

    def _parse_label(self, token: str, rows: RowFields) -> float:
        if not NUMBER_PATTERN.fullmatch(token):
            reason = f"a row starts with a numeric label and a space, not {token[:40]!r}"
            if not self._label_by_token:
                reason += "; if this is a table, name its --qid and --label columns"
        elif (label := float(token)) > MAX_LABEL:
            reason = f"label {token[:40]} is above the limit of {MAX_LABEL}"
        elif label < 0 and not self._negative_labels:
            reason = f"label {token[:40]} {NEGATIVE_LABEL_HINT}"
        else:
            return max(label, 0) if self._negative_labels == "irrelevant" else label
        self._reject_line(rows.line_numbers[rows.labels.index(token)], reason)

    def _add_qids(self, rows: RowFields) -> None:
        code_by_qid = self._code_by_qid
        self._query_lengths.update(rows.qids)
        for qid in dict.fromkeys(rows.qids):
            code_by_qid.setdefault(qid, len(code_by_qid))
            if qid and self._query_lengths[qid] > MAX_DOCUMENTS:
                raise InputError(f"{self.name}: query {qid} has over {MAX_DOCUMENTS:,} documents")
        self._qid_codes.extend(map(code_by_qid.__getitem__, rows.qids))
        if "" in code_by_qid and (len(code_by_qid) > 1 or not sidecars.find_group_file(self.name)):
            reason = "no qid: after the label"
            if len(code_by_qid) == 1:
                reason += f", and no {Path(self.name).name}.query or .group gives query sizes"
            self._reject_line(self._line_numbers[self._qid_codes.index(code_by_qid[""])], reason)

    def _concatenate_features(self) -> Features:
        if not self._request.read_features:
            return np.zeros((len(self._labels), 0), np.float32)
        self._validate_last_row()
        return self._features.build(self._request.feature_count)

    def _validate_last_row(self) -> None:
        """A dense file whose last line is short and has no newline was truncated."""
        first_line_number, text = self._last_block
        is_unterminated = self._line_numbers[-1] == first_line_number + text.count("\n")
        if is_unterminated and self._has_explicit_zeros:
            *counts, last = np.concatenate(self._pair_counts).tolist()
            if len(counts) >= 3 and last < min(counts) == max(counts):
                reason = f"truncated after {last} of {counts[0]} features"
                self._reject_line(self._line_numbers[-1], reason)

    def _reject_line(self, line_number: int, reason: str) -> NoReturn:
        raise InputError(f"{self.name}, line {line_number}: {reason}")
