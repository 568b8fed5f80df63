"""Reads logs that are tables, with one row for each impression of a result."""

import os
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from experiments.clicks import logs
from experiments.clicks.groups import factorize_pairs, is_constant_by_group
from experiments.clicks.logs import MAX_RANK, ClickLog
from experiments.clicks.settings import LogColumns
from experiments.console.log import log_warning
from experiments.data.text_column import TextColumn
from experiments.errors import InputError, format_names
from experiments.extras import import_extra
from experiments.io.ids import DOCID_NAMES, QID_NAMES, find_id_columns
from experiments.io.settings import ReadSettings
from experiments.io.tabular import reader
from experiments.io.text import iter_line_blocks, open_binary
from experiments.storage.atomic import FilePath

DEFAULT_NAMES = {  # By role: the names that its column may have, unless an option names it.
    "qid": QID_NAMES,
    "docid": DOCID_NAMES,
    "position": ("position", "pos", "rank"),
    "click": ("click", "clicked", "clicks"),
    "page": ("page", "page_id", "session", "session_id", "impression_id", "search_id"),
    "propensity": (),
}
MIN_TOP_ROW_RATIO = 0.9  # With positions from 0: the rows at position 0, over those at position 1.
MIN_PROPENSITY = 1e-9
_PAGE_HINT = "name the column of page ids with --page"


class LogRows(NamedTuple):
    """The impressions of a log table. Each array has the shape (impressions,).

    Attributes:
        table_rows: Selects them from the table's rows.
        qids: The queries.
        ranks: Zero-based.
        clicks: 0 or 1.
        pages: The page indices, or None if the log does not identify its pages.
    """

    table_rows: np.ndarray | slice
    qids: TextColumn
    ranks: np.ndarray
    clicks: np.ndarray
    pages: np.ndarray | None


