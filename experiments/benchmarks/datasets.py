"""Seeded data for timing. None of it is suitable for measuring ranking quality."""

import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from experiments.data.folds import FOLD_COUNT, assign_roles
from query import Queries, Query


def read_partitions(directory: Path) -> list[bytes]:
    """Return the text of `directory`/S1..5.txt.gz."""
    paths = (directory / f"S{number}.txt.gz" for number in range(1, FOLD_COUNT + 1))
    return [gzip.decompress(path.read_bytes()) for path in paths]


def write_folds(directory: Path, partitions: Sequence[bytes]) -> None:
    """Write five partitions as `directory`/Fold1..5/{train,vali,test}.txt."""
    for fold in range(1, FOLD_COUNT + 1):
        (directory / f"Fold{fold}").mkdir(parents=True)
        for role, texts in assign_roles(partitions, fold).items():
            (directory / f"Fold{fold}/{role}.txt").write_bytes(b"".join(texts))


def write_hp_shape(directory: Path, query_count: int) -> None:
    """Write folds in HP2003's format: 1,000 documents a query, 64 features, about one relevant."""
    rng = np.random.default_rng(2003)
    signal = rng.random(64) * (rng.random(64) < 0.3)
    features_format = " ".join(f"{number}:%.6f" for number in range(1, 65))
    row_format = f"%d qid:%d {features_format} #docid = G%02d-%07d\r\n".encode()
    partitions: list[list[bytes]] = [[] for _ in range(FOLD_COUNT)]
    for qid in range(1, query_count + 1):
        length = 1000 if rng.random() < 0.96 else int(rng.integers(300, 1000))
        relevant_count = rng.choice([0, 1, 2, 3, 7], p=[0.04, 0.78, 0.12, 0.05, 0.01])
        labels = rng.permutation(length) < relevant_count
        features = np.exp(rng.normal(size=(length, 64)) + 1.8 * labels[:, None] * signal)
        features = (features - features.min(0)) / np.ptp(features, axis=0)
        partitions[(qid - 1) * FOLD_COUNT // query_count] += [
            row_format % (int(labels[row]), qid, *values, qid % 100, row)
            for row, values in enumerate(features.tolist())
        ]
    write_folds(directory, [b"".join(lines) for lines in partitions])


def write_web_shape(directory: Path, source_directory: Path, query_count: int) -> None:
    """Write {train,vali,test}.txt with MSLR-WEB's query lengths, resampling the source's rows."""
    rows = [
        line.split(b" ", 2) for line in b"".join(read_partitions(source_directory)).splitlines()
    ]
    rng, qid = np.random.default_rng(0), 0
    directory.mkdir()
    for role, fraction in {"train": 0.6, "vali": 0.2, "test": 0.2}.items():
        with (directory / f"{role}.txt").open("wb") as file:
            for _ in range(round(query_count * fraction)):
                qid, length = qid + 1, int(np.clip(rng.lognormal(4.62, 0.58), 1, 1251))
                indices = (rng.integers(len(rows)) + rng.permutation(2 * length)[:length]) % len(
                    rows
                )
                file.writelines(b"%s qid:%d %s\n" % (rows[i][0], qid, rows[i][2]) for i in indices)


def generate_queries(
    lengths: Iterable[int], grade_count: int, feature_count: int = 64, density: float = 1
) -> Queries:
    """Return random queries. With two grades 0.2% of rows are relevant; more grades are uniform."""
    rng, queries = np.random.default_rng(0), []
    for qid, length in enumerate(lengths):
        shape = length, feature_count
        features = rng.random(shape).round(6) * (rng.random(shape) < density)
        labels = (
            rng.integers(0, grade_count, length)
            if grade_count > 2
            else np.arange(length) % 500 == 0
        )
        queries.append(Query(qid, features, rng.permutation(labels)))
    return Queries.of(queries)


def write_queries(path: Path, queries: Iterable[Query], sparse: bool = False) -> Path:
    """Write a LETOR file, without zeros if `sparse`, and return `path`."""
    with path.open("w", encoding="utf-8") as file:
        for query in queries:
            query.write_to(file, sparse)
    return path
