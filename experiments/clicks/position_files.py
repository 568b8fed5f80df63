"""Reads a log in LightGBM's format: a LETOR file of clicks, and `FILE.position` next to it."""

from pathlib import Path

import numpy as np

from experiments.clicks import logs
from experiments.clicks.feature_log import FeatureLog
from experiments.clicks.groups import count_by_group, factorize_pairs, find_example_rows
from experiments.clicks.log_tables import find_pages_by_order
from experiments.clicks.settings import MAX_PAGE_LENGTH, LogColumns
from experiments.console.options import get_option_values
from experiments.data.features import Features, SparseRows, take_feature_rows
from experiments.data.text_column import TextColumn
from experiments.errors import InputError
from experiments.io.ids import compute_padded_width, hash_ids
from experiments.io.settings import ReadSettings
from experiments.io.sources import read_dataset
from experiments.storage.atomic import FilePath

HASH_BLOCK_ROWS = 2**14
MAX_QUERY_FRACTION = 0.25  # Of all groups. Above it, equal features do not indicate one query.
MAX_MERGE_ROUNDS = 20


def read_position_log(
    path: FilePath, position_path: Path, columns: LogColumns, settings: ReadSettings
) -> FeatureLog:
    """Read a LETOR file whose rows are impressions, and whose labels above 0 are clicks.

    LightGBM's groups are usually single pages, so equal feature vectors identify a document
    across groups, and groups that share documents count as one query.

    Args:
        path: The LETOR file.
        position_path: The file with each row's position, one a line.
        columns: Only its `first_position` may be set.
        settings: The options for reading `path`.

    Returns:
        The log.
    """
    for name, value in get_option_values(columns).items():
        if value and name != "first_position":
            raise InputError(f"{name} is an option for a table, which {path} is not")
    dataset = read_dataset(path, **get_option_values(settings), uses_positions=True)
    if dataset.weights is not None:
        raise InputError(f"{path}: clicks are weighted by their propensities; remove {path}.weight")
    positions = read_positions(position_path, dataset.row_count)[dataset.get_source_rows()]
    first_position = columns.first_position
    first_position = int(positions.min() > 0) if first_position is None else first_position
    if positions.min() < first_position:
        raise InputError(f"{position_path}: position 0 is below --first-position 1")
    clicks, ranks = (dataset.labels > 0).astype(np.int16), positions - first_position
    logs.validate_click_rate(clicks.mean(), str(path))

    groups = TextColumn(dataset.query_indices, list(dataset.qids))
    identities = _factorize_rows(dataset.features)
    qids = _merge_groups(groups, identities)
    vectors = factorize_pairs(qids.codes, identities)
    is_single_page = factorize_pairs(groups.codes, ranks).max() + 1 == len(ranks)
    return FeatureLog(
        name=str(path),
        qids=qids,
        ranks=ranks.clip(max=MAX_PAGE_LENGTH - 1),
        clicks=clicks,
        features=take_feature_rows(dataset.features, find_example_rows(vectors)),
        vectors=vectors,
        identities=identities,
        pages=groups.codes if is_single_page else find_pages_by_order(groups, ranks),
    )


def read_positions(path: Path, row_count: int) -> np.ndarray:
    """Read a position file, and validate that it has an integer for each of `row_count` rows."""
    lines = TextColumn.from_cells(path.read_text("utf-8-sig", "replace").rstrip().split("\n"))
    positions = []
    for code, line in enumerate(lines.values):
        digits, _, fraction = line.strip().partition(".")
        is_integer = digits.isdecimal() and len(digits) < 10 and not fraction.strip("0")
        if not is_integer or int(digits) > logs.MAX_RANK:
            raise InputError(
                f"{path}, line {np.argmax(lines.codes == code) + 1}: a position must be an "
                f"integer from 0 to {logs.MAX_RANK:,}, got {line.strip()[:40]!r}"
            )
        positions.append(int(digits))
    if len(lines) != row_count:
        raise InputError(
            f"{path}: expected {row_count:,} positions, one for each row, got {len(lines):,}"
        )
    return np.array(positions, np.int16)[lines.codes]


def _merge_groups(groups: TextColumn, identities: np.ndarray) -> TextColumn:
    """Return each row's query: a connected component of the groups that share a feature vector.

    Otherwise the pages of one query would be both trained on and held out.
    """
    # A vector that repeats within a group, such as one of zeros, may identify no document.
    is_repeated = count_by_group(factorize_pairs(groups.codes, identities)) > 1
    is_link = (np.bincount(identities, is_repeated) == 0)[identities]
    link_groups, link_vectors = groups.codes[is_link], identities[is_link]
    roots = np.arange(len(groups.values))
    for _ in range(MAX_MERGE_ROUNDS):  # Each group takes the lowest root among its neighbors.
        vector_roots, previous_roots = np.full(identities.max() + 1, len(roots)), roots.copy()
        np.minimum.at(vector_roots, link_vectors, roots[link_groups])
        np.minimum.at(roots, link_groups, vector_roots[link_vectors])
        if np.array_equal(roots := roots[roots], previous_roots):
            break
    distinct_roots, codes = np.unique_inverse(roots)
    if np.bincount(codes).max() > MAX_QUERY_FRACTION * len(roots):
        return groups
    return TextColumn(codes[groups.codes], [groups.values[root] for root in distinct_roots])


def _factorize_rows(features: Features) -> np.ndarray:
    """Return (rows,) indices that are equal for equal rows. Sorting hashes is faster than rows."""
    starts = range(0, len(features), HASH_BLOCK_ROWS)
    blocks = (features[start : start + HASH_BLOCK_ROWS] for start in starts)
    return np.unique_inverse(np.concatenate(list(map(_hash_rows, blocks))))[1]


def _hash_rows(block: Features) -> np.ndarray:
    """Return a uint64 for each row."""
    if isinstance(block, SparseRows):
        entry_hashes = _hash_rows(np.c_[block.columns, block.values])
        return np.diff(np.r_[np.uint64(0), entry_hashes.cumsum()][block.offsets])
    matrix = np.ascontiguousarray(block)
    byte_count = matrix.itemsize * matrix.shape[1]
    rows = matrix.view(f"S{byte_count}").ravel()
    return hash_ids([rows.astype(f"S{compute_padded_width(byte_count)}", copy=False)], 0)[0]
