"""The model file: named arrays and a JSON header in one `.npz`, for every kind of model."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from experiments.errors import InputError
from experiments.storage.atomic import FilePath
from experiments.storage.outputs import open_output, validate_output_path
from experiments.version import get_versions

FORMAT = 2

type Json = dict[str, Any]

# What zipfile, NumPy and json raise for a corrupt file, depending on the corrupt byte.
CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, KeyError, TypeError, AttributeError, SyntaxError, tokenize.TokenError),
)


class ModelFile(NamedTuple):
    """The contents of a model file."""

    arrays: dict[str, np.ndarray]
    settings: Json
    format: int


def validate_model_path(
    path: FilePath, kind: str, *, inputs: Iterable[object] = (), force: bool = False
) -> None:
    """Raise unless a model of `kind` may be saved to `path`. See `OutputDirectory.validate`."""
    validate_output_path(path, f"{kind} model", inputs=inputs, force=force)


def write_model(
    file: BinaryIO, kind: str, arrays: Mapping[str, ArrayLike], settings: Mapping[str, object]
) -> None:
    """Write a model to an open binary file. Nothing is pickled.

    Args:
        file: The destination.
        kind: The system that can load the model, such as "ranking" or "pamir".
        arrays: The arrays, by name.
        settings: JSON-serializable metadata.
    """
    header = {"format": FORMAT, "kind": kind, "settings": settings, "versions": get_versions()}
    with zipfile.ZipFile(file, "w") as archive:
        # The arguments of np.savez would collide with arrays named `file` or `allow_pickle`.
        for name, array in {**arrays, "header": json.dumps(header)}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def save_model(
    path: FilePath, kind: str, arrays: Mapping[str, ArrayLike], settings: Mapping[str, object]
) -> None:
    """Like `write_model`, for a path that `validate_model_path` has accepted."""
    with open_output(path, f"{kind} model") as file:
        write_model(file, kind, arrays, settings)


def load_model(path: FilePath, kind: str) -> ModelFile:
    """Read a model file of the current or an earlier format.

    Raises:
        InputError: The file is corrupt, has a newer format, or holds another `kind` of model.
    """
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays.pop("header").item())
            if header["format"] <= FORMAT:
                actual_kind, settings = header["kind"], dict(header["settings"])
        except CORRUPTION_ERRORS as error:
            raise InputError(f"{path}: not an hw3 model file, or a corrupt one") from error
    if header["format"] > FORMAT:
        raise InputError(
            f"{path}: saved by a newer hw3 (format {header['format']}; this one reads {FORMAT})"
        )
    if actual_kind != kind:
        raise InputError(f"{path}: expected a {kind} model, got a {actual_kind} model")
    return ModelFile(arrays, settings, header["format"])
