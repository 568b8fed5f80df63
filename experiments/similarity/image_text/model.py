"""A trained image-text model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array, vstack

from experiments.errors import InputError
from experiments.pamir.corel import count_blobs, is_arff, read_counts
from experiments.pamir.measures import measure
from experiments.pamir.search import parse_query
from experiments.pamir.task import RetrievalTask
from experiments.pamir.weighting import Weighting
from experiments.similarity.image_text.backbone import Backbone
from experiments.similarity.image_text.contexts import BLOCK_ROWS, ContextTransform
from experiments.similarity.image_text.towers import TowerEnsemble, TowerSizes
from experiments.similarity.images.model import ImageModel
from experiments.similarity.parameters import flatten_parameters, restore_network
from experiments.similarity.words import split_words
from experiments.storage.model_file import Json
from experiments.training.compiling import float32_precision


@dataclass(frozen=True)
class ImageTextModel:
    """An `EmbeddingModel` whose items are images, and whose queries are words.

    Attributes:
        ensemble: The towers.
        weighting: The tf-idf of words and of image features.
        context_transform: None for a model of file format 1.
        words: The vocabulary.
        backbone: The feature extractor, if the model takes image files.
    """

    ensemble: TowerEnsemble
    weighting: Weighting
    context_transform: ContextTransform | None
    words: list[str] = field(default_factory=list)
    backbone: Backbone | None = None

    def embed_features(self, images: csr_array) -> np.ndarray:
        """Return the embeddings of (images, features) counts."""
        tower = partial(embed_image_batch, self.ensemble, self.context_transform)
        return _apply_in_blocks(tower, self.weighting.transform_images(images))

    def embed_word_counts(self, queries: csr_array) -> np.ndarray:
        """Return the embeddings of (queries, words) counts."""
        tower = partial(embed_text_batch, self.ensemble)
        return _apply_in_blocks(tower, self.weighting.transform_queries(queries))

    def embed_queries(self, texts: Sequence[str]) -> np.ndarray:
        """Return the embeddings of `texts`. A word outside the vocabulary is an `InputError`."""
        if self.backbone and self.context_transform:  # Its captions were tokenized in this way.
            texts = [" ".join(split_words(text)) for text in texts]
        queries = vstack([parse_query(text, self.words) for text in texts], "csr")
        return self.embed_word_counts(queries)

    def embed_collection(self, path: Path) -> tuple[list[str], np.ndarray]:
        """Return the names and the embeddings of image files, or of an ARFF file's rows."""
        if self.backbone:
            names, embeddings = self.backbone.model.embed_collection(path)
            return names, self.embed_features(self.backbone.compute_features(embeddings))
        if not is_arff(path):
            raise InputError(f"{path}: this model takes feature vectors, in an .arff file")
        attributes, counts = read_counts(path)
        actual, expected = count_blobs(attributes), len(self.weighting.blob_idf)
        if actual != expected:
            raise InputError(f"{path}: expected {expected} blobs, as in the model, got {actual}")
        names = [f"row {row}" for row in range(counts.shape[0])]
        return names, self.embed_features(counts[:, :actual])

    def evaluate_task(self, task: RetrievalTask) -> dict[str, float]:
        """Return PAMIR's metrics: see `experiments.pamir.measures.measure`."""
        images, queries = self.embed_features(task.images), self.embed_word_counts(task.queries)
        return measure(lambda block: block @ images.T, queries, task.relevance)

    def serialize(self) -> tuple[dict[str, np.ndarray], Json]:
        """Return the arrays and the metadata for a model file."""
        members = self.ensemble.members
        arrays = flatten_parameters(self.ensemble) | self.weighting._asdict()
        metadata: Json = {"words": self.words, "loss": members[0].loss, "members": len(members)}
        metadata["backbone"] = None
        if self.context_transform:
            arrays |= self.context_transform._asdict()
        if self.backbone:
            backbone_arrays, metadata["backbone"] = self.backbone.model.serialize()
            arrays |= backbone_arrays | {"feature_mean": self.backbone.mean}
        return arrays, metadata

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], metadata: Json) -> Self:
        """Invert `serialize`."""
        weighting = Weighting(arrays["word_idf"], arrays["blob_idf"])
        input_size, context_transform, backbone = len(weighting.blob_idf), None, None
        if "contexts" in arrays:
            context_transform = ContextTransform(arrays["contexts"], arrays["lengths"])
            input_size += context_transform.contexts.shape[1]
        if metadata["backbone"]:
            image_model = ImageModel.deserialize(arrays, metadata["backbone"])
            backbone = Backbone(image_model, arrays["feature_mean"])
        words, member_count = metadata["words"], metadata["members"]
        embedding_dim, hidden_size = arrays[f"members.{member_count - 1}.output.weight"].shape
        text_hidden_size = len(arrays.get("members.0.phrases.0.weight", ()))
        sizes = TowerSizes(input_size, hidden_size, embedding_dim, len(words), text_hidden_size)
        build_ensemble = partial(TowerEnsemble, member_count, sizes, metadata["loss"])
        ensemble = restore_network(build_ensemble, arrays)
        return cls(ensemble, weighting, context_transform, words, backbone)


@jax.jit
def embed_image_batch(
    ensemble: TowerEnsemble, context_transform: ContextTransform | None, features: Array
) -> Array:
    """Return the members' concatenated embeddings of (images, features) tf-idf vectors."""
    with float32_precision():
        inputs = context_transform.apply(features) if context_transform else features
        return jnp.hstack([member.embed_images(inputs) for member in ensemble.members])


@jax.jit
def embed_text_batch(ensemble: TowerEnsemble, word_weights: Array) -> Array:
    """Return the embeddings of (texts, words) tf-idf vectors, scaled so that scores are means."""
    with float32_precision():
        embeddings = [member.embed_texts(word_weights) for member in ensemble.members]
        return jnp.hstack(embeddings) / len(embeddings)


def _apply_in_blocks(function: Callable[[np.ndarray], Array], rows: csr_array) -> np.ndarray:
    starts = range(0, rows.shape[0], BLOCK_ROWS)
    return np.vstack([function(rows[start : start + BLOCK_ROWS].toarray()) for start in starts])
