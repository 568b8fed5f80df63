"""Loads the data of a cross-validation, or of a single model, as a `FoldedDataset`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import StackedRows, concatenate_features
from experiments.data.folds import (
    IN_MEMORY_NAME,
    FoldedDataset,
    Split,
    compute_content_key,
    create_folds,
    partition_consecutively,
    select_fold_numbers,
)
from experiments.data.spill import SPILL_DIRECTORY
from experiments.errors import InputError
from experiments.io import fold_layout
from experiments.io.compression import get_compression
from experiments.io.converted import has_converted_folds, is_converted, load_converted_folds
from experiments.io.letor.sidecars import find_sidecar_files
from experiments.io.settings import ReadRequest
from experiments.io.sources import DataSource, get_source_name, is_query_collection, read_dataset
from experiments.io.tabular.reader import is_table
from experiments.storage.atomic import is_path

SYNTHETIC_MARKER = "SYNTHETIC.txt"

type FoldFiles = Mapping[int, Mapping[str, Path]]  # By fold number and role.


def load_folds(data: DataSource, fold: int | None = None, **options: Any) -> FoldedDataset:
    """Load the folds of a cross-validation.

    Args:
        data: A directory of folds or partitions; or one source, which is split into five folds.
        fold: The only fold to load, or None for all.
        **options: The fields of `ReadRequest`.

    Returns:
        The folds.
    """
    path = Path(data).expanduser() if is_path(data) else None
    if path is None or not has_fold_layout(path):
        name = str(data) if path else IN_MEMORY_NAME
        return create_folds(name, _read_judged(path or data, options), fold)
    if is_converted(path):
        return load_converted_folds(path, fold, ReadRequest(**options))
    return _merge_features(_read_fold_directory(str(data), path, fold, options))


def has_fold_layout(data: DataSource) -> bool:
    """Return whether `data` defines its own folds, unlike a single file or table."""
    if not is_path(data):
        return False
    if is_converted(data):
        return has_converted_folds(data)
    return (Path(data).is_dir() or fold_layout.is_set_prefix(Path(data))) and not is_table(data)


def _read_fold_directory(
    name: str, path: Path, fold: int | None, options: Mapping[str, Any]
) -> FoldedDataset:
    root = fold_layout.find_data_root(path)
    synthetic = (root / SYNTHETIC_MARKER).is_file()
    if not (directories := fold_layout.find_fold_directories(root)):
        datasets = [_read_judged(file, options) for file in fold_layout.find_partitions(root)]
        dataset = QueryDataset.concatenate(datasets, copy=False)
        return create_folds(name, dataset, fold, partition_consecutively(datasets), synthetic)
    numbers = select_fold_numbers(directories, fold)
    files = {number: fold_layout.find_fold_files(directories[number]) for number in numbers}
    has_tables = any(is_table(paths["train"], bool(options.get("qid"))) for paths in files.values())
    builder = _FoldBuilder()
    if has_tables or any(is_converted(file) for paths in files.values() for file in paths.values()):
        for number, paths in files.items():
            _add_sources(builder, number, paths, options)
    else:
        _add_letor_files(builder, files, options)
    return builder.build(name, synthetic)


def load_training_data(train: DataSource, vali: DataSource, **options: Any) -> FoldedDataset:
    """Load one model's training and optional validation data, as fold 0."""
    builder = _FoldBuilder()
    sources = {"train": train} if vali is None else {"train": train, "vali": vali}
    _add_sources(builder, 0, sources, options)
    folds = builder.build("training data")
    del builder  # It refers to the blocks, which merging frees.
    return _merge_features(folds)


def _merge_features(folds: FoldedDataset) -> FoldedDataset:
    """Join `StackedRows` if a split spans several blocks. Each block is freed once it is copied."""
    dataset = folds.dataset
    if not isinstance(stacked := dataset.features, StackedRows):
        return folds
    query_blocks = stacked.offsets.searchsorted(dataset.offsets[:-1], "right")
    splits = (split for roles in folds.splits.values() for split in roles.values())
    if not any(np.ptp(query_blocks[split.indices]) for split in splits):
        return folds
    features = concatenate_features(stacked.blocks, stacked.column_count, consume=True)
    return replace(folds, dataset=dataset.replace_attributes(features=features))


