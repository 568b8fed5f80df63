"""A frozen ResNet that turns image files into sparse feature vectors."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from experiments.similarity.images.model import ImageModel


@dataclass(frozen=True)
class Backbone:
    """An image model, and the (embedding_dim,) mean of its embeddings of the training images."""

    model: ImageModel
    mean: np.ndarray

    def compute_features(self, embeddings: np.ndarray) -> csr_array:
        """Return max(embeddings - mean, 0), which is sparse and non-negative, like blob counts."""
        return csr_array(np.maximum(embeddings - self.mean, 0))
