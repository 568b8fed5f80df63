"""Reads labelled pairs of texts from tables."""

import math
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.io.tabular.table import DataTable
from experiments.similarity.settings import PairTableSettings
from experiments.similarity.split_files import (
    find_split_file,
    open_split_file,
    read_text_column,
    require_columns,
    select_columns,
)
from experiments.similarity.text.pairs import PairDataset, TextPairs

_TEXT_PREFIXES = ("question", "question ", "sentence", "sentence ", "text", "text ", "q")
PAIR_COLUMNS = (  # As Quora, GLUE, MSRP and SICK name them.
    (*(f"{prefix}1" for prefix in _TEXT_PREFIXES), "#1 String", "sentence_A"),
    (*(f"{prefix}2" for prefix in _TEXT_PREFIXES), "#2 String", "sentence_B"),
    ("is_duplicate", "isDuplicate", "duplicate", "label", "quality", "relatedness_score", "score"),
)
DEV_SPLIT_NAMES = ("dev", "val", "vali", "valid", "validation", "trial")
BOOLEAN_LABELS = {"true": True, "yes": True, "false": False, "no": False}
DEFAULT_SETTINGS = PairTableSettings()


def read_pairs(path: Path, settings: PairTableSettings = DEFAULT_SETTINGS) -> TextPairs:
    """Read every row of a table. A row with an empty text is kept, with a warning."""
    return _parse_pairs(_open_pair_file(path, settings), settings)


def load_pair_dataset(
    path: Path, settings: PairTableSettings = DEFAULT_SETTINGS, seed: int = 0
) -> PairDataset:
    """Read the train, dev and test pairs.

    Args:
        path: A directory with a file for each split, or the training file.
        settings: How to read the files.
        seed: For a split that is missing or has no labels, a tenth of train is held out at random.

    Returns:
        The dataset.
    """
    train_path: Path | None = path
    dev_path = test_path = None
    if path.is_dir():
        train_path, test_path = find_split_file(path, "train"), find_split_file(path, "test")
        dev_path = find_split_file(path, *DEV_SPLIT_NAMES)
    if train_path is None:
        raise InputError(f"{path}: holds no train.csv or train.tsv")
    train, splits = read_pairs(train_path, settings), {}
    for name, split_path in (("test", test_path), ("dev", dev_path)):
        table = _open_pair_file(split_path, settings) if split_path else None
        if table is not None and not _is_unlabelled(table, settings):
            splits[name] = _parse_pairs(table, settings)
            continue
        train, splits[name] = _hold_out_pairs(train, seed, train_path)
        reason = f"{split_path} has no labels" if split_path else f"no {name} file"
        log_warning(f"{reason}: {len(splits[name]):,} training pairs are held out for {name}")
    paths = tuple(filter(None, (train_path, dev_path, test_path)))
    return PairDataset(path.resolve().name, train, splits["dev"], splits["test"], paths=paths)


def _open_pair_file(path: Path, settings: PairTableSettings) -> DataTable:
    def is_label(cell: str) -> bool:
        return _parse_label(cell, settings.label_threshold) is not None

    columns = select_columns(settings, PAIR_COLUMNS)
    return open_split_file(path, settings, columns[2], columns, is_label)


def _is_unlabelled(table: DataTable, settings: PairTableSettings) -> bool:
    """Return whether the table has the two texts but no label, as GLUE's test files do."""
    first, second, label = (table.find_column(*a) for a in select_columns(settings, PAIR_COLUMNS))
    return bool(first and second and not label)


def _parse_pairs(table: DataTable, settings: PairTableSettings) -> TextPairs:
    *text_names, label_name = require_columns(table, select_columns(settings, PAIR_COLUMNS))
    first_texts, second_texts = (read_text_column(table, name) for name in text_names)
    rows, threshold = [], settings.label_threshold
    cells = zip(first_texts, second_texts, table.read_strings(label_name), strict=True)
    for index, (first, second, label) in enumerate(cells):
        if (is_duplicate := _parse_label(label, threshold)) is None:
            binary = "0 or 1 (for grades, add --label-threshold)"
            expected = binary if threshold is None else "a number"
            table.reject_row(index, f"the label must be {expected}, got {label[:40]!r}")
        rows.append((first, second, is_duplicate))
    if empty_rows := [index for index, row in enumerate(rows) if not (row[0] and row[1])]:
        log_warning(
            f"{table.locate_row(empty_rows[0])}: a text is empty; such rows are kept "
            f"({len(empty_rows)} in this file)"
        )
    return TextPairs.from_rows(rows)


def _parse_label(cell: str, threshold: float | None) -> bool | None:
    """Return whether a label means a duplicate, or None if `cell` is not a valid label."""
    cell = cell.strip('"').casefold()
    try:
        grade = float(BOOLEAN_LABELS.get(cell, cell.replace(",", ".")))
    except ValueError:
        return None
    if threshold is None:
        return {0.0: False, 1.0: True}.get(grade)
    return grade >= threshold if math.isfinite(grade) else None


def _hold_out_pairs(pairs: TextPairs, seed: int, path: Path) -> tuple[TextPairs, TextPairs]:
    """Return the remaining pairs, and a tenth of the pairs that is stratified by label."""
    size = max(2, math.ceil(len(pairs) / 10))
    try:
        remaining, held_out = train_test_split(
            np.arange(len(pairs)), test_size=size, stratify=pairs.is_duplicate, random_state=seed
        )
    except ValueError as error:
        raise InputError(f"{path}: too few pairs of each label to hold some out") from error
    return pairs.take(np.sort(remaining)), pairs.take(np.sort(held_out))
