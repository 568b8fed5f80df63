"""A trained image model: a network and its preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import jax
import numpy as np

from experiments.console.progress import show_progress
from experiments.similarity.images.dataset import ImageDataset
from experiments.similarity.images.decoding import Preprocessing
from experiments.similarity.images.resnet import ResNet, embed_batch
from experiments.similarity.images.sources import ImageSource, find_images
from experiments.similarity.parameters import flatten_parameters, restore_network
from experiments.similarity.settings import ImageSettings
from experiments.storage.model_file import Json

MAX_BATCH_PIXELS = 1 << 17


def embed_images(network: ResNet, dataset: ImageDataset, indices: np.ndarray) -> np.ndarray:
    """Return the (indices, embedding_dim) embeddings, decoding one batch of images at a time."""
    batch_size = min(max(1, MAX_BATCH_PIXELS // dataset.preprocessing.size**2), len(indices))
    network, embeddings = jax.device_put(network), []
    with show_progress(len(indices), "image") as advance:
        for start in range(0, len(indices), batch_size):
            batch = np.resize(indices[start : start + batch_size], batch_size)  # Pads the last.
            embeddings.append(np.asarray(embed_batch(network, dataset.load_images(batch))))
            advance(batch_size, "")
    return np.concatenate(embeddings)[: len(indices)]


@dataclass(frozen=True)
class ImageModel:
    """An `EmbeddingModel` of images."""

    network: ResNet
    preprocessing: Preprocessing

    def embed_source(self, source: ImageSource) -> np.ndarray:
        """Return (images, embedding_dim) embeddings of unit norm."""
        dataset = ImageDataset(source, self.preprocessing)
        return embed_images(self.network, dataset, np.arange(len(dataset)))

    def embed_queries(self, paths: Sequence[str]) -> np.ndarray:
        """Return the embeddings of the image files at `paths`."""
        return self.embed_source(ImageSource.from_files(Path(), list(paths)))

    def embed_collection(self, path: Path) -> tuple[list[str], np.ndarray]:
        """Return the names and the embeddings of the images that `find_images` finds at `path`."""
        source = find_images(path)
        return source.names, self.embed_source(source)

    def serialize(self) -> tuple[dict[str, np.ndarray], Json]:
        """Return the arrays and the metadata for a model file."""
        metadata = {"design": self.network.architecture} | self.preprocessing._asdict()
        return flatten_parameters(self.network), metadata

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], metadata: Json) -> Self:
        """Invert `serialize`."""
        network = restore_network(partial(ResNet, metadata["design"]), arrays)
        size = ImageSettings(size=metadata["size"]).size
        return cls(network, Preprocessing(size, metadata["trim"], metadata.get("crop", False)))
