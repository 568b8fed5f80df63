"""Reading LETOR files and tables within one process, without the cache."""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np

from experiments.benchmarks.cli import main
from experiments.benchmarks.datasets import generate_queries, write_queries
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import compare
from experiments.extras import import_extra
from experiments.io.sources import read_dataset
from query import Query

FEATURE_COUNT = 50


def _call_library(module: str, function: str, *arguments: object, **options: object) -> object:
    """Call `module.function`. The import is lazy, so a missing library skips only its row."""
    return getattr(import_module(module), function)(*arguments, **options)


def _write_letor_files(inputs: Inputs) -> Iterator[tuple[str, Path]]:
    """Yield descriptions and files. Each file replaces the previous one."""
    path, rng = inputs.temporary_directory / "rows.txt", np.random.default_rng(0)
    yield "2,000 rows", write_queries(path, generate_queries([20] * 100, 3, 46))
    queries = generate_queries([24] * inputs.scale_count(2000), 5, 700, density=0.1)
    yield (
        f"{24 * len(queries):,} rows that list 70 of 700 features",
        write_queries(path, queries, sparse=True),
    )
    shape, labels = (1000, FEATURE_COUNT), rng.integers(0, 5, 1000)
    for query_count in (10, inputs.scale_count(100, 1)):
        for kind, values in {
            "in [0, 1]": rng.random(shape),
            "raw": rng.normal(0, 10, shape),
        }.items():
            write_queries(path, (Query(qid, values.round(6), labels) for qid in range(query_count)))
            yield f"{1000 * query_count:,} rows of {FEATURE_COUNT} features, {kind}", path
    folds = inputs.get_long_folds()
    yield f"{folds.name}, one training file", folds / "Fold1/train.txt"


def measure_letor(inputs: Inputs) -> Iterator[Row]:
    """Read LETOR files of several shapes."""
    warnings.filterwarnings("ignore", ".*Text file input")  # XGBoost deprecates its parser.
    with patch.dict(os.environ, HW3_CACHE="off"):
        for job, path in _write_letor_files(inputs):
            svmlight = partial(_call_library, "sklearn.datasets", "load_svmlight_file", path)
            baselines = {
                "scikit-learn": svmlight,
                "XGBoost": partial(_call_library, "xgboost", "DMatrix", f"{path}?format=libsvm"),
            }
            yield from compare(
                f"LETOR, {job}", partial(read_dataset, path), baselines, repeats=inputs.repeats
            )


def measure_tables(inputs: Inputs) -> Iterator[Row]:
    """Read tables with text qids. The baselines only create a frame, and do not group its rows."""
    rng = np.random.default_rng(0)
    for row_count in (10_000, inputs.scale_count(1_000_000)):
        columns: dict[str, np.ndarray] = {
            "query": np.char.add("q", (np.arange(row_count) // 20).astype(str)),
            "label": rng.integers(0, 5, row_count),
        }
        columns |= {f"f{k}": rng.normal(0, 10, row_count).round(6) for k in range(FEATURE_COUNT)}
        table = import_extra("pyarrow", "tables").table(columns)
        for suffix, writer in {"parquet": "write_table", "csv": "write_csv"}.items():
            _call_library(
                f"pyarrow.{suffix}",
                writer,
                table,
                path := inputs.temporary_directory / f"t.{suffix}",
            )
            baselines = {
                name: partial(_call_library, name.lower(), f"read_{suffix}", path)
                for name in ("pandas", "Polars")
            }
            read = partial(read_dataset, path, qid="query", label="label")
            job = f"{suffix}, {row_count:,} rows of {FEATURE_COUNT} features"
            with patch.dict(os.environ, HW3_CACHE="off"):
                yield from compare(job, read, baselines, repeats=inputs.repeats)


if __name__ == "__main__":
    main("loading", "tables")