class LogTable:
    """A table whose columns are accessed by role, a key of `DEFAULT_NAMES`.

    Args:
        source: A file or a frame.
        columns: The names of the position, click and page columns.
        settings: The other names, the decimal mark and the encoding.
        load_features: Whether to load the columns that have no role.

    Attributes:
        names: By role, the exact names of the columns that may have it.
    """

    def __init__(
        self, source: object, columns: LogColumns, settings: ReadSettings, load_features: bool
    ) -> None:
        given = {"qid": settings.qid, "docid": settings.docid, "position": columns.position}
        given |= {"click": columns.click or settings.label, "page": columns.page}
        given["propensity"] = columns.propensity
        candidates = {role: [name] if name else DEFAULT_NAMES[role] for role, name in given.items()}
        id_names = [*candidates["qid"], *candidates["docid"], *candidates["page"]]
        all_names = [name for names in candidates.values() for name in names]
        self.table = table = reader.read_table(
            source,
            decimal=settings.decimal,
            encoding=settings.encoding,
            expected_names=all_names,
            columns=None if load_features else all_names,
            text_columns=[*id_names, *settings.categories],
        )
        table.date_order = settings.date_order
        self._first_position = columns.first_position
        named = {r: table.require_column(name, f"--{r}") for r, name in given.items() if name}
        unassigned = [name for name in table.column_names if name not in named.values()]
        self.names = {role: find_id_columns(unassigned, DEFAULT_NAMES[role]) for role in given}
        ignored = set(map(table.find_column, settings.ignore))
        self.names["page"] = [name for name in self.names["page"] if name not in ignored]
        self.names |= {role: [name] for role, name in named.items()}
        bare_id = None if settings.docid else table.find_column("id", "_id")
        if bare_id in self.names["docid"][:1] and not self._repeats_at_one_position(bare_id):
            self.names["docid"] = []  # It numbers the rows or the pages.

    def require_name(self, role: str) -> str:
        """Return the name of the column that has `role`, or raise if there is none."""
        if not self.names[role]:
            raise InputError(
                f"{self.table.name}: has no {role} column; name it with --{role}. Its columns are "
                f"{format_names(self.table.column_names)}"
            )
        return self.names[role][0]

    def read_ids(self, role: str) -> TextColumn:
        """Return the ids in the column that has `role`."""
        return self.table.read_ids(self.require_name(role))

    def read_rows(self, require_pages: bool) -> LogRows:
        """Read and validate the impressions.

        Args:
            require_pages: Whether each must be assigned to a page, by its ids or by the row order.

        Returns:
            The impressions. A click that is logged as a separate row is merged into its impression.
        """
        ranks, clicks = self._read_ranks(), self._read_integers("click", 1, "0 or 1")
        rows = LogRows(slice(None), self.read_ids("qid"), ranks, clicks, None)
        if self.names["page"]:
            rows = self._assign_pages_by_id(rows, require_pages)
        elif _has_separate_click_rows(rows):
            raise InputError(
                f"{self.table.name}: each click appears to be a second row, in addition to its "
                f"impression; {_PAGE_HINT}, so that the two can be merged"
            )
        logs.validate_click_rate(rows.clicks.mean(), self.table.name)
        if require_pages and rows.pages is None:
            if (is_invalid := _find_unordered_rows(rows.qids, rows.ranks)).any():
                reason = "is neither a page's first result nor its next; sort each page's rows, or"
                self.table.reject_row(is_invalid.argmax(), f"{reason} {_PAGE_HINT}")
            return rows._replace(pages=find_pages_by_order(rows.qids, rows.ranks))
        return rows

    def read_propensities(self, rows: LogRows) -> np.ndarray:
        """Return the (impressions,) examination probabilities in the column of propensities."""
        values = self.table.read_numbers(name := self.require_name("propensity"))[rows.table_rows]
        if (is_invalid := ~((values >= MIN_PROPENSITY) & (values <= 1))).any():
            value = float(values[index := is_invalid.argmax()])
            actual = "an empty cell" if np.isnan(value) else f"{value:g}"
            self.table.reject_row(
                np.arange(len(self.table))[rows.table_rows][index],
                f"{name!r} must be a probability from {MIN_PROPENSITY:g} to 1, got {actual}",
            )
        return values.astype(np.float32)

    def _read_ranks(self) -> np.ndarray:
        positions = self._read_integers("position", MAX_RANK, f"an integer up to {MAX_RANK:,}")
        zero_count, one_count = (np.count_nonzero(positions == value) for value in (0, 1))
        if self._first_position is None and 0 < zero_count < MIN_TOP_ROW_RATIO * one_count:
            self.table.reject_row(
                positions.argmin(),
                f"position 0 is in {zero_count:,} rows and position 1 in {one_count:,}, so pages "
                "appear to start at 1; fix or delete those rows, or pass --first-position 0",
            )
        if self._first_position == 1 and zero_count:
            self.table.reject_row(positions.argmin(), "position 0 is below --first-position 1")
        return positions if zero_count or self._first_position == 0 else positions - 1

    def _assign_pages_by_id(self, rows: LogRows, require_pages: bool) -> LogRows:
        pages = rows.qids.codes
        for name in self.names["page"]:
            pages = factorize_pairs(pages, self.table.read_ids(name).codes)
        sorted_cells = pages * np.int64(MAX_RANK + 1) + rows.ranks
        sorted_cells.sort()
        if (sorted_cells[1:] != sorted_cells[:-1]).all():
            return rows._replace(pages=pages)

        cells = factorize_pairs(pages, rows.ranks)
        row_counts, click_counts = np.bincount(cells), np.bincount(cells, rows.clicks)
        order = np.lexsort((rows.clicks, cells))
        first_rows = order[row_counts.cumsum() - row_counts]  # A cell's unclicked row, if any.
        is_conflict = (row_counts - click_counts > 1)[cells]
        if self.names["docid"]:
            documents = self.read_ids("docid").codes
            is_conflict |= documents != documents[first_rows][cells]
        if not is_conflict.any():
            merged_count = len(cells) - len(first_rows)
            log_warning(f"{self.table.name}: {merged_count:,} clicks are merged into impressions")
            qids = TextColumn(rows.qids.codes[first_rows], rows.qids.values)
            clicks = (click_counts > 0).astype(rows.clicks.dtype)
            return LogRows(first_rows, qids, rows.ranks[first_rows], clicks, pages[first_rows])
        if not require_pages and is_constant_by_group(row_counts[cells], pages):
            return rows  # An id covers several complete pages, as that of a session may.
        is_conflict[np.unique(cells, return_index=True)[1]] = False
        self.table.reject_row(
            np.argmax(is_conflict if is_conflict.any() else row_counts[cells] > 1),
            f"its page, identified by {format_names(self.names['page'])}, already has a result "
            f"at that position; {_PAGE_HINT}"
            + ("" if require_pages else ", or --ignore these columns if each row is an impression"),
        )

    def _repeats_at_one_position(self, name: str) -> bool:
        ids, positions = map(self.table.read_text, (name, self.require_name("position")))
        return factorize_pairs(ids.codes + 1, positions.codes + 1).max() + 1 < len(ids)

    def _read_integers(self, role: str, maximum: int, expected: str) -> np.ndarray:
        values = self.table.read_numbers(name := self.require_name(role))
        with np.errstate(invalid="ignore"):
            integers = values.astype(np.int16)
        if (is_invalid := (integers != values) | (integers < 0) | (integers > maximum)).any():
            value = float(values[row := is_invalid.argmax()])
            actual = "an empty cell" if np.isnan(value) else f"{value:g}"
            self.table.reject_row(row, f"{name!r} must be {expected}, got {actual}")
        return integers


