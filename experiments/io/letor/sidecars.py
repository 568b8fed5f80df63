"""The files that LightGBM and XGBoost read next to a data file, such as `train.txt.query`."""

import os
import re
from pathlib import Path

from experiments.console.log import log_warning
from experiments.data.dataset import QueryDataset
from experiments.data.validation import MAX_DOCUMENTS
from experiments.data.weights import attach_weights
from experiments.errors import InputError
from experiments.io.compression import strip_compression_suffix
from experiments.io.trec import read_entries
from experiments.storage.atomic import FilePath

GROUP_SUFFIXES = (".query", ".group")  # A group file lists the queries' sizes.
_UNUSED_REASONS = dict.fromkeys(GROUP_SUFFIXES, "the rows have qids already") | {
    ".position": "position bias is not corrected; `clicks learn` and `clicks evaluate` read it",
    ".init": "training does not start from initial scores",
}
SIDECAR_SUFFIXES = (*_UNUSED_REASONS, ".weight")
_GROUP_SIZE_PATTERN = re.compile(r"([0-9]{1,9})(\.0*)?")


def find_sidecar_files(path: FilePath, suffixes: tuple[str, ...] = SIDECAR_SUFFIXES) -> list[Path]:
    """Return the files whose name is `path`, compressed or not, plus one of `suffixes`."""
    stems = dict.fromkeys((os.fspath(path), strip_compression_suffix(path)))
    names = (stem + suffix for suffix in suffixes for stem in stems)
    return [Path(name) for name in names if os.path.isfile(name)]


def find_group_file(path: FilePath) -> Path | None:
    """Return the group file of the data file `path`, or None."""
    return next(iter(find_sidecar_files(path, GROUP_SUFFIXES)), None)


def find_position_file(path: FilePath) -> Path | None:
    """Return the file with the position at which each row of `path` was shown, or None."""
    return next(iter(find_sidecar_files(path, (".position",))), None)


def read_group_sizes(path: Path, row_count: int) -> list[int]:
    """Read a group file, and validate that its sizes sum to `row_count`."""
    sizes = []
    for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
        if not line.strip():
            continue
        if not (match := _GROUP_SIZE_PATTERN.fullmatch(line.strip())):
            raise InputError(f"{path}, line {line_number}: {line[:40]!r} is not a query size")
        if int(match[1]) > MAX_DOCUMENTS:
            raise InputError(
                f"{path}, line {line_number}: over {MAX_DOCUMENTS:,} documents in a query"
            )
        sizes.append(int(match[1]))
    if sum(sizes) != row_count:
        raise InputError(f"{path}: sizes sum to {sum(sizes)}, not to {row_count} rows")
    return sizes


def apply_weight_file(path: FilePath, dataset: QueryDataset) -> QueryDataset:
    """Return the `dataset` of the file `path` with the weights in `path.weight`, if that exists."""
    for weight_path in find_sidecar_files(path, (".weight",))[:1]:
        weights = read_entries(weight_path, ["WEIGHT"])[0].values
        dataset = attach_weights(dataset, weights, str(weight_path))
        log_warning(f"the queries of {path} are weighted by {weight_path}")
    return dataset


def warn_about_unused_sidecars(path: FilePath, *used_paths: Path | None) -> None:
    """Log a warning for each sidecar file of `path` other than `used_paths`."""
    for sidecar in find_sidecar_files(path, tuple(_UNUSED_REASONS)):
        if sidecar not in used_paths:
            log_warning(f"{sidecar} is not used: {_UNUSED_REASONS[sidecar.suffix]}")
