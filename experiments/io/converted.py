"""Reads the directories that `convert` writes."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from experiments.console.options import get_option_values
from experiments.data.dataset import QueryDataset
from experiments.data.feature_buffer import collect_features
from experiments.data.folds import FoldedDataset, select_fold_numbers
from experiments.data.schema import Schema
from experiments.data.spill import SPILL_DIRECTORY
from experiments.errors import InputError
from experiments.io.dataset_file import DatasetFile
from experiments.io.settings import ReadRequest, TrainingReadSettings
from experiments.storage.atomic import FilePath, is_path

FILE_NAME = "dataset.hw3"


def is_converted(data: object) -> bool:
    """Return whether `data` is the path of a directory that `convert` wrote."""
    return is_path(data) and Path(data, FILE_NAME).is_file()


def has_converted_folds(data: object) -> bool:
    """Return whether `data` is a directory that `convert` wrote from a directory of folds."""
    return is_path(data) and is_converted(data) and DatasetFile(Path(data, FILE_NAME)).has_folds


def get_conversion_options(data: object) -> dict[str, Any]:
    """Return the options of reading that were given to `convert`; {} for any other source."""
    if not (is_path(data) and is_converted(data)):
        return {}
    return DatasetFile(Path(data, FILE_NAME)).metadata["source"]["options"]


def read_converted(path: FilePath, request: ReadRequest, writable: bool = False) -> QueryDataset:
    """Memory-map a converted file or table. If `writable`, changes apply to a private copy."""
    file = DatasetFile(Path(path, FILE_NAME), writable)
    if file.has_folds:
        raise InputError(
            f"{path}: holds folds, which --data takes, but one data file is expected here; convert "
            "that file to a directory of its own"
        )
    return _load_dataset(file, str(path), request)


def load_converted_folds(path: FilePath, fold: int | None, request: ReadRequest) -> FoldedDataset:
    """Memory-map a converted directory of folds. `fold` is the only one to return, or None."""
    file = DatasetFile(Path(path, FILE_NAME))
    folds = file.load_folds(str(path), _load_dataset(file, str(path), request))
    return replace(
        folds, splits={n: folds.splits[n] for n in select_fold_numbers(folds.splits, fold)}
    )


def _load_dataset(file: DatasetFile, name: str, request: ReadRequest) -> QueryDataset:
    dataset = file.load_dataset(request.keep_comments)
    _validate_request(request, file.metadata["source"], dataset, name)
    if not request.read_features:
        return dataset.drop_features()
    if not request.read_labels and dataset.labels.min() < 0:  # Every row is to be scored.
        dataset = dataset.replace_attributes(labels=dataset.labels.clip(0))
    return _align_columns(dataset, request.schema) if request.schema else dataset


def _align_columns(dataset: QueryDataset, schema: Schema) -> QueryDataset:
    """Adopt a model's columns and category codes. If they differ, a temporary file has the copy."""
    if not (source := dataset.schema):
        return dataset
    schema.validate_types(source)
    if schema.digest == source.digest:
        return dataset.replace_attributes(schema=schema)
    blocks = (schema.align(np.asarray(block), source) for block in dataset.iter_feature_blocks())
    with SPILL_DIRECTORY.set(Path(tempfile.gettempdir())):
        return replace(dataset, features=collect_features(blocks), schema=schema)


def _validate_request(
    request: ReadRequest, source: dict[str, Any], dataset: QueryDataset, name: str
) -> None:
    """The options of reading took effect during conversion, so they can only be repeated."""
    if request.read_labels and not source["has_labels"]:
        raise InputError(f"{name}: has no labels; convert the table with --qid and --label")
    stored = TrainingReadSettings(**source["options"])
    # A model passes on these two options, even to data that they do not affect.
    is_irrelevant = {
        "zero_based": dataset.schema is not None or not request.read_features,
        "negative_labels": not (stored.negative_labels and request.read_labels),
    }
    for option, expected in get_option_values(stored).items():
        actual = getattr(request, option)
        if actual and actual != getattr(stored, option) and not is_irrelevant.get(option):
            raise InputError(
                f"{name}: was converted with {option}={expected!r}, but is read with "
                f"{option}={actual!r}; omit the option, or convert the data again with it"
            )
    is_matched_by_position = dataset.schema and not request.schema and request.read_features
    if is_matched_by_position and request.feature_count not in (None, dataset.feature_count):
        raise InputError(
            f"{name}: the model takes {request.feature_count} unnamed features, in order, but "
            f"there are {dataset.feature_count}"
        )
