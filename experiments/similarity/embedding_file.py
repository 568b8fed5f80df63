"""The file that `embed --out` writes and `search` reads.

It is an `.npz` of `embeddings`, `items` as a JSON list, and the fingerprint of the `model`.
Documents add `ids`, another JSON list.
"""

import json
import os
import struct
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.errors import InputError
from experiments.storage.model_file import CORRUPTION_ERRORS
from experiments.storage.outputs import open_output

EMBEDDING_FILE_KIND = "embedding file"
MAX_ITEM_CHARACTERS = 500_000_000  # For all items together. A NumPy string holds little more.
_ZIP_NAME_LENGTH_OFFSET = 26  # In a member's local header; the extra field's length follows it.


class EmbeddedItems(NamedTuple):
    """The embeddings of a collection.

    Attributes:
        items: (items,) texts, or names of images.
        embeddings: (items, embedding_dim).
        ids: (items,) document ids, if the items came from JSON Lines.
    """

    items: list[str]
    embeddings: np.ndarray
    ids: list[str] | None = None


def write_embeddings(path: Path, embedded: EmbeddedItems, fingerprint: str) -> None:
    """Write an embedding file.

    Args:
        path: A path that `validate_output_path` has accepted for `EMBEDDING_FILE_KIND`.
        embedded: The items and their embeddings.
        fingerprint: That of the model.
    """
    items_json = json.dumps(embedded.items, ensure_ascii=False)
    if len(items_json) > MAX_ITEM_CHARACTERS:
        raise InputError(f"{path}: can hold {MAX_ITEM_CHARACTERS:,} characters; split the items")
    ids = {"ids": json.dumps(embedded.ids)} if embedded.ids else {}
    with open_output(path, EMBEDDING_FILE_KIND) as file:
        np.savez(file, embeddings=embedded.embeddings, items=items_json, model=fingerprint, **ids)


def read_embeddings(path: Path, fingerprint: str) -> EmbeddedItems:
    """Return the items and the memory-mapped embeddings that `write_embeddings` wrote.

    Raises:
        InputError: The file is corrupt, or its model's fingerprint is not `fingerprint`.
    """
    try:
        if _map_array(path, "model").item() == fingerprint:
            items = json.loads(_map_array(path, "items").item())
            embeddings = _map_array(path, "embeddings")
            with zipfile.ZipFile(path) as archive:
                has_ids = "ids.npy" in archive.namelist()
            ids = json.loads(_map_array(path, "ids").item()) if has_ids else None
            if embeddings.ndim != 2 or not len(items) == len(ids or items) == len(embeddings):
                raise ValueError(f"expected {len(items)} rows, got shape {embeddings.shape}")
            return EmbeddedItems(items, embeddings, ids)
    except FileNotFoundError, PermissionError:
        raise
    except (*CORRUPTION_ERRORS, struct.error) as error:
        raise InputError(
            f"{path}: not a file from `embed --out`, a corrupt one, or one without a model "
            "fingerprint; embed the items again"
        ) from error
    raise InputError(f"{path}: was made by another model; embed the items again with this one")


def _map_array(path: Path, name: str) -> np.ndarray:
    """Verify one array of an `.npz`, and memory-map it. `np.load` would copy all of it."""
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        member = archive.getinfo(f"{name}.npy")
        file.seek(member.header_offset + _ZIP_NAME_LENGTH_OFFSET)
        file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
        content = np.memmap(path, np.uint8, "r", file.tell(), member.file_size)
        if zlib.crc32(content.data) != member.CRC:
            raise ValueError(f"the checksum of {name} differs")
        np.lib.format.read_magic(file)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind not in "fU":
            raise ValueError(f"expected floats or text in {name}, got {dtype}")
        return np.memmap(path, dtype, "r", file.tell(), shape, "F" if is_fortran_order else "C")
