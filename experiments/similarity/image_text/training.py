"""Training of the two-tower ensemble on captioned images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from experiments.pamir.corpus import Collection
from experiments.pamir.task import RetrievalTask
from experiments.pamir.weighting import Weighting
from experiments.similarity.image_text.contexts import ContextTransform, compute_context_vectors
from experiments.similarity.image_text.model import ImageTextModel
from experiments.similarity.image_text.towers import TowerEnsemble, TowerSizes, TwoTowers
from experiments.similarity.mining import (
    BatchLoss,
    average_losses,
    compute_softmax_loss,
    mine_triplets,
    sum_batch_losses,
)
from experiments.similarity.parameters import initialize_network
from experiments.similarity.settings import ImageTextSettings
from experiments.similarity.training import (
    EmbeddingTrainer,
    HostBatchSource,
    Metrics,
    TrainingResult,
    train_embeddings,
)
from experiments.training.batch import Batch
from experiments.training.step import PyTree

MEMBER_COUNT, IMAGE_HIDDEN_SIZE, TEXT_HIDDEN_SIZE, EMBEDDING_DIM = 2, 512, 256, 64
BATCH_SIZE = 256
FEATURE_DROPOUT = 0.1
# The norms of an image's features and of their contexts. The better mix depends on the collection.
INPUT_MIXES = {"mostly contexts": (0.3, 6.0), "features and contexts": (3.0, 3.0)}
PASSES_PER_EPOCH = 24  # Validation AvgP is noisy, so selection among short epochs would overfit.


@dataclass(frozen=True, kw_only=True)
class TowerTrainer(EmbeddingTrainer):
    """Trains a `TowerEnsemble` on n images, each with one query that it is relevant to.

    A batch's features are the images, (n, features); the queries, (n, words); and the
    `ContextTransform`. Its labels are the captions, (n, words) of 0 and 1.

    Attributes:
        margin: The triplet margin.
        mining: See `mine_triplets`.
    """

    margin: float
    mining: str

    def compute_loss(self, params: TowerEnsemble, batch: Batch) -> tuple[BatchLoss, Array]:
        images, queries, context_arrays = batch.features
        assert batch.key is not None
        input_key, *member_keys = jax.random.split(batch.key, 1 + len(params.members))
        images = eqx.nn.Dropout(FEATURE_DROPOUT)(images, key=input_key)
        inputs = ContextTransform(*context_arrays).apply(images)
        terms = []
        for member, key in zip(params.members, member_keys, strict=True):
            embeddings = member.embed_images(inputs, key)
            terms.append(self._compute_member_loss(member, embeddings, queries, batch.labels))
        return sum_batch_losses(*terms), embeddings

    def _compute_member_loss(
        self, member: TwoTowers, image_embeddings: Array, queries: Array, captions: Array
    ) -> BatchLoss:
        """Under "cross-entropy", an image predicts the uniform distribution on its caption's words.

        Otherwise a query is the anchor, its image is the positive, and every image of the batch
        that lacks one of its words is a negative. A triplet's distance is the negated score.
        """
        if member.loss == "cross-entropy":
            return average_losses(-jnp.average(image_embeddings, axis=1, weights=captions))
        scores = member.embed_texts(queries) @ image_embeddings.T
        is_negative = queries @ (1 - captions).T > 0
        if member.loss == "softmax":
            return compute_softmax_loss(scores.diagonal(), scores, is_negative)
        return mine_triplets(-scores.diagonal(), -scores, is_negative, self.margin, self.mining)


def train_towers(
    collection: Collection, validation: RetrievalTask | None, settings: ImageTextSettings, mix: str
) -> tuple[ImageTextModel, TrainingResult[TowerEnsemble]]:
    """Train an ensemble with one loss.

    Args:
        collection: The training images.
        validation: The task whose AvgP selects the epoch. With None, the last epoch is kept.
        settings: The loss, which is not "all", and the hyperparameters.
        mix: A key of `INPUT_MIXES`.

    Returns:
        The model, without its vocabulary, and the training result.
    """
    weighting = Weighting.from_counts(collection.captions, collection.pictures)
    task = RetrievalTask.from_collection(collection, "the training set")
    images = weighting.transform_images(task.images)
    queries = weighting.transform_queries(task.queries)
    contexts = compute_context_vectors(collection.pictures)
    context_transform = ContextTransform(contexts, np.array(INPUT_MIXES[mix], np.float32))
    queries_by_image = csr_array(task.relevance.T)
    offsets = queries_by_image.indptr
    captioned_rows = np.flatnonzero(np.diff(offsets))
    step_count = math.ceil(PASSES_PER_EPOCH * len(captioned_rows) / BATCH_SIZE)

    def iter_batches(rng: np.random.Generator) -> Iterator[tuple[PyTree, np.ndarray]]:
        for _ in range(step_count):
            rows = rng.choice(captioned_rows, BATCH_SIZE)
            query_rows = queries_by_image.indices[rng.integers(offsets[rows], offsets[rows + 1])]
            features = images[rows].toarray(), queries[query_rows].toarray(), context_transform
            yield features, collection.captions[rows].toarray()

    def evaluate_on_validation(ensemble: TowerEnsemble) -> tuple[TowerEnsemble, Metrics]:
        if validation is None:
            return ensemble, {}
        metrics = ImageTextModel(ensemble, weighting, context_transform).evaluate_task(validation)
        return ensemble, {"held-out AvgP": metrics["avgp"]}

    sizes = TowerSizes(
        input_size=sum(contexts.shape),
        image_hidden_size=IMAGE_HIDDEN_SIZE,
        embedding_dim=EMBEDDING_DIM,
        word_count=task.word_count,
        text_hidden_size=0 if settings.loss == "cross-entropy" else TEXT_HIDDEN_SIZE,
    )
    rng = np.random.default_rng(settings.seed)
    ensemble = initialize_network(partial(TowerEnsemble, MEMBER_COUNT, sizes, settings.loss), rng)
    trainer = TowerTrainer(margin=settings.margin, mining=settings.mining)
    name = f"{settings.loss}, {mix if validation else 'on all the images'}"
    source = HostBatchSource(name, step_count, iter_batches)
    result = train_embeddings(trainer, ensemble, source, evaluate_on_validation, settings, rng)
    return ImageTextModel(result.params, weighting, context_transform), result
