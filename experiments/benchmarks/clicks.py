"""The click commands, and with --peers the fitting of click models against PyClick and CLAX."""

import gzip
import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import (
    BASELINE_DIRECTORY,
    compare,
    create_hw3_command,
    run_process,
)
from experiments.clicks import models
from experiments.clicks.logs import format_page, read_pages
from experiments.clicks.settings import Fitting
from experiments.extras import import_extra

PERPLEXITY_MARGIN = 0.001  # Each side fits until it is this close to hw3's default fit.
BASELINE_TIMEOUT_SECONDS = 4  # For one model.


def write_click_log(path: Path, page_count: int, seed: int) -> Path:
    """Write 20 pages of ten results for each query. All seeds share the same documents."""
    rng, document_rng = np.random.default_rng(seed + 1), np.random.default_rng(0)
    with gzip.open(path, "wt", 1, "utf-8") as file:
        for qid in range(-(-page_count // 20)):
            documents = np.argsort(np.arange(20)[None] / 4 - rng.gumbel(size=(20, 20)))[:, :10]
            clicks = rng.random((20, 10)) < document_rng.random(20)[documents] / np.arange(1, 11)
            for ids, page_clicks in zip(
                (documents + 20 * qid).tolist(), clicks.tolist(), strict=True
            ):
                file.write(format_page(str(qid), map(str, ids), page_clicks))
    return path


def write_impression_table(path: Path, impression_count: int, feature_count: int = 20) -> None:
    """Write a CSV or Parquet log: 50 pages of 40 results for each query, from 60 documents."""
    pyarrow, rng = import_extra("pyarrow", "tables"), np.random.default_rng(0)
    module = import_extra(f"pyarrow{path.suffix}", "tables")
    writer_class = module.CSVWriter if path.suffix == ".csv" else module.ParquetWriter
    query_count = -(-impression_count // (50 * 40))

    def create_block(first_query: int) -> Any:
        queries = np.arange(min(250, query_count - first_query)).repeat(50)[:, None]
        features = rng.random((feature_count, queries.max() + 1, 60)).round(3)
        keys = features[1, queries[:, 0]] + 0.1 * rng.gumbel(size=(len(queries), 60))
        documents, positions = np.argsort(-keys)[:, :40], np.arange(1, 41)
        values = features[:, queries, documents]
        columns = {
            "page": 50 * first_query + np.arange(len(queries))[:, None],
            "qid": first_query + queries,
            "docid": 60 * (first_query + queries) + documents,
            "position": positions,
            "click": (rng.random(documents.shape) < values[0] ** 2 / positions).astype(int),
        } | {f"f{number}": column for number, column in enumerate(values, 1)}
        arrays = {n: np.broadcast_to(c, documents.shape).ravel() for n, c in columns.items()}
        return pyarrow.table(arrays)

    blocks = map(create_block, range(0, query_count, 250))
    with writer_class(str(path), (first_block := next(blocks)).schema) as writer:
        for block in chain([first_block], blocks):
            writer.write_table(block)


def measure_large_log(inputs: Inputs) -> Iterator[Row]:
    """Measure the time and the peak memory of `learn --model` and `evaluate` on one large log."""
    count = inputs.scale_count(10_000_000 if inputs.all else 1_000_000, minimum=50_000)
    for suffix in ("csv", "parquet"):
        write = partial(write_impression_table, impression_count=count)
        path = inputs.get_or_generate(f"impressions-{count}.{suffix}", write, scaled=False)
        model_path = inputs.temporary_directory / "clicks.npz"
        jobs = {
            "learn": ("--data", path, "--model", model_path, "--epochs", 5),
            "evaluate": (path, model_path),
        }
        for job, arguments in jobs.items():
            command = create_hw3_command("clicks", job, *arguments)
            yield from compare(f"{job}, {count:,} impressions, {suffix}", command, repeats=1)


def compare_fits(log_name: str, paths: list[Path], inputs: Inputs) -> Iterator[Row]:
    """Time the fit of each model to a test perplexity, without reading or compiling."""
    log, rows, thresholds = read_pages(paths[0]), {}, {}
    test_log = read_pages(paths[1]).numbered_as(log)
    for name, fit in models.FIT_FUNCTIONS.items():
        thresholds[name] = (
            models.measure(fit(log, Fitting()), test_log).perplexity + PERPLEXITY_MARGIN
        )
        fitting = next(
            fitting
            for fitting in (Fitting(rounds=count) for count in range(1, Fitting.rounds + 1))
            if models.measure(fit(log, fitting), test_log).perplexity <= thresholds[name]
        )
        job = f"{log_name}, {name} to perplexity {thresholds[name]:.3f}"
        (rows[name],) = compare(job, partial(fit, log, fitting), repeats=inputs.repeats)
    for library in ("PyClick", "CLAX"):
        arguments = library.lower(), *paths, json.dumps(thresholds), BASELINE_TIMEOUT_SECONDS
        report = run_process(
            [inputs.peers, BASELINE_DIRECTORY / "click_models.py", *arguments]
        ).report
        for name, result in report.items():
            notes = [f"compiling {result['compiling']:.1f} s"] if "compiling" in result else []
            if (result["perplexity"] or 2) > thresholds[name]:
                notes.append("a lower bound: the baseline did not reach the perplexity")
            yield rows[name]._replace(
                baseline=library, baseline_values=[result["seconds"]], notes=", ".join(notes)
            )


def _iter_logs(inputs: Inputs) -> Iterator[tuple[str, list[Path]]]:
    for count in map(inputs.scale_count, (100_000, 1_000_000) if inputs.all else (100_000,)):
        yield (
            f"{count:,} simulated pages",
            [
                write_click_log(inputs.temporary_directory / f"{seed}.tsv.gz", count, seed)
                for seed in (0, 1)
            ],
        )
    directory = inputs.find_public_data("yandex-clicks")
    yield directory.name, [directory / "train.tsv.gz", directory / "test.tsv.gz"]


def measure_clicks(inputs: Inputs) -> Iterator[Row]:
    """Time `fit` on simulated and real logs, and the three learning commands on real data."""
    for name, paths in _iter_logs(inputs):
        yield from compare(f"fit, {name}", create_hw3_command("clicks", "fit", *paths), repeats=1)
        if inputs.peers:
            yield from compare_fits(name, paths, inputs)
    if not inputs.peers:
        yield Row("Fit each model", (), "PyClick, CLAX", status="skipped", notes="needs --peers")
    for job, name in {"learn": "mq2007-85", "online": "mq2008", "federated": "mq2008"}.items():
        command = create_hw3_command("clicks", job, "--data", inputs.find_public_data(name))
        yield from compare(f"{job}, {name}", command, repeats=1)


if __name__ == "__main__":
    main("clicks", "click-log")
