"""A minimal LETOR reader and NDCG@10 for the baselines, independent of hw3."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

HIDDEN_UNITS = 200
ROLES = ("train", "vali", "test")

type QueryList = list[tuple[np.ndarray, np.ndarray]]  # Each query's features and labels.
type Scorer = Callable[[np.ndarray], np.ndarray]


def read_queries(path: Path) -> QueryList:
    """Read a LETOR file in which every row lists every feature."""
    text = path.read_bytes().replace(b":", b" ")
    field_count = len(text[: text.index(b"\n")].partition(b"#")[0].split())
    row_type = np.dtype(
        [("label", "f4"), ("qid", "i8"), ("features", "f4", (field_count - 3) // 2)]
    )
    table = np.loadtxt(io.BytesIO(text), usecols=[0, *range(2, field_count, 2)], dtype=row_type)
    offsets = np.flatnonzero(np.diff(table["qid"])) + 1
    return [(rows["features"].copy(), rows["label"].copy()) for rows in np.split(table, offsets)]


def concatenate_queries(queries: QueryList) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Return the flat features, the flat labels and the queries' lengths."""
    features, labels = zip(*queries, strict=True)
    return np.concatenate(features), np.concatenate(labels), list(map(len, labels))


def compute_mean_ndcg(score: Scorer, queries: QueryList) -> float:
    """Return the mean NDCG@10. A query with no relevant document scores 0."""
    values = []
    for features, labels in queries:
        gains, discounts = 2**labels - 1, 1 / np.log2(2 + np.arange(min(10, len(labels))))
        ideal_dcg = np.sort(gains)[::-1][:10] @ discounts
        top = np.argsort(-score(features), kind="stable")[:10]
        values.append(gains[top] @ discounts / ideal_dcg if ideal_dcg else 0.0)
    return float(np.mean(values))


def apply_signed_log(features: np.ndarray) -> np.ndarray:
    """Return sign(x) log(1 + |x|)."""
    return np.sign(features) * np.log1p(np.abs(features))
