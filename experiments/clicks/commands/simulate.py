"""`clicks simulate`: writes a simulated click log."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments.clicks.commands.common import read_judged_dataset
from experiments.clicks.log_tables import DEFAULT_NAMES
from experiments.clicks.logs import format_page
from experiments.clicks.settings import SimulationSettings
from experiments.console.log import log_warning
from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser
from experiments.console.tables import Table
from experiments.data.dataset import QueryDataset
from experiments.errors import InputError
from experiments.io.compression import open_compressed
from experiments.io.ids import escape_ids
from experiments.io.settings import ReadSettings
from experiments.io.tabular.reader import BINARY_SUFFIXES, get_suffix
from experiments.settings.training import LearnerSettings
from experiments.storage.outputs import open_output, validate_output_path

if TYPE_CHECKING:
    from experiments.clicks.simulation import PageBatch

OUTPUT_KIND = "click log"
MAX_TABLE_FEATURES = 10_000


def add_arguments(parser: Parser) -> None:
    out_help = "the log: one line for each page; or, for a .csv, a table with the features"
    parser.add_argument("--data", metavar="FILE", help="judged queries (default: a synthetic set)")
    parser.add_argument("--out", required=True, metavar="LOG_FILE", help=out_help)
    parser.add_settings(SimulationSettings)
    parser.add_settings(LearnerSettings, skip=get_option_values(LearnerSettings).keys() - {"seed"})
    parser.add_common_flags("json", "force", "config")
    parser.add_settings(ReadSettings, title="reading the data")


def run(values: OptionValues) -> None:
    from experiments.clicks import simulation, synthetic, users

    data, path, seed = values["data"], values["out"], pop_settings(LearnerSettings, values).seed
    settings = pop_settings(SimulationSettings, values)
    users.get_user(settings.user)  # Reject an invalid user before any work.
    if get_suffix(path) in BINARY_SUFFIXES:
        raise InputError(f"{path}: a log is written as .tsv, one line for each page, or as .csv")
    inputs = [data, values["config"], settings.logger]
    validate_output_path(path, OUTPUT_KIND, inputs=inputs, force=values["force"])
    if data is None:
        log_warning("no data was given, so this runs on a built-in synthetic set")
        data = synthetic.generate_dataset()
    dataset = read_judged_dataset(data, pop_settings(ReadSettings, values), keep_comments=True)
    totals = {"queries": len(dataset), "pages": 0, "results": 0, "clicks": 0}

    def iter_batches() -> Iterator[PageBatch]:
        for batch in simulation.simulate_dataset_log(dataset, settings, seed):
            totals["pages"] += len(batch.rows)
            totals["results"] += int(batch.mask.sum())
            totals["clicks"] += int(batch.clicks.sum())
            yield batch

    format_log = _format_table if get_suffix(path) == ".csv" else _format_pages
    with (
        open_output(path, OUTPUT_KIND) as file,
        open_compressed(file, path) as stream,
    ):
        for text in format_log(dataset, iter_batches()):
            stream.write(text.encode())
    report = {"log": path, **totals, "settings": get_option_values(settings) | {"seed": seed}}
    summary = f"wrote {path}: {totals['pages']:,} pages with {totals['clicks']:,} clicks"
    print(json.dumps(report) if values["json"] else summary)


def _list_row_qids(dataset: QueryDataset) -> list[str]:
    return [dataset.qids[index] for index in dataset.query_indices.tolist()]


def _format_pages(dataset: QueryDataset, batches: Iterable[PageBatch]) -> Iterator[str]:
    qids, docids = escape_ids(_list_row_qids(dataset)), escape_ids(dataset.get_document_ids())
    for batch in batches:
        columns = batch.rows.tolist(), batch.clicks.tolist(), batch.mask.sum(axis=1).tolist()
        yield "".join(
            format_page(qids[rows[0]], map(docids.__getitem__, rows[:length]), clicks[:length])
            for rows, clicks, length in zip(*columns, strict=True)
        )


def _format_typed(value: float, type_name: str) -> str | None:
    """Write a date or a percentage as one, so that a model of the log expects the same type."""
    if np.isnan(value):
        return None
    return datetime.fromtimestamp(value, UTC).isoformat() if type_name == "date" else f"{value:.8%}"


def _format_table(dataset: QueryDataset, batches: Iterable[PageBatch]) -> Iterator[str]:
    if (count := dataset.feature_count) > MAX_TABLE_FEATURES:
        raise InputError(f"a table has at most {MAX_TABLE_FEATURES:,} features, got {count:,}")
    schema = dataset.schema
    names = schema.names if schema else [f"f{index + 1}" for index in range(count)]
    reserved_names = {name for names in DEFAULT_NAMES.values() for name in names}
    names = [f"{name}_feature" if name.lower() in reserved_names else name for name in names]
    columns: list[Any] = list(np.asarray(dataset.features).T)
    for index, categories in enumerate(schema.categories if schema else ()):
        if categories:
            columns[index] = [None if np.isnan(c) else categories[int(c)] for c in columns[index]]
        elif schema and (type_name := schema.get_type(index).name) in ("date", "percentage"):
            columns[index] = [_format_typed(value, type_name) for value in columns[index].tolist()]
    documents = zip(_list_row_qids(dataset), dataset.get_document_ids(), *columns, strict=True)
    header, *lines = Table(["qid", "docid", *names], list(documents)).to_csv().split("\n")
    yield f"page,position,click,{header}\n"
    first_page = 1
    for batch in batches:
        pages, ranks = batch.mask.nonzero()
        cells = first_page + pages, ranks + 1, batch.clicks[batch.mask], batch.rows[batch.mask]
        results = zip(*(column.tolist() for column in cells), strict=True)
        yield "".join(f"{p},{rank},{click:d},{lines[row]}\n" for p, rank, click, row in results)
        first_page += len(batch.rows)