def find_pages_by_order(qids: TextColumn, ranks: np.ndarray) -> np.ndarray | None:
    """Return each row's page index if every page's rows are consecutive and in order, or None."""
    if _find_unordered_rows(qids, ranks).any():
        return None
    return (ranks == 0).cumsum(dtype=np.int32) - 1


def _find_unordered_rows(qids: TextColumn, ranks: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that are neither a page's first result nor its next."""
    return (ranks > 0) & ~np.r_[False, (np.diff(ranks) == 1) & (np.diff(qids.codes) == 0)]


def _has_separate_click_rows(rows: LogRows) -> bool:
    """Return whether a query's first two ranks have equally many unclicked rows, not all rows."""
    top = np.flatnonzero(rows.ranks < 2)
    queries, signs = rows.qids.codes[top], 1 - 2 * rows.ranks[top]
    row_differences = np.bincount(queries, signs)
    click_differences = np.bincount(queries, signs * rows.clicks[top])
    explained = np.abs(click_differences[row_differences == click_differences]).sum()
    has_second_rank = (signs < 0).any() and not rows.clicks.all()
    return bool(has_second_rank and explained >= max(10, 0.9 * np.abs(click_differences).sum()))


def is_page_file(path: FilePath) -> bool:
    """Return whether a log has one line for each page, and so is not a table."""
    if reader.get_suffix(path) in (".csv", *reader.BINARY_SUFFIXES) or os.path.isdir(path):
        return False
    if not os.path.isfile(path):  # A pipe can be read only once.
        return True
    with open_binary(path) as file, suppress(InputError):  # A table may have another encoding.
        _, lines = next(iter_line_blocks(file, str(path)), (1, []))
        return any(map(logs.is_page_line, lines[:20])) or not any(map(str.strip, lines))
    return False


def read_log(path: FilePath, columns: LogColumns, settings: ReadSettings) -> ClickLog:
    """Read a log of either format. `columns` and `settings` apply to a table."""
    if is_page_file(path):
        return logs.read_pages(path)
    log = LogTable(path, columns, settings, load_features=False)
    if not any(log.names.values()):
        raise InputError(
            f"{path}: expected a table with a header (see --qid, --docid, --position and --click), "
            f"or lines that each hold {logs.LINE_FORMAT}"
        )
    table_rows, qids, ranks, clicks, pages = log.read_rows(require_pages=True)
    docids = log.read_ids("docid")
    del log
    import_extra("pyarrow", "tables").default_memory_pool().release_unused()
    keys = logs.combine_hashes(
        logs.hash_texts(qids.values)[qids.codes],
        logs.hash_texts(docids.values)[docids.codes[table_rows]],
    )
    del qids, docids
    assert pages is not None
    return ClickLog.from_rows(keys, pages, ranks, clicks)
