"""Stores a `QueryDataset` and its folds in an array file, for `convert` and for the cache."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import Features, MixedPrecisionRows, SparseRows
from experiments.data.folds import FoldedDataset, Split
from experiments.data.schema import Schema
from experiments.errors import InputError
from experiments.storage.array_file import ArrayFile, write_array_file

FORMAT = 1
TEXTS_PER_ARRAY = 2**16  # Lists of text are stored as JSON, in arrays of this many elements.


def write_dataset_file(
    file: BinaryIO, data: QueryDataset | FoldedDataset, source: Mapping[str, Any] = {}
) -> None:
    """Write `data` to an empty `file`. `source` is JSON that describes how it was read."""
    dataset = data.dataset if isinstance(data, FoldedDataset) else data
    metadata: dict[str, Any] = {
        "format": FORMAT,
        "source": dict(source),
        "feature_count": dataset.feature_count,
        "max_magnitude": None if np.isnan(dataset.max_magnitude) else dataset.max_magnitude,
        "schema": dataset.schema and asdict(dataset.schema),
        "qid_origin": dataset.qid_origin,
        "has_all_columns": dataset.has_all_columns,
        "has_comments": dataset.comments is not None,
    }
    arrays = _get_feature_arrays(dataset.features)
    arrays |= {name: getattr(dataset, name) for name in ("labels", "offsets", "weights")}
    arrays |= {"source_rows": dataset.source_rows}
    arrays |= {f"extras/{name}": values for name, values in dataset.extras.items()}
    if isinstance(data, FoldedDataset):
        metadata |= {"synthetic": data.synthetic, "splits": []}
        arrays["source_feature_counts"] = data.source_feature_counts
        for fold, splits in data.splits.items():
            for role, split in splits.items():
                arrays[f"splits/{fold}/{role}/indices"] = split.indices
                arrays[f"splits/{fold}/{role}/source_rows"] = split.source_rows
                schema = split.schema and asdict(split.schema)
                entry = {"feature_count": split.feature_count, "load_order": split.load_order}
                metadata["splits"].append(entry | {"fold": fold, "role": role, "schema": schema})
    comments = dataset.comments if dataset.comments and any(dataset.comments) else []
    present = ((name, array) for name, array in arrays.items() if array is not None)
    texts = chain(_encode_texts("qids", dataset.qids), _encode_texts("comments", comments))
    write_array_file(file, metadata, chain(present, texts))


class DatasetFile(ArrayFile):
    """An open dataset file. Opening it reads only its index. See `ArrayFile` for the arguments."""

    def __init__(self, path: Path, writable: bool = False) -> None:
        super().__init__(path, writable)
        if (file_format := self.metadata.get("format")) != FORMAT:
            raise InputError(
                f"{path}: has dataset format {file_format}, but this version of hw3 reads format "
                f"{FORMAT}; upgrade hw3, or convert the data again"
            )

    @property
    def has_folds(self) -> bool:
        """Whether a `FoldedDataset` was written."""
        return "splits" in self.metadata

    def load_dataset(self, keep_comments: bool, verify_features: bool = False) -> QueryDataset:
        """Return the dataset. No feature is read unless `verify_features` is set."""
        metadata, labels, comments = self.metadata, self.get_array("labels"), None
        if keep_comments and metadata["has_comments"]:
            comments = self._decode_texts("comments") or [""] * len(labels)
        extra_names = (name for name in self.names if name.startswith("extras/"))
        dataset = QueryDataset(
            self._load_features(verify_features),
            labels,
            self.get_array("offsets"),
            self._decode_texts("qids"),
            weights=self._find_array("weights"),
            extras={name.removeprefix("extras/"): self.get_array(name) for name in extra_names},
            comments=comments,
            schema=metadata["schema"] and Schema.from_json(metadata["schema"]),
            source_rows=self._find_array("source_rows"),
            qid_origin=metadata["qid_origin"],
            has_all_columns=metadata["has_all_columns"],
        )
        if not len(dataset.features) == len(labels) == dataset.offsets[-1]:
            self.reject(f"expected {len(labels):,} rows in 'features' and in 'offsets'")
        magnitude = metadata["max_magnitude"]
        return dataset.set_max_magnitude(np.nan if magnitude is None else magnitude)

    def load_folds(self, name: str, dataset: QueryDataset) -> FoldedDataset:
        """Return the folds of this file's `dataset`, under the name `name`."""
        splits: dict[int, dict[str, Split]] = {}
        for entry in self.metadata["splits"]:
            fold, role = entry["fold"], entry["role"]
            splits.setdefault(fold, {})[role] = Split(
                f"{name}, fold {fold} {role}",
                self.get_array(f"splits/{fold}/{role}/indices"),
                entry["feature_count"],
                self._find_array(f"splits/{fold}/{role}/source_rows"),
                entry["load_order"],
                entry["schema"] and Schema.from_json(entry["schema"]),
            )
        feature_counts = self._find_array("source_feature_counts")
        return FoldedDataset(name, dataset, splits, self.metadata["synthetic"], feature_counts)

    def _load_features(self, verify: bool) -> Features:
        values = self.get_array("features", verify)
        if "sparse_columns" in self.names:
            offsets, columns = self.get_array("sparse_offsets"), self.get_array("sparse_columns")
            return SparseRows(offsets, columns, values, self.metadata["feature_count"])
        if "float64_columns" in self.names:
            exact = self.get_array("float64_values", verify)
            return MixedPrecisionRows(values, self.get_array("float64_columns"), exact)
        return values

    def _find_array(self, name: str) -> np.ndarray | None:
        return self.get_array(name) if name in self.names else None

    def _decode_texts(self, prefix: str) -> list[str]:
        arrays = (self.get_array(name) for name in self.names if name.startswith(f"{prefix}/"))
        return list(chain.from_iterable(json.loads(array.tobytes()) for array in arrays))


def _get_feature_arrays(features: Features) -> dict[str, np.ndarray | None]:
    if isinstance(features, SparseRows):
        return {
            "features": features.values,
            "sparse_columns": features.columns,
            "sparse_offsets": features.offsets,
        }
    if isinstance(features, MixedPrecisionRows):
        return {
            "features": features.values,
            "float64_columns": features.float64_columns,
            "float64_values": features.float64_values,
        }
    return {"features": np.asarray(features)}


def _encode_texts(prefix: str, texts: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    for number, start in enumerate(range(0, len(texts), TEXTS_PER_ARRAY)):
        content = json.dumps(list(texts[start : start + TEXTS_PER_ARRAY])).encode()
        yield f"{prefix}/{number}", np.frombuffer(content, np.uint8)
