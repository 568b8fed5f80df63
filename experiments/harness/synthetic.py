"""A seeded substitute for HP2003: find the one home page among about 1,000 retrieved pages.

Each query names a site. Its candidates are that site's home page and inner pages, other sites'
home pages, and unrelated pages. Inner pages match the query's words at least as well as the
home page does, and other home pages are as popular and have URLs as short, so only a combination
of evidence finds the answer. Five latent properties of a page drive 64 noisy features.
"""

import io
import os
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from experiments.console.options import get_option_values
from experiments.data.dataset import QueryDataset
from experiments.data.folds import (
    FOLD_COUNT,
    FoldedDataset,
    assign_roles,
    create_folds,
    partition_consecutively,
)
from experiments.errors import InputError
from experiments.io.folds import SYNTHETIC_MARKER, load_folds
from experiments.io.settings import ReadSettings
from experiments.io.sources import DataSource
from experiments.storage.atomic import FilePath
from experiments.storage.outputs import OutputDirectory
from query import Queries, Query

NAME = "synthetic home-page finding"
DEFAULT_DIRECTORIES = ("data/HP2003", "HP2003")
QUERY_COUNT, FEATURE_COUNT = 150, 64

# The mean of (body match, title match, anchor match, popularity, URL brevity) by type of page.
UNRELATED, INNER, OTHER_HOME, HOME = range(4)
PROFILES = np.array(
    [
        [0.0, 0.0, 0.0, 0.0, 0.0],
        [1.8, 1.5, 0.8, 0.3, 0.0],
        [0.3, 0.4, 0.6, 2.0, 2.2],
        [1.2, 2.0, 2.6, 2.0, 2.2],
    ],
    np.float32,
)


def parts(seed: int = 2003) -> list[Queries]:
    """Generate five partitions of 30 queries from `seed`. Features span [0, 1] in each query."""
    rng = np.random.default_rng(seed)
    # Each feature loads mainly on one latent property. A sixth of the features load on none.
    is_primary = rng.integers(0, 6, FEATURE_COUNT) == np.arange(5)[:, None]
    strengths = rng.uniform(0.6, 1.2, FEATURE_COUNT)
    loadings = (is_primary * strengths + rng.normal(0, 0.08, is_primary.shape)).astype(np.float32)
    is_count = rng.random(FEATURE_COUNT) < 0.5  # Counts have long tails, and are often 0.
    queries = [_generate_query(rng, qid, loadings, is_count) for qid in range(1, QUERY_COUNT + 1)]
    partition_size = QUERY_COUNT // FOLD_COUNT
    return [Queries.of(part) for part in batched(queries, partition_size, strict=True)]


def _generate_query(
    rng: np.random.Generator, qid: int, loadings: np.ndarray, is_count: np.ndarray
) -> Query:
    length = 1000 if rng.random() < 0.95 else int(rng.integers(500, 1000))
    inner_fraction = rng.uniform(0.01, 0.1)
    page_types = rng.choice(3, length, p=[0.95 - inner_fraction, inner_fraction, 0.05])
    home_count = rng.choice(4, p=[0.02, 0.82, 0.12, 0.04])  # Not retrieved, one, or mirrored.
    page_types[rng.choice(length, home_count, replace=False)] = HOME
    latent = PROFILES[page_types] + 0.8 * rng.standard_normal((length, 5), np.float32)
    x = latent @ loadings + 0.7 * rng.standard_normal((length, FEATURE_COUNT), np.float32)
    x = np.where(is_count, np.expm1(0.6 * np.maximum(x, 0)), x).astype(np.float64)
    x -= x.min(axis=0)
    return Query(qid, (x / x.max(axis=0)).round(6), page_types == HOME)


def parse_fold(fold: int | str) -> int | None:
    """Return the number that `--fold` names, or None for "all"."""
    if str(fold).lower() == "all":
        return None
    if not str(fold).isdecimal():
        raise InputError(f"fold must be 'all' or a number, got {fold!r}")
    return int(fold)


def load_or_generate(
    data: DataSource, fold: int | str, settings: ReadSettings, **request: Any
) -> FoldedDataset:
    """Load or generate the folds of a cross-validation.

    Args:
        data: A data source, ready-made folds, or "synthetic". None selects HP2003 if it is in one
            of the `DEFAULT_DIRECTORIES`, and otherwise the synthetic set.
        fold: A fold's number, or "all".
        settings: How to read files.
        **request: The other fields of `ReadRequest`.

    Returns:
        The folds.
    """
    number = parse_fold(fold)
    if isinstance(data, FoldedDataset):
        return data
    if data is None:
        data = next(filter(os.path.isdir, DEFAULT_DIRECTORIES), "synthetic")
    if isinstance(data, str) and data == "synthetic" and not os.path.exists(data):
        datasets = [partition.to_dataset() for partition in parts()]
        dataset, partitions = QueryDataset.concatenate(datasets), partition_consecutively(datasets)
        return create_folds(NAME, dataset, number, partitions, synthetic=True)
    return load_folds(data, number, **get_option_values(settings), **request)


def write_folds(directory: FilePath, force: bool = False) -> None:
    """Write the set as `directory/Fold1..5/{train,vali,test}.txt`, marked as synthetic."""
    path, output = Path(directory), OutputDirectory(Path(directory), "synthetic data file")
    if not force and path.exists() and any(path.iterdir()) and not output.list_files():
        raise InputError(f"{path}: is not empty; name another directory, or pass --force")
    texts = []
    for partition in parts():
        text = io.StringIO()
        for query in partition:
            query.write_to(text)
        texts.append(text.getvalue())
    files = {SYNTHETIC_MARKER: [f"These folds are {NAME} data, not HP2003.\n"]} | {
        f"Fold{fold}/{role}.txt": assigned
        for fold in range(1, FOLD_COUNT + 1)
        for role, assigned in assign_roles(texts, fold).items()
    }
    output.validate(files, force=force)
    for name, assigned in files.items():
        output.write(name, "".join(assigned))
