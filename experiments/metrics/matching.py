"""Matches any tool's scores or run to judgments: by row order, or by qid and document id."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from experiments.console.log import log_warning
from experiments.data.validation import as_vector
from experiments.errors import InputError
from experiments.io import trec
from experiments.io.decimals import NUMBER_PATTERN
from experiments.io.entries import Entries, is_nested_mapping
from experiments.io.id_formats import align_run_ids
from experiments.io.judgments import load_nested_json
from experiments.io.settings import ReadSettings
from experiments.io.tabular.frames import is_frame
from experiments.io.tabular.reader import CSV_SUFFIXES, get_suffix, is_table, read_table
from experiments.metrics.conventions import CONVENTIONS
from experiments.metrics.join import NO_ROW, get_labels, join_rows
from experiments.metrics.ranking import Judgments, Ranking
from experiments.metrics.row_order import (
    ID_OPTIONS_HINT,
    ROW_ORDER_HINT,
    validate_pandas_index,
    validate_row_order,
)
from experiments.metrics.run_layouts import (
    detect_layout,
    order_ranklib_scores,
    validate_score_count,
)
from experiments.metrics.run_tables import RunTable
from experiments.metrics.settings import THREE_COLUMN_LAYOUTS, EvaluationSettings
from experiments.storage.atomic import FilePath, is_path


class MatchedRun(NamedTuple):
    """The ranking of the queries in the mean, and the counts of what was not matched."""

    qids: list[str]
    ranking: Ranking
    unranked_queries: int = 0  # Judged, but not in the run.
    unjudged_queries: int = 0
    unjudged_documents: int = 0


@dataclass(frozen=True)
class RunMatcher:
    """Matches any number of runs to the same judgments."""

    judgments: Entries
    settings: EvaluationSettings
    read_settings: ReadSettings

    def match(self, run: Any) -> MatchedRun:
        """Match a file, a frame, {qid: {document: score}}, or an array of (rows,) scores."""
        name = str(run) if is_path(run) else "the run"
        if is_path(run):
            run = load_nested_json(run)
            is_prediction = isinstance(run, dict) and isinstance(run.get("scores"), list)
            run = run["scores"] if is_prediction else run  # As `predict --json` prints.
            if isinstance(run, dict) and not is_nested_mapping(run):
                raise InputError(f"{name}: expected JSON of the form {{qid: {{document: score}}}}")
        if is_nested_mapping(run):
            entries = Entries.from_mapping(name, run, "scores")
            return self._match_by_id(align_run_ids(self.judgments, entries))
        if hasattr(run, "iloc") and any(run.index.names):  # The ids may be in a pandas index.
            run = run if is_frame(run) else run.to_frame(self.settings.score or "score")
            run = run.reset_index(drop=bool(set(run.index.names) & set(run.columns)))
        if is_table(run) and not _is_headerless(run):
            return self._match_table(run, name)
        if is_path(run):
            return self._match_text_file(run)
        matched = self._match_by_row(name, as_vector(run, "scores"))
        if not self.settings.row_order:
            validate_pandas_index(run, self.judgments)
        return matched

    def _match_text_file(self, path: FilePath) -> MatchedRun:
        layouts = ["SCORE", THREE_COLUMN_LAYOUTS["score"], trec.RUN_LAYOUT]
        run, columns = trec.read_entries(path, layouts)
        if columns == "SCORE":
            return self._match_by_row(run.name, run.values)
        row_numbers, run = run.document_ids, align_run_ids(self.judgments, run)
        if columns == trec.RUN_LAYOUT:
            return self._match_by_id(run)
        numbered_run = replace(run, load_document_ids=lambda: row_numbers)
        layout = self.settings.layout or detect_layout(self.judgments, run, numbered_run)
        if layout == "ranklib":
            return self._match_by_row(run.name, order_ranklib_scores(self.judgments, numbered_run))
        return self._match_by_id(replace(run, values=-run.values) if layout == "rank" else run)

    def _match_table(self, source: Any, name: str) -> MatchedRun:
        """Match by id; or else by row, unless a column suggests that the order differs."""
        options, judgments = self.read_settings, self.judgments
        expected_names = [self.settings.score or "score", *filter(None, [options.qid])]
        table = read_table(
            source,
            decimal=options.decimal,
            encoding=options.encoding,
            expected_names=expected_names,
        )
        run_table = RunTable(table, judgments, self.settings, options)
        scores = run_table.read_scores()
        qid_name, run = run_table.read_queries(scores)
        if self.settings.row_order:
            match = None
        elif qid_name is None or run is None:
            match = run_table.match_documents_without_qids(scores)
        else:
            match = run_table.match_documents(qid_name, run)
        if match and not run_table.is_matched_by_row_numbers(match):
            return replace(self, judgments=match.judgments)._match_by_id(match.run)

        rows = self._select_scored_rows(name, len(scores))
        differs = np.zeros(len(scores), bool)
        if run is not None:
            query_indices = judgments.find_queries(run.qids)[run.query_indices]
            differs |= query_indices != judgments.query_indices[rows]
        label_name = table.find_column(options.label or "label")
        if label_name and label_name != run_table.find_score_column():
            labels = table.read_numbers(label_name).clip(0)
            differs |= np.abs(labels - judgments.values[rows].clip(0)) > 1e-4
        if differs.any():
            reason = f"is not that row of {judgments.name}; {ID_OPTIONS_HINT}"
            table.reject_row(differs.argmax(), reason)
        if not self.settings.row_order:
            checked_names = qid_name, run_table.find_score_column()
            validate_row_order(table, scores, judgments, rows, checked_names)
            validate_pandas_index(source, judgments)
        return self._match_by_row(name, scores)

    def _select_scored_rows(self, name: str, score_count: int) -> np.ndarray:
        """Return all rows; or the judged ones, if the scoring tool received only those."""
        judged_rows, row_count = np.flatnonzero(self.judgments.values >= 0), len(self.judgments)
        validate_score_count(self.judgments, name, score_count, row_count, len(judged_rows))
        return judged_rows if score_count < row_count else np.arange(row_count)

    def _create_judgments(
        self, labels: np.ndarray, lengths: np.ndarray, pool: Judgments | None = None
    ) -> Judgments:
        settings = self.settings
        return Judgments(
            labels.clip(0), lengths, settings.convention, pool, settings.relevance_level
        )

    def _match_by_row(self, name: str, scores: np.ndarray) -> MatchedRun:
        rows = self._select_scored_rows(name, len(scores))
        query_indices, labels = self.judgments.query_indices[rows], self.judgments.values[rows]
        order, lengths = np.argsort(query_indices, stable=True), np.bincount(query_indices)
        judgments = self._create_judgments(labels[order], lengths[lengths > 0])
        return MatchedRun(
            [self.judgments.qids[index] for index in np.flatnonzero(lengths).tolist()],
            judgments.rank_by(scores[order]),
            unjudged_documents=int((labels < 0).sum()),
        )

    def _match_by_id(self, run: Entries) -> MatchedRun:
        judgments, convention = self.judgments, self.settings.convention
        judged_indices = judgments.find_queries(run.qids)
        if judged_indices.max() < 0:
            raise InputError(
                f"{run.name}: none of its qids, such as {run.qids[0]!r}, is in {judgments.name}, "
                f"which has {judgments.qids[0]!r}"
            )
        query_indices, ids, scores = judged_indices[run.query_indices], run.document_ids, run.values
        if judged_indices.min() < 0 or (query_indices[1:] < query_indices[:-1]).any():
            rows = np.argsort(query_indices, stable=True)[np.count_nonzero(query_indices < 0) :]
            query_indices, ids, scores = query_indices[rows], ids[rows], scores[rows]
        judged_rows, pool_rows = join_rows(judgments, query_indices, ids, run.name)
        if not CONVENTIONS[convention].average_ties:  # Ties then follow the judgments' row order.
            order = np.lexsort((judged_rows, judged_rows == NO_ROW, query_indices))
            judged_rows, ids, scores = judged_rows[order], ids[order], scores[order]
        labels = get_labels(judgments, judged_rows)
        if judged_rows.max() == NO_ROW:
            message = (
                f"{run.name}: none of its documents, such as {ids[0].decode()!r}, is in "
                f"{judgments.name}, which has {judgments.document_ids[0].decode()!r}"
            )
            if judgments.is_dataset:
                raise InputError(
                    f"{message}; ids come from a row's comment, or for tables, {ROW_ORDER_HINT}"
                )
            log_warning(message)  # Qrels may be so sparse that a poor run retrieves none.
        lengths = np.bincount(query_indices, minlength=len(judgments.qids))
        counts = {
            "unranked_queries": int(np.count_nonzero(lengths == 0)),
            "unjudged_queries": int(np.count_nonzero(judged_indices < 0)),
            "unjudged_documents": int(np.count_nonzero(labels < 0)),
        }
        skips_unranked = CONVENTIONS[convention].skip_unranked_queries
        if counts["unranked_queries"] and (self.settings.complete or not skips_unranked):
            offsets = np.cumsum(lengths)[lengths == 0]  # An empty ranking gets one dummy document.
            labels, scores = np.insert(labels, offsets, 0), np.insert(scores, offsets, 0)
            ids, lengths = np.insert(ids, offsets, b""), lengths.clip(1)

        included = np.flatnonzero(lengths)
        pool_rows = pool_rows[lengths[judgments.query_indices[pool_rows]] > 0]
        pool_lengths = np.bincount(judgments.query_indices[pool_rows])[included]
        pool = self._create_judgments(judgments.values[pool_rows], pool_lengths)
        retrieved = self._create_judgments(labels, lengths[included], pool)
        qids = [judgments.qids[index] for index in included.tolist()]
        return MatchedRun(qids, retrieved.rank_by(scores, ids), **counts)


def _is_headerless(source: Any) -> bool:
    """TREC runs are often named .tsv, and files of bare scores .csv."""
    if not is_path(source) or get_suffix(source) not in CSV_SUFFIXES:
        return False
    tokens, *_ = trec.read_first_lines(source, 1) or [[]]
    ends_in_number = len(tokens) in (1, 3) and bool(NUMBER_PATTERN.fullmatch(tokens[-1]))
    return ends_in_number or trec.is_run_line(tokens)
