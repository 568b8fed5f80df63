"""A trained PAMIR model: scoring, saving and loading."""

from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from experiments.errors import InputError
from experiments.pamir.kernel import MAX_BLOCK_CELLS, compute_rbf_kernel
from experiments.pamir.measures import QueryScorer
from experiments.pamir.settings import PamirSettings
from experiments.pamir.sparse import densify_if_faster
from experiments.pamir.weighting import Weighting, has_unit_rows
from experiments.storage.atomic import FilePath
from experiments.storage.model_file import load_model, save_model

MODEL_KIND = "pamir"
_CSR_ARRAYS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class PamirModel:
    """score(q, p) = q'Wp, or with a kernel q'A k(support, p) (Grangier and Bengio, 2008).

    Attributes:
        weights: W, (words, blobs); or with a kernel A, (words, support images).
        settings: The hyperparameters of its training run.
        support: A kernel model's training images, already weighted.
        weighting: The tf-idf that it applies. With None, queries and images are used as given.
        words: The vocabulary. It is empty for a model trained on matrix files.
        synthetic: Whether it was trained on synthetic data.
    """

    weights: np.ndarray
    settings: PamirSettings
    support: csr_array | None = None
    weighting: Weighting | None = None
    words: list[str] = field(default_factory=list)
    synthetic: bool = False

    @property
    def word_count(self) -> int:
        """The number of columns of a query matrix."""
        return len(self.weights)

    @property
    def blob_count(self) -> int:
        """The number of columns of an image matrix."""
        return (self.weights if self.support is None else self.support).shape[1]

    def scorer(self, pictures: csr_array) -> QueryScorer:
        """Prepare to rank a fixed set of images.

        Args:
            pictures: The images, (images, blobs).

        Returns:
            A function from queries, (queries, words), to their scores, (queries, images).
        """
        _validate_column_count(pictures, self.blob_count, "images", "blobs")
        images = self.weighting.transform_images(pictures) if self.weighting else pictures
        if self.support is None:
            score_weighted = self._create_linear_scorer(images)
        else:
            score_weighted = self._create_kernel_scorer(self.support, images)

        def score(queries: csr_array) -> ArrayLike:
            _validate_column_count(queries, self.word_count, "queries", "words")
            weighting = self.weighting
            return score_weighted(weighting.transform_queries(queries) if weighting else queries)

        return score

    def _create_linear_scorer(self, images: csr_array) -> QueryScorer:
        image_factor = densify_if_faster(images)
        block_size = max(1, MAX_BLOCK_CELLS // self.blob_count)

        def score(queries: csr_array) -> np.ndarray:
            starts = range(0, queries.shape[0], block_size)
            blocks = (queries[start : start + block_size] @ self.weights for start in starts)
            return np.vstack([(image_factor @ block.T).T for block in blocks])

        return score

    def _create_kernel_scorer(self, support: csr_array, images: csr_array) -> QueryScorer:
        assert self.settings.gamma is not None
        word_scores = compute_rbf_kernel(support, images, self.settings.gamma, self.weights)
        word_scores = np.ascontiguousarray(word_scores)
        return lambda queries: queries @ word_scores

    def validate_row_type(self, images: csr_array, row_type: str | None) -> None:
        """Raise if tf-idf would be applied to `images` twice, or cannot be applied as requested.

        Args:
            images: (images, blobs).
            row_type: The value of `--rows`: "counts", "weighted" or None.
        """
        if row_type == "counts" and not self.weighting:
            raise InputError("--rows counts needs a model that holds an idf; train it with --tfidf")
        if self.weighting and not row_type and (images.data % 1).any() and has_unit_rows(images):
            raise InputError(
                "this model applies tf-idf itself, but these images appear to be weighted already, "
                "as `export` writes them; add --rows weighted, or else --rows counts"
            )

    def save(self, path: FilePath) -> None:
        """Write a model file of the kind "pamir"."""
        arrays = {"weights": self.weights} | (self.weighting._asdict() if self.weighting else {})
        if self.support is not None:
            arrays |= {name: getattr(self.support, name) for name in _CSR_ARRAYS}
        metadata = {"blobs": self.blob_count, "words": self.words, "synthetic": self.synthetic}
        save_model(path, MODEL_KIND, arrays, metadata | {"training": asdict(self.settings)})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. Any other file, including a Torch3 model, is an `InputError`."""
        arrays, metadata, _ = load_model(path, MODEL_KIND)
        try:
            settings, weights = PamirSettings(**metadata["training"]), arrays["weights"]
            support = weighting = None
            if settings.kernel != "linear":
                shape = weights.shape[1], metadata["blobs"]
                support = csr_array(tuple(arrays[name] for name in _CSR_ARRAYS), shape)
                support.check_format()
            if "word_idf" in arrays:
                weighting = Weighting(arrays["word_idf"], arrays["blob_idf"])
            words, synthetic = metadata["words"], metadata["synthetic"]
            return cls(weights, settings, support, weighting, words, synthetic)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"{path}: a corrupt PAMIR model") from error


def _validate_column_count(matrix: csr_array, expected: int, rows: str, columns: str) -> None:
    if matrix.shape[1] != expected:
        raise InputError(f"expected {rows} with {expected} {columns}, got shape {matrix.shape}")
