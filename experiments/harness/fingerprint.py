"""Fingerprints of the code and the data behind a result, so that a stale result is never reused."""

import ast
import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.features import SparseRows, narrow_precision, resize_columns
from experiments.data.folds import FoldedDataset
from experiments.data.schema import Schema
from experiments.data.time_splits import TIME_EXTRA
from experiments.harness.continuation import get_initial_model
from experiments.metrics.qrels import Qrels
from experiments.training import Learner

PACKAGE_DIRECTORY = Path(__file__).parent.parent
TRAINING_PACKAGES = ("io", "data", "metrics", "training", "rankers", "harness")


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """The digests of one experiment. Each is computed once, when it is first needed.

    Attributes:
        definitions: The functions and classes whose modules are the program.
        learners: The algorithms.
        folds: The data.
        judgments: The qrels, if any.
        baselines: Each baseline's (rows,) scores, by name.
    """

    definitions: Sequence[Callable]
    learners: Sequence[Learner]
    folds: FoldedDataset
    judgments: Qrels | None = None
    baselines: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def code(self) -> list[str]:
        """The digest of the program, and then that of each learner's training step."""
        steps = [learner.compute_fingerprint() for learner in self.learners]
        return [compute_code_fingerprint(self.definitions), *steps]

    @cached_property
    def data(self) -> str:
        """The digest of the features, the labels and the folds."""
        return compute_data_fingerprint(self.folds)

    @cached_property
    def optional_inputs(self) -> dict[str, str]:
        """The digests of the inputs that an experiment may lack, by the name of their option."""
        dataset, digests = self.folds.dataset, {}
        if dataset.weights is not None:
            digests["weight"] = _digest_arrays(dataset.weights)
        if TIME_EXTRA in dataset.extras:
            digests["split_by"] = _digest_arrays(dataset.extras[TIME_EXTRA])
        if self.judgments:
            judged = self.judgments.judge(dataset, np.arange(len(dataset))).judgments
            entries = self.judgments.entries
            digests["qrels"] = _digest_arrays(judged.labels, entries.query_indices, entries.values)
        if model := get_initial_model(self.learners):
            digests["init_model"] = _digest_arrays(*map(np.asarray, model.serialize()[0].values()))
        if self.baselines:
            names = np.array(list(self.baselines))
            digests["baseline"] = _digest_arrays(names, *self.baselines.values())
        return digests

    def combine(self) -> str:
        """Return all the digests as one text, which identifies a checkpoint."""
        return f"{self.code} {self.data} {self.optional_inputs}"


def _digest_arrays(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def compute_code_fingerprint(definitions: Iterable[Callable]) -> str:
    """Digest the training packages, and the modules of `definitions` without their comments."""
    digest = hashlib.sha256()
    for package in TRAINING_PACKAGES:
        for path in sorted((PACKAGE_DIRECTORY / package).rglob("*.py")):
            digest.update(path.read_bytes())
    for module in dict.fromkeys(filter(None, map(inspect.getmodule, definitions))):
        with suppress(OSError, TypeError):  # A notebook has no source file.
            digest.update(_normalize_source(inspect.getsource(module)).encode())
    return digest.hexdigest()[:16]


def _normalize_source(source: str) -> str:
    """Return the syntax tree as text, which omits comments, docstrings and formatting."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (
            ast.get_docstring(node)
        ):
            del node.body[0]
    return ast.dump(tree)


def compute_data_fingerprint(data: FoldedDataset) -> str:
    """Digest every feature, label, qid and row order of every fold.

    `compare` matches this value against saved results of every format, so the algorithm is fixed.
    """
    splits = {
        (fold, role): split for fold, roles in data.splits.items() for role, split in roles.items()
    }
    # Queries with distinct content are numbered in the order in which they were loaded.
    query_digests: dict[int, bytes] = {}
    numbers_by_digest: dict[bytes, int] = {}
    query_numbers: dict[tuple[int, str], list[int]] = {}
    for fold_and_role, split in sorted(splits.items(), key=lambda item: item[1].load_order):
        numbers = query_numbers[fold_and_role] = []
        for index in split.indices.tolist():
            if index not in query_digests:
                counts = data.source_feature_counts
                feature_count = split.feature_count if counts is None else int(counts[index])
                query_digests[index] = _digest_query(
                    data.dataset, index, feature_count, split.schema
                )
            query_digest = query_digests[index]
            numbers.append(numbers_by_digest.setdefault(query_digest, len(numbers_by_digest)))
    digest = hashlib.sha256(b"".join(numbers_by_digest))
    for fold, role in sorted(splits):
        split = splits[fold, role]
        rows = split.source_rows
        if rows is None:
            rows = np.arange(data.dataset.lengths[split.indices].sum())
        digest.update(f"{fold} {role} {data.get_qids(fold, role)}".encode())
        digest.update(np.array(query_numbers[fold, role], int).tobytes() + rows.tobytes())
    return digest.hexdigest()[:16]


def _digest_query(
    dataset: QueryDataset, index: int, feature_count: int, schema: Schema | None
) -> bytes:
    rows = dataset.get_row_slice(index)
    features, layout = dataset.features[rows], dataset.schema.digest if dataset.schema else b""
    if schema and dataset.schema:
        features, layout = schema.align(np.asarray(features), dataset.schema), schema.digest
    if isinstance(features, SparseRows):
        layout = np.concatenate([features.offsets, features.columns], dtype=np.int64).tobytes()
        values = features.values
    else:
        values = resize_columns(features, feature_count)
    digest = hashlib.sha256(np.ascontiguousarray(values, np.float32).ravel().data)
    digest.update(dataset.labels[rows].tobytes() + layout)
    if values.dtype == np.float64 and narrow_precision(values).dtype == np.float64:
        digest.update(values.tobytes())
    return digest.digest()
