"""A retrieval task: queries, images, and the relevance of each image to each query."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from scipy.sparse import csr_array

from experiments.errors import InputError
from experiments.pamir.corel import caption_queries
from experiments.pamir.corpus import Collection, split_collection
from experiments.pamir.matrices import read_matrix
from experiments.pamir.measures import measure
from experiments.pamir.model import PamirModel


class MatrixNames(NamedTuple):
    """What error messages call a task's matrices: their paths, if they were read from files."""

    queries: str = "the query matrix"
    images: str = "the image matrix"
    relevance: str = "the relevance matrix"


@dataclass(frozen=True)
class RetrievalTask:
    """The three matrices that PAMIR is trained or evaluated on.

    Attributes:
        queries: (queries, words).
        images: (images, blobs).
        relevance: (queries, images) of 0 and 1.
        names: The matrices' names in error messages.
    """

    queries: csr_array
    images: csr_array
    relevance: csr_array
    names: MatrixNames = field(default_factory=MatrixNames)

    def __post_init__(self) -> None:
        names, query_count, image_count = self.names, self.queries.shape[0], self.images.shape[0]
        if self.relevance.shape != (query_count, image_count):
            raise InputError(
                f"{names.relevance} has shape {self.relevance.shape}, but must be queries x images:"
                f" {names.queries} has {query_count} rows and {names.images} has {image_count}"
            )
        values = self.relevance.data
        if len(invalid := values[(values != 0) & (values != 1)]):
            raise InputError(f"{names.relevance} may hold only 0 and 1, got {invalid[0]:g}")
        if not values.any():
            raise InputError(f"{names.relevance} has no relevant image for any query")

    @classmethod
    def from_files(cls, query_path: str, image_path: str, relevance_path: str) -> Self:
        """Read three matrix files."""
        names = MatrixNames(query_path, image_path, relevance_path)
        queries, images, relevance = map(read_matrix, names)
        return cls(queries, images, relevance, names)

    @classmethod
    def from_collection(cls, collection: Collection, name: str = "the collection") -> Self:
        """Use every subset of a caption as a query. `name` appears in error messages."""
        queries, relevance = caption_queries(collection.captions, collection.max_query_length)
        if not relevance.nnz:
            raise InputError(f"no caption in {name} has a word of the vocabulary")
        names = MatrixNames(f"the query matrix of {name}", f"the image matrix of {name}", name)
        return cls(queries, collection.pictures, relevance, names)

    @property
    def word_count(self) -> int:
        """The number of columns of `queries`."""
        return self.queries.shape[1]

    @property
    def blob_count(self) -> int:
        """The number of columns of `images`."""
        return self.images.shape[1]

    def validate_columns(self, reference: RetrievalTask | PamirModel, reference_name: str) -> None:
        """Raise unless this task has as many words and blobs as `reference`."""
        for name, actual, expected in (
            (self.names.queries, self.word_count, reference.word_count),
            (self.names.images, self.blob_count, reference.blob_count),
        ):
            if actual != expected:
                raise InputError(
                    f"{name}: expected {expected} columns, as in {reference_name}, got {actual}"
                )

    def evaluate_model(self, model: PamirModel) -> dict[str, float]:
        """Return the result of `measure` for `model`."""
        return measure(model.scorer(self.images), self.queries, self.relevance)


def split_validation_task(collection: Collection, seed: int) -> tuple[Collection, RetrievalTask]:
    """Return the training images, and the task of the held-out ones. All methods use this split."""
    train, validation = split_collection(collection, seed)
    return train, RetrievalTask.from_collection(validation, "the validation set")
