"""Runs that are tables: finds the columns whose ids match the judgments."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from experiments.errors import InputError
from experiments.io.entries import Entries
from experiments.io.id_formats import align_run_ids
from experiments.io.ids import (
    DOCID_NAMES,
    QID_NAMES,
    encode_ids,
    escape_id,
    find_id_columns,
    is_id_name,
)
from experiments.io.judgments import read_document_ids
from experiments.io.settings import ReadSettings
from experiments.io.tabular.table import DataTable
from experiments.metrics.join import NO_ROW, get_labels, join_rows
from experiments.metrics.row_order import (
    ID_OPTIONS_HINT,
    could_hold_ids,
    is_row_counter,
    is_unique_in_queries,
)
from experiments.metrics.settings import EvaluationSettings


class IdMatch(NamedTuple):
    """The judgments and the run, each with the document ids of one of its columns."""

    judgments: Entries
    run: Entries
    column_name: str


class _ColumnPair(NamedTuple):
    judged_name: str | None  # None if the judgments are not a table.
    run_name: str
    is_named_like_id: bool = True


@dataclass(frozen=True)
class RunTable:
    """A table of scores, and the judgments that it is to be matched to."""

    table: DataTable
    judgments: Entries
    settings: EvaluationSettings
    read_settings: ReadSettings

    def find_score_column(self) -> str:
        """Return the exact name of the column of scores."""
        table, name = self.table, self.settings.score
        if not name and table.find_column("score_2"):
            raise InputError(f"{table.name}: has several columns of scores; name one with --score")
        return table.require_column(name or "score", "--score")

    def read_scores(self) -> np.ndarray:
        """Return the (rows,) finite float64 scores."""
        scores = self.table.read_numbers(self.find_score_column())
        if not (is_finite := np.isfinite(scores)).all():
            self.table.reject_row(is_finite.argmin(), "the score is empty or not finite")
        return scores.astype(np.float64, copy=False)

    def read_queries(self, scores: np.ndarray) -> tuple[str | None, Entries | None]:
        """Return the qid column, and the run without document ids; or None twice.

        Among several candidates, the first whose qids include the most judged ones is chosen.
        """
        table = self.table
        if self.settings.run_qid:
            names = [table.require_column(self.settings.run_qid, "--run-qid")]
        else:
            shared_name = table.find_column(self.read_settings.qid)
            names = [*filter(None, [shared_name]), *find_id_columns(table.column_names, QID_NAMES)]
        best_name, best_run, best_count = None, None, -1
        for name in dict.fromkeys(names):
            if best_count > 0 and table.read_text(name).codes.min() < 0:
                continue
            qids = table.read_ids(name).map_values(escape_id)
            run = Entries(table.name, qids.values, qids.codes, scores, lambda: encode_ids([]))
            run = align_run_ids(self.judgments, run)
            if (count := np.count_nonzero(self.judgments.find_queries(run.qids) >= 0)) > best_count:
                best_name, best_run, best_count = name, run, int(count)
        return best_name, best_run

    def match_documents(self, qid_name: str, run: Entries) -> IdMatch | None:
        """Choose the document id columns of both sides. Return None if there are none to compare.

        Raises:
            InputError: Ids exist but are invalid, or two columns match rows differently.
        """
        pairs = self._list_column_pairs(qid_name, run)
        if len(pairs) == 1 and pairs[0].is_named_like_id:
            return self._load_pair(pairs[0], run)
        matches, errors = [], []
        for pair in pairs:
            try:
                rows = _find_judged_rows(match := self._load_pair(pair, run))
            except InputError as error:
                errors += [error] if pair.is_named_like_id else []
                continue
            if np.mean(rows != NO_ROW) > (0 if pair.is_named_like_id else 0.5):
                matches.append((match, get_labels(self.judgments, rows).clip(0)))
        for match, labels in matches[1:]:
            if not np.array_equal(labels, matches[0][1]):
                raise InputError(
                    f"{run.name}: {matches[0][0].column_name!r} and {match.column_name!r} match "
                    f"its rows to different rows of {self.judgments.name}; {ID_OPTIONS_HINT}"
                )
        if matches:
            return matches[0][0]
        if errors:
            raise errors[0]
        return self._load_pair(pairs[0], run) if pairs and pairs[0].is_named_like_id else None

    def match_documents_without_qids(self, scores: np.ndarray) -> IdMatch | None:
        """Match a table of only ids and scores, if each id is that of exactly one judged row."""
        judgments, names = self.judgments, self.table.column_names
        id_name = self.table.find_column(
            self.settings.run_docid, self.read_settings.docid, *find_id_columns(names, DOCID_NAMES)
        )
        if not id_name or len(names) != 2 or not judgments.has_document_ids:
            return None
        ids = read_document_ids(self.table, id_name)
        order, judged_order = np.argsort(ids), np.argsort(judgments.document_ids)
        sorted_ids = judgments.document_ids[judged_order]
        if not np.array_equal(ids[order], sorted_ids) or (sorted_ids[1:] == sorted_ids[:-1]).any():
            return None
        values = np.empty(len(scores))
        values[judged_order] = scores[order]
        run = replace(judgments, name=self.table.name, values=values, table=None)
        return IdMatch(judgments, replace(run, qids=list(map(escape_id, run.qids))), id_name)

    def _list_column_pairs(self, qid_name: str, run: Entries) -> list[_ColumnPair]:
        """Return the columns of both sides that may hold the same document ids."""
        table, judged_table, docid = self.table, self.judgments.table, self.read_settings.docid
        names = [n for n in table.column_names if n not in (qid_name, self.find_score_column())]
        run_ids = find_id_columns(names, DOCID_NAMES)
        if self.settings.run_docid:
            run_ids = names = [table.require_column(self.settings.run_docid, "--run-docid")]
        elif shared_name := table.find_column(docid):
            run_ids = names = [shared_name]
        if judged_table is None:
            is_comparable = self.judgments.has_document_ids or self._has_default_ids(run_ids)
            return [_ColumnPair(None, name) for name in run_ids if is_comparable]
        if docid:
            return [_ColumnPair(judged_table.require_column(docid), name) for name in run_ids]
        return self._pair_table_columns(judged_table, names, run_ids, run.query_indices)

    def _pair_table_columns(
        self,
        judged_table: DataTable,
        names: list[str],
        run_ids: list[str],
        query_indices: np.ndarray,
    ) -> list[_ColumnPair]:
        """Pair the run's columns `names`, of which `run_ids` are named like ids, with judged ones.

        A specific id name that both tables have excludes the weaker candidates.
        """
        options = self.read_settings
        roles = set(map(judged_table.find_column, (options.qid, options.label)))
        judged_names = [name for name in judged_table.column_names if name not in roles]
        judged_ids = find_id_columns(judged_names, DOCID_NAMES)
        features = [name for name in judged_ids if self._is_feature(judged_table, name)]
        judged_ids = [name for name in judged_ids if name not in features]
        if not self.settings.run_docid:
            run_ids = [name for name in run_ids if judged_table.find_column(name) not in features]
        shared = {n: judged_table.find_column(n) for n in names if names.count(n) == 1}
        shared = {name: judged for name, judged in shared.items() if judged in judged_names}
        same_ids = [_ColumnPair(shared[name], name) for name in run_ids if name in shared]
        cross_pairs = [_ColumnPair(*pair) for pair in product(judged_ids, run_ids)]
        if specific := [pair for pair in same_ids if pair.run_name.lower() != "id"]:
            return list(dict.fromkeys([*specific, *cross_pairs[:1]]))
        if self._has_default_ids(run_ids) and not judged_ids:
            return [_ColumnPair(None, run_ids[0])]
        return [*dict.fromkeys([*same_ids, *cross_pairs])] + [
            _ColumnPair(judged_name, name, is_named_like_id=False)
            for name, judged_name in shared.items()
            if name not in run_ids and could_hold_ids(self.table, name, query_indices)
        ]

    def _is_feature(self, judged_table: DataTable, name: str) -> bool:
        """Return whether a column with an ambiguous name, such as `product`, identifies no row."""
        if is_id_name(name):
            return False
        codes = judged_table.read_text(name).codes
        return codes.min() < 0 or not is_unique_in_queries(codes, self.judgments.query_indices)

    def _has_default_ids(self, run_ids: list[str]) -> bool:
        """Return whether the run has the ids "rowN", which `predict` gives rows without any."""
        return bool(run_ids) and "row1" in self.table.read_text(run_ids[0]).values

    def _load_pair(self, pair: _ColumnPair, run: Entries) -> IdMatch:
        judgments = self.judgments
        if judgments.table is not None and pair.judged_name is not None:
            judged_ids = read_document_ids(judgments.table, pair.judged_name)
            judgments = replace(judgments, load_document_ids=lambda: judged_ids)
        ids = read_document_ids(self.table, pair.run_name)
        run = align_run_ids(judgments, replace(run, load_document_ids=lambda: ids))
        return IdMatch(judgments, run, pair.run_name)

    def is_matched_by_row_numbers(self, match: IdMatch) -> bool:
        """Return whether the ids only count the rows, and so do not confirm their order."""
        has_all_rows = self.judgments.is_dataset and len(self.table) == len(self.judgments)
        return (
            has_all_rows
            and match.column_name.lower() == "id"
            and np.array_equal(match.run.document_ids, match.judgments.document_ids)
            and is_row_counter(self.table, match.column_name)
        )


def _find_judged_rows(match: IdMatch) -> np.ndarray:
    """Return the judgments' row for each of the run's rows, or `NO_ROW`."""
    judgments, run, _ = match
    query_indices = judgments.find_queries(run.qids)[run.query_indices]
    rows, is_judged = np.full(len(run), NO_ROW), query_indices >= 0
    if is_judged.any():
        ids = run.document_ids[is_judged]
        rows[is_judged] = join_rows(judgments, query_indices[is_judged], ids, run.name)[0]
    return rows