class _FoldBuilder:
    """Collects the files of folds. A query that recurs under the same qid is stored once."""

    def __init__(self) -> None:
        self.splits: dict[int, dict[str, Split]] = {}
        self._datasets: list[QueryDataset] = []
        self._locations: list[tuple[QueryDataset, int]] = []  # For each stored query.
        self._indices_by_qid: dict[str, list[int]] = {}

    def add_dataset(self, fold: int, role: str, name: str, dataset: QueryDataset) -> None:
        stored = np.array([self._find_stored(dataset, index) for index in range(len(dataset))])
        is_new = stored < 0
        stored[is_new] = len(self._locations) + np.arange(is_new.sum())
        if is_new.any():
            new_queries = dataset if is_new.all() else dataset.select(np.flatnonzero(is_new))
            self._datasets.append(new_queries)
            for index, qid in enumerate(new_queries.qids):
                self._indices_by_qid.setdefault(qid, []).append(len(self._locations))
                self._locations.append((new_queries, index))
        split = Split(name, stored, dataset.feature_count, dataset.source_rows)
        self.add_split(fold, role, split._replace(schema=dataset.schema))

    def add_split(self, fold: int, role: str, split: Split) -> None:
        load_order = sum(map(len, self.splits.values()))
        self.splits.setdefault(fold, {})[role] = split._replace(load_order=load_order)

    def has_distinct_qids(self, indices: np.ndarray) -> bool:
        locations = map(self._locations.__getitem__, indices.tolist())
        return len({dataset.qids[index] for dataset, index in locations}) == len(indices)

    def build(self, name: str, synthetic: bool = False) -> FoldedDataset:
        dataset = QueryDataset.concatenate(self._datasets, copy=False)
        return FoldedDataset(name, dataset, self.splits, synthetic)

    def _find_stored(self, dataset: QueryDataset, index: int) -> int:
        """Return the index of the same query among the stored ones, or -1."""
        for stored_index in self._indices_by_qid.get(dataset.qids[index], ()):
            other, other_index = self._locations[stored_index]
            if other.schema == dataset.schema and (
                compute_content_key(other, other_index) == compute_content_key(dataset, index)
            ):
                return stored_index
        return -1


def _read_judged(data: DataSource, options: Mapping[str, Any]) -> QueryDataset:
    dataset = read_dataset(data, **options)
    if not len(dataset) or dataset.labels.max() < 0:
        reason = "every row is unjudged" if len(dataset) else "holds no queries"
        raise InputError(f"{get_source_name(data)}: {reason}")
    return dataset


def _read_for_role(role: str, data: DataSource, options: Mapping[str, Any]) -> QueryDataset:
    return _read_judged(data, options).drop_unjudged(keep_ranked=role != "train")


def _add_sources(
    builder: _FoldBuilder, fold: int, sources: Mapping[str, DataSource], options: Mapping[str, Any]
) -> None:
    """Add one fold. Its training data, which comes first, determines the columns and categories."""
    schema = options.get("schema")
    for role, source in sources.items():
        is_grouped = is_query_collection(source)
        role_options = {} if is_grouped and role != "train" else options
        dataset = _read_for_role(role, source, {**role_options, "schema": schema})
        if role == "train":
            schema = dataset.schema
        elif schema and dataset.schema and dataset.schema is not schema:
            features = schema.align(np.asarray(dataset.features), dataset.schema)
            dataset = replace(dataset, features=features, schema=schema)
        elif not schema and dataset.schema:  # The model takes the columns by position.
            if columns := dataset.schema.categorical_columns:
                name = dataset.schema.names[columns[0]]
                raise InputError(f"{name!r} holds text, but the model takes only numbers")
            dataset = replace(dataset, schema=None)
        name = str(source) if is_path(source) else f"the {role} set"
        builder.add_dataset(fold, role, name, dataset)


def _add_letor_files(builder: _FoldBuilder, files: FoldFiles, options: Mapping[str, Any]) -> None:
    """Parse the test files first. In LETOR's layout, the other files are concatenations of them."""
    parsed: dict[Path, Split] = {}

    def can_reuse(path: Path) -> bool:
        has_sidecars = bool(find_sidecar_files(path))
        drops_rows = options.get("negative_labels") == "unjudged"
        return not (has_sidecars or drops_rows or get_compression(path))

    def load(role: str, path: Path) -> Split | QueryDataset:
        components = _find_components(path, list(parsed)) if can_reuse(path) else []
        if splits := [parsed[component] for component in components]:
            indices = np.concatenate([split.indices for split in splits])
            if builder.has_distinct_qids(indices):
                source_rows = splits[0].source_rows if len(splits) == 1 else None
                return Split(str(path), indices, max(s.feature_count for s in splits), source_rows)
        return _read_for_role(role, path, options)

    # Two threads keep the cores busy on files that are too small for the parser's own threads.
    with ThreadPoolExecutor(
        2, initializer=SPILL_DIRECTORY.set, initargs=(SPILL_DIRECTORY.get(),)
    ) as pool:
        for role in ("test", "vali", "train"):
            paths = {number: by_role[role] for number, by_role in files.items() if role in by_role}
            results = pool.map(partial(load, role), paths.values(), buffersize=2)
            for (number, path), result in zip(paths.items(), results, strict=True):
                if isinstance(result, Split):
                    builder.add_split(number, role, result)
                else:
                    builder.add_dataset(number, role, str(path), result)
            if role == "test":
                reusable = {path: number for number, path in paths.items() if can_reuse(path)}
                parsed |= {path: builder.splits[number][role] for path, number in reusable.items()}


def _find_components(path: Path, candidates: Sequence[Path]) -> list[Path]:
    """Return the `candidates` whose concatenation has exactly the bytes of `path`, or []."""
    components, size = [], path.stat().st_size
    with path.open("rb") as file:
        while (offset := file.tell()) < size:
            match = next((c for c in candidates if _matches_at(file, offset, size, c)), None)
            if match is None:
                return []
            components.append(match)
    return components


def _matches_at(file: BinaryIO, offset: int, size: int, candidate: Path) -> bool:
    """Return whether `candidate` occurs at `offset` as complete lines, and seek to its end."""
    file.seek(offset)
    block = b""
    with candidate.open("rb") as candidate_file:
        while expected := candidate_file.read(2**18):
            if (block := file.read(len(expected))) != expected:
                return False
    return block.endswith(b"\n") or file.tell() == size
