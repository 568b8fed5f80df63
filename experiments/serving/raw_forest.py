"""What all tree formats share: a forest's raw columns, and feature names that a format accepts."""

from collections.abc import Callable
from itertools import count

import numpy as np

from experiments.errors import InputError
from experiments.training import Model

MAX_FEATURES = 2**20  # Each format names every feature.
METADATA_KEY = "hw3_metadata"


def get_raw_columns(model: Model) -> np.ndarray:
    """Return the raw column of each of the trees' inputs, which are a subset on sparse data.

    Raises:
        InputError: The trees take scaled features, or there are more than `MAX_FEATURES`.
    """
    scaling = model.scaling
    if scaling.method not in ("raw", "none"):
        raise InputError(
            f"these trees were trained on features scaled by {scaling.method!r}, which the tree "
            "formats cannot represent; export to a name ending in .onnx, or train again"
        )
    if model.feature_count > MAX_FEATURES:
        raise InputError(
            f"the file would name {model.feature_count:,} features, and the limit is "
            f"{MAX_FEATURES:,}; export to a name ending in .onnx"
        )
    return np.arange(model.feature_count) if scaling.columns is None else scaling.columns


def make_feature_names(model: Model, sanitize_name: Callable[[str], str] = str) -> list[str]:
    """Return a unique name for each raw feature. `sanitize_name` leaves a valid name unchanged."""
    originals = list(map(model.get_feature_name, range(model.feature_count)))
    if not model.scaling.schema:
        return [f"feature_{number}" for number in originals]
    names, used = [], set(originals)
    for original in originals:
        name = stem = sanitize_name(original)
        if name != original:
            suffixes = count(1)
            while name in used:
                name = f"{stem}_{next(suffixes)}"
            used.add(name)
        names.append(name)
    return names
