"""Scores data with a model, and writes the scores, the scored table or a TREC run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from experiments.console.log import log_warning
from experiments.data.dataset import QueryDataset
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.io.compression import get_compression, open_compressed, strip_compression_suffix
from experiments.io.letor.sidecars import find_sidecar_files
from experiments.io.settings import TABLE_OPTIONS, ReadRequest
from experiments.io.sources import DataSource
from experiments.io.tabular.ranking import open_ranking_table
from experiments.io.tabular.reader import (
    CSV_SUFFIXES,
    FEATHER_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    is_table,
)
from experiments.io.tabular.table import DataTable
from experiments.io.trec import RUN_KIND, format_dataset_run, format_scores
from experiments.storage.atomic import FilePath, is_path
from experiments.storage.outputs import open_output, validate_output_path
from experiments.training import Model
from experiments.training.scorer import ScoringFunction

SCORES_KIND = "score file"
SCORES_PER_BLOCK = 2**16
TABLE_SUFFIXES = (*CSV_SUFFIXES, *PARQUET_SUFFIXES, *FEATHER_SUFFIXES, ".jsonl", ".ndjson")


def predict(
    scorers: Mapping[str, ScoringFunction],
    model: Model | FilePath,
    data: DataSource,
    *,
    out: FilePath | None = None,
    trec: FilePath | None = None,
    force: bool = False,
    **options: Any,
) -> np.ndarray:
    """Score data, and optionally write the result.

    Args:
        scorers: The scoring code that a model file may name.
        model: A model, or its file.
        data: A file, a frame, a matrix or `Queries`.
        out: A file for the scores, one a line. If it is named like a table, it gets the input's
            columns with a score and a rank.
        trec: A file for a TREC run.
        force: Whether to replace files that hw3 did not write, or that were edited since.
        **options: Those of `ReadSettings`.

    Returns:
        (rows,) float32 scores, in the order of `data`.
    """
    writes_table = out is not None and _is_table_output(out)
    inputs = [model, data, *(find_sidecar_files(data) if is_path(data) else ())]
    if out is not None:
        validate_output_path(out, SCORES_KIND, inputs=[*inputs, trec], force=force)
    if trec is not None:
        validate_output_path(trec, RUN_KIND, inputs=inputs, force=force)

    model = model if isinstance(model, Model) else Model.load(model, scorers)
    schema = model.scaling.schema
    if writes_table and is_table(data, bool(options.get("qid") or schema)):
        given = {name: options[name] for name in options.keys() & TABLE_OPTIONS if options[name]}
        data = open_ranking_table(data, ReadRequest(**given, schema=schema), keep_text=True)
    needs_ids = trec is not None or (writes_table and not isinstance(data, DataTable))
    dataset = model.read(data, keep_comments=needs_ids, **options)
    if trec is not None and dataset.qid_origin == "none":
        raise InputError("a run needs each row's query; name that column with --qid")
    scores = model.score_dataset(dataset, data)
    for message in dataset.describe_irregular_values():
        log_warning(message)

    if trec is not None:
        with _open_compressible_output(trec, RUN_KIND) as file:
            grouped_scores = scores[np.argsort(np.argsort(dataset.get_source_rows()))]
            for block in format_dataset_run(dataset, grouped_scores, model.algo):
                file.write(block)
    if out is not None:
        with _open_compressible_output(out, SCORES_KIND) as file:
            if writes_table:
                from experiments.io.tabular.writer import write_scored_table

                table = data if isinstance(data, DataTable) else _get_id_columns(dataset)
                groups, numeric_names = _get_rank_groups(dataset), schema and schema.numeric_names
                write_scored_table(
                    file, _get_output_suffix(out), table, scores, groups, numeric_names or ()
                )
            else:
                for start in range(0, len(scores), SCORES_PER_BLOCK):
                    file.write(format_scores(scores[start : start + SCORES_PER_BLOCK]).encode())
    return scores


def _get_output_suffix(path: FilePath) -> str:
    return Path(strip_compression_suffix(path)).suffix.lower()


def _is_table_output(path: FilePath) -> bool:
    """Return whether `path` names a table, and raise early if that cannot be written."""
    if _get_output_suffix(path) in WORKBOOK_SUFFIXES:
        raise InputError(f"{path}: a workbook cannot be written; name a .csv file")
    if _get_output_suffix(path) not in TABLE_SUFFIXES:
        return False
    import_extra("pyarrow", "tables")
    return True


def _get_id_columns(dataset: QueryDataset) -> dict[str, list[str]]:
    """Return each row's qid and document id, in the source's order."""
    columns = {
        "qid": np.array(dataset.qids, object)[dataset.query_indices],
        "docid": np.array(dataset.get_document_ids(), object),
    }
    return {name: dataset.to_source_order(values).tolist() for name, values in columns.items()}


def _get_rank_groups(dataset: QueryDataset) -> np.ndarray:
    """Return (rows,): the group within which each row of the source is ranked."""
    if dataset.qid_origin != "none":
        return dataset.to_source_order(dataset.query_indices)
    log_warning("no column holds qids, so all rows are ranked together; --qid names one")
    return np.zeros(dataset.row_count, int)


@contextmanager
def _open_compressible_output(path: FilePath, kind: str) -> Iterator[BinaryIO]:
    """Like `open_output`, compressed according to the suffix. Parquet compresses itself."""
    with open_output(path, kind) as file:
        if get_compression(path) != "zip" and _get_output_suffix(path) in PARQUET_SUFFIXES:
            yield file
        else:
            with open_compressed(file, path) as stream:
                yield stream
