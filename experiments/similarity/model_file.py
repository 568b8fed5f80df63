"""The model file of all three experiments."""

import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from experiments.errors import InputError
from experiments.similarity.dependencies import require_training_libraries
from experiments.similarity.text.model import TextModel
from experiments.storage.atomic import FilePath
from experiments.storage.model_file import Json, load_model, write_model

MODEL_KIND = "similarity"


class EmbeddingModel(Protocol):
    """A model under which an item's score for a query is the dot product of their embeddings."""

    def embed_queries(self, queries: Sequence[str], /) -> np.ndarray:
        """Return (queries, embedding_dim)."""

    def embed_collection(self, path: Path) -> tuple[list[str], np.ndarray]:
        """Return the names of the items at `path`, and their (items, embedding_dim) embeddings."""


@runtime_checkable
class DocumentModel(EmbeddingModel, Protocol):
    """An `EmbeddingModel` whose items are texts."""

    def embed_documents(self, texts: Sequence[str], /) -> np.ndarray:
        """Return (texts, embedding_dim)."""


class SerializableModel(EmbeddingModel, Protocol):
    """An `EmbeddingModel` that hw3 trains."""

    def serialize(self) -> tuple[dict[str, np.ndarray], Json]:
        """Return the arrays and the metadata for a model file."""


class LoadedModel(NamedTuple):
    """The contents of a model file.

    Attributes:
        model: The model.
        synthetic: Whether it was trained on synthetic data.
        fingerprint: A digest of its arrays and metadata, which embedding files record.
    """

    model: EmbeddingModel
    synthetic: bool
    fingerprint: str


def serialize_model(model: SerializableModel, experiment: str, synthetic: bool = False) -> bytes:
    """Return the content of a model file. `experiment` is "text", "images" or "image-text"."""
    arrays, metadata = model.serialize()
    metadata |= {"experiment": experiment, "synthetic": synthetic}
    write_model(buffer := io.BytesIO(), MODEL_KIND, arrays, metadata)
    return buffer.getvalue()


def load_embedding_model(path: FilePath) -> LoadedModel:
    """Read a file from `serialize_model`. Any other file is an `InputError`."""
    arrays, metadata, _ = load_model(path, MODEL_KIND)
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    try:
        model = _deserialize_model(arrays, metadata)
        return LoadedModel(model, metadata["synthetic"], digest.hexdigest())
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path}: a corrupt similarity model ({error})") from error


def _deserialize_model(arrays: dict[str, np.ndarray], metadata: Json) -> EmbeddingModel:
    if metadata["experiment"] == "text":
        return TextModel.deserialize(arrays, metadata)
    require_training_libraries()
    from experiments.similarity.image_text.model import ImageTextModel
    from experiments.similarity.images.model import ImageModel

    model_type = ImageModel if metadata["experiment"] == "images" else ImageTextModel
    return model_type.deserialize(arrays, metadata)
