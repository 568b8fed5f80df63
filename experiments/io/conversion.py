"""Converts ranking data of any size to a directory that the readers memory-map."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from experiments.console.options import get_option_values, pop_settings, reject_unused_options
from experiments.data import features
from experiments.data.dataset import QueryDataset
from experiments.data.feature_buffer import collect_features
from experiments.data.folds import FoldedDataset
from experiments.data.spill import SPILL_DIRECTORY
from experiments.errors import InputError
from experiments.io.converted import FILE_NAME, get_conversion_options
from experiments.io.dataset_file import write_dataset_file
from experiments.io.folds import has_fold_layout, load_folds
from experiments.io.settings import TrainingReadSettings
from experiments.io.sources import DataSource, read_dataset
from experiments.io.tabular.reader import is_table
from experiments.storage.atomic import FilePath, is_path
from experiments.storage.outputs import OutputDirectory

KIND = "converted dataset"


def convert_dataset(
    data: DataSource, output_directory: FilePath, *, force: bool = False, **options: Any
) -> QueryDataset | FoldedDataset:
    """Write `data` as a memory-mapped dataset, which every reader accepts in place of `data`.

    Args:
        data: A LETOR file, a table, a directory of folds, a frame or `Queries`.
        output_directory: It also holds the temporary files, which are about as large as the result.
        force: Whether to accept a directory with other files, and to replace a modified dataset.
        **options: Those of `TrainingReadSettings`. Without `label`, a table can only be used to
            predict.

    Returns:
        The data that was written; for a directory of folds, with its folds.
    """
    settings, path = pop_settings(TrainingReadSettings, options), Path(output_directory)
    reject_unused_options(options, {"reading data": settings})
    options = {name: value for name, value in get_option_values(settings).items() if value}
    _validate_directory(path, data, force)
    outputs = OutputDirectory(path, KIND)
    outputs.validate([FILE_NAME], inputs=[data], force=force)
    has_labels = bool(settings.label) or not is_table(data, bool(settings.qid))
    converted: QueryDataset | FoldedDataset
    with outputs.lock(), SPILL_DIRECTORY.set(path):
        if has_fold_layout(data):
            converted = load_folds(data, keep_comments=True, **options)
        else:
            dataset = read_dataset(data, keep_comments=True, read_labels=has_labels, **options)
            converted = _narrow_features(dataset)
        source = {"options": get_conversion_options(data) | options, "has_labels": has_labels}
        with outputs.open(FILE_NAME) as file:
            write_dataset_file(file, converted, source)
    return converted


def _validate_directory(path: Path, data: DataSource, force: bool) -> None:
    """A converted dataset takes precedence over any other data in its directory."""
    if not path.is_dir():
        return
    if is_path(data) and Path(data).resolve() == path.resolve():
        raise InputError(f"{path}: is also the input; name another directory")
    names = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")]
    if names and FILE_NAME not in names and not force:
        raise InputError(
            f"{path}: holds other files, such as {min(names)}; name a new or empty directory, or "
            "pass --force"
        )


def _narrow_features(dataset: QueryDataset) -> QueryDataset:
    """Return a large float64 matrix in the representation that a LETOR file of its size has."""
    matrix = dataset.features
    is_float64 = isinstance(matrix, np.ndarray) and matrix.dtype == np.float64
    if not is_float64 or dataset.row_count * dataset.feature_count <= features.MAX_FLOAT64_CELLS:
        return dataset
    return replace(dataset, features=collect_features(dataset.iter_feature_blocks()))
