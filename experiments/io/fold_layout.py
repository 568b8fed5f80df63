"""Finds the files of folds in a directory. docs/formats.md lists the accepted layouts."""

import re
from pathlib import Path

from experiments.data.folds import FOLD_COUNT
from experiments.errors import InputError
from experiments.io.compression import FORMAT_BY_SUFFIX
from experiments.io.converted import is_converted
from experiments.io.json_files import JSON_SUFFIXES
from experiments.io.tabular.reader import BINARY_SUFFIXES, CSV_SUFFIXES, WORKBOOK_SUFFIXES, is_table

MAX_DEPTH = 4  # An unpacked archive may have its folds this many levels down.
LETOR_SUFFIXES = (".txt", ".dat", ".svm", ".libsvm", ".svmlight", ".letor")
_SUFFIX_PATTERN = "".join(
    f"({'|'.join(map(re.escape, suffixes))})?"
    for suffixes in (
        LETOR_SUFFIXES + CSV_SUFFIXES + JSON_SUFFIXES + BINARY_SUFFIXES,
        FORMAT_BY_SUFFIX,
    )
)
_FOLD_PATTERN = re.compile(r"fold[ _-]?([0-9]{1,4})", re.I)
_ROLE_WORDS = {  # If several files have one role, those of the earliest entry take precedence.
    "train": ["train|training"],
    "vali": ["vali|valid|validation", "val|validate", "dev|devel|development", "eval"],
    "test": ["test|testing"],
}

type FilesByRole = dict[str, Path]


def is_set_prefix(path: Path) -> bool:
    """Return whether `path`, such as `yahoo/set1`, names one of several sets in a directory."""
    return not path.exists() and path.parent.is_dir() and path.name in _find_sets(path.parent)


def find_data_root(top: Path) -> Path:
    """Return the only directory at or below `top` that holds folds or partitions."""
    if is_set_prefix(top):
        return top
    roots, level = [], [top]
    for _ in range(MAX_DEPTH + 1):
        roots += [path for path in level if find_fold_directories(path) or find_partitions(path)]
        level = [
            path
            for directory in level
            if directory not in roots
            for path in _list_visible(directory)
            if path.is_dir()
        ]
    if not roots:
        raise InputError(
            f"{top}: found no Fold1, Fold2, ... directories with train.txt and test.txt"
        )
    return _get_only_set(top, roots)


def find_partitions(directory: Path) -> list[Path]:
    """Return the files S1 to S5, or [] unless all exist."""
    files = [path for path in _list_visible(directory) if path.is_file()]
    patterns = (rf"(rank\.)?S{k}{_SUFFIX_PATTERN}" for k in range(1, FOLD_COUNT + 1))
    matches = [[p for p in files if re.fullmatch(pattern, p.name, re.I)] for pattern in patterns]
    return list(map(_get_only_file, matches)) if all(matches) else []


def find_fold_directories(directory: Path) -> dict[int, Path]:
    """Return the `FoldK` directories by number. One that has a training file is itself a fold."""
    if is_set_prefix(directory):
        return {1: directory}
    directories: dict[int, Path] = {}
    for path in _list_visible(directory):
        match = _FOLD_PATTERN.fullmatch(path.name)
        if match and path.is_dir() and directories.setdefault(int(match[1]), path) != path:
            raise InputError(f"{directory}: two directories are fold {int(match[1])}; keep one")
    if not directories and _find_sets(directory):
        match = _FOLD_PATTERN.fullmatch(directory.resolve().name)
        return {int(match[1]) if match else 1: directory}
    return directories


def find_fold_files(directory: Path) -> FilesByRole:
    """Return the files of the fold in a directory or under a set prefix. "vali" is optional."""
    if is_set_prefix(directory):
        return _find_sets(directory.parent)[directory.name]
    sets = _find_sets(directory) or {"": {}}
    name = "" if "" in sets else _get_only_set(directory, [directory / n for n in sets]).name
    for role in ("train", "test"):
        if role not in sets[name]:
            raise InputError(f"{directory}: holds no {role}.txt")
    return sets[name]


def _find_sets(directory: Path) -> dict[str, FilesByRole]:
    """Group files by the text around their role: "set1" in `set1.train.txt`, "" in `train.txt`.

    Only the set "" may lack a test file. If it exists, the others are ignored.
    """
    paths = _list_visible(directory)
    matches = {role: _match_role(paths, role) for role in _ROLE_WORDS}
    names = [""] if "" in matches["train"] else matches["train"].keys() & matches["test"]
    return {
        name: {role: _get_only_file(sets[name]) for role, sets in matches.items() if name in sets}
        for name in sorted(names)
    }


def _match_role(paths: list[Path], role: str) -> dict[str, list[Path]]:
    """Return the data files of one role, by the name of their set."""
    files_by_set: dict[str, list[Path]] = {}
    for words in reversed(_ROLE_WORDS[role]):
        pattern = re.compile(
            rf"(rank\.|(?P<prefix>.+)[._-])??({words})([_-]?(set|data))?"
            rf"(?P<postfix>[_-][^.]+|[0-9]+)?{_SUFFIX_PATTERN}",
            re.I,
        )
        matches: dict[str, list[Path]] = {}
        for path in paths:
            if (match := pattern.fullmatch(path.name)) and (files := _list_data(path, pattern)):
                name = f"{match['prefix'] or ''}{match['postfix'] or ''}".lstrip("_-")
                matches.setdefault(name, []).extend(files)
        files_by_set |= matches
    return files_by_set


def _list_data(path: Path, role_pattern: re.Pattern[str]) -> list[Path]:
    """Return `path`, or the data in a directory that is named for its role, as in `train/`."""
    if not path.is_dir() or is_table(path) or is_converted(path):
        return [path]
    files = [file for file in _list_visible(path) if file.is_file()]
    is_fold = _match_role(files, "train") and _match_role(files, "test")
    if is_fold or any(_FOLD_PATTERN.fullmatch(entry.name) for entry in _list_visible(path)):
        return []  # A complete data set in a directory that happens to have such a name.
    if named_files := [file for file in files if role_pattern.fullmatch(file.name)]:
        return named_files
    data_pattern = re.compile(rf"(?!readme)[^.]+{_SUFFIX_PATTERN}", re.I)
    data_files = [file for file in files if data_pattern.fullmatch(file.name)]
    return data_files if len(data_files) == 1 else []


def _list_visible(directory: Path) -> list[Path]:
    return sorted(p for p in directory.iterdir() if not p.name.startswith((".", "__MACOSX")))


def _get_only_set(top: Path, paths: list[Path]) -> Path:
    if len(paths) > 1:
        names = ", ".join(map(str, paths[:12]))
        raise InputError(f"{top}: holds {len(paths)} data sets; name one of them: {names}")
    return paths[0]


def _get_only_file(paths: list[Path]) -> Path:
    """Return the only one of `paths` whose format has the highest precedence."""

    def get_sort_key(path: Path) -> tuple[bool, ...]:
        # A JSON file, a workbook or an archive may be a by-product of the file beside it.
        is_secondary = path.suffix.lower() in (*JSON_SUFFIXES, *WORKBOOK_SUFFIXES, ".zip")
        return path.is_dir(), is_secondary, is_table(path)

    best_key = min(map(get_sort_key, paths))
    first, *others = [path for path in paths if get_sort_key(path) == best_key]
    if others:
        raise InputError(f"{first.parent}: holds both {first.name} and {others[0].name}; keep one")
    return first
