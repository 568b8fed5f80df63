"""PAMIR's training loop: it samples triplets, and passes them to the compiled updates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import jax
import numpy as np
from scipy.sparse import csr_array

from experiments.console.progress import show_progress
from experiments.errors import InputError
from experiments.pamir import updates
from experiments.pamir.kernel import MAX_KERNEL_IMAGES, compute_default_gamma, compute_rbf_kernel
from experiments.pamir.model import PamirModel
from experiments.pamir.settings import PamirSettings
from experiments.pamir.sparse import is_dense
from experiments.pamir.task import RetrievalTask
from experiments.pamir.weighting import Weighting

BLOCK_SIZE = 1 << 15  # The number of triplets in one compiled call.
MAX_WEIGHTS = 1 << 28
MAX_VALUE = 1e7  # |V|^2 is a sum of fourth powers, and must fit in float32.


def sample_triplets(task: RetrievalTask, seed: int) -> Iterator[np.ndarray]:
    """Yield (BLOCK_SIZE, 3) arrays of (query, relevant image, non-relevant image), indefinitely.

    A relevant (query, image) pair is sampled uniformly, and then one of that query's non-relevant
    images. Sampling the query uniformly would spend most updates on those with one relevant image.
    """
    relevance = csr_array(task.relevance > 0).sorted_indices()
    offsets, image_count = relevance.indptr, relevance.shape[1]
    relevant_counts = np.diff(offsets)
    pair_queries = np.repeat(np.arange(len(relevant_counts)), relevant_counts)
    usable_pairs = np.flatnonzero(relevant_counts[pair_queries] < image_count)
    if not len(usable_pairs):
        raise InputError(
            f"{task.names.relevance}: no query has both a relevant and a non-relevant image, "
            "so there is no triplet to train on"
        )
    # A query's k-th non-relevant image has the index k plus the number of relevant images that
    # follow at most k non-relevant ones. Adding query * image_count makes one sorted array of keys.
    preceding_negatives = relevance.indices - (np.arange(relevance.nnz) - offsets[pair_queries])
    keys = pair_queries * image_count + preceding_negatives
    rng = np.random.default_rng(seed)
    while True:
        pairs = np.sort(rng.choice(usable_pairs, BLOCK_SIZE))  # Sorted lookups are cache-friendly.
        queries, positives = pair_queries[pairs], relevance.indices[pairs]
        k = rng.integers(image_count - relevant_counts[queries])
        ranks = np.searchsorted(keys, queries * image_count + k, side="right")
        negatives = k + ranks - offsets[queries]
        triplets = np.stack([queries, positives, negatives], axis=1, dtype=np.int32)
        yield triplets.take(rng.permutation(BLOCK_SIZE), axis=0)


def validate_task_size(task: RetrievalTask, kernel: str) -> None:
    """Raise if the weights or the kernel matrix would exceed their limits."""
    image_count = task.images.shape[0]
    if kernel != "linear" and image_count > MAX_KERNEL_IMAGES:
        raise InputError(
            f"{task.names.images} has {image_count:,} images, and the {kernel} kernel takes at "
            f"most {MAX_KERNEL_IMAGES:,}; use the linear kernel"
        )
    column_count = task.blob_count if kernel == "linear" else image_count
    if task.word_count * column_count > MAX_WEIGHTS:
        raise InputError(
            f"{task.names.queries} and {task.names.images} need {task.word_count:,} x "
            f"{column_count:,} weights, and the limit is {MAX_WEIGHTS:,}"
        )


class PamirLearner:
    """The state of one training run, which starts from W = 0.

    Args:
        task: The training data.
        settings: The kernel, gamma, C and the seed.
        weighting: If given, `task` holds counts, and so do the inputs of the trained models.

    Attributes:
        iteration: The number of updates so far.
    """

    def __init__(
        self, task: RetrievalTask, settings: PamirSettings, weighting: Weighting | None = None
    ) -> None:
        validate_task_size(task, settings.kernel)
        queries, images = task.queries, task.images
        if weighting:
            queries = weighting.transform_queries(queries)
            images = weighting.transform_images(images)
        queries = _canonicalize_matrix(queries, task.names.queries)
        images = _canonicalize_matrix(images, task.names.images)
        self._task, self._weighting, self._settings = task, weighting, settings
        self._queries = updates.DeviceCsr.from_scipy(queries)
        self._support = None
        self._state_type: type[updates.SparseState | updates.DenseState | updates.KernelState]
        self._images: updates.DeviceCsr | jax.Array
        if settings.kernel != "linear":
            gamma = settings.gamma or compute_default_gamma(images)
            self._settings, self._support = replace(settings, gamma=gamma), images
            gram = compute_rbf_kernel(images, images, gamma).T  # Symmetric, and now row-major.
            self._state_type, self._images = updates.KernelState, jax.device_put(gram)
        elif is_dense(images):
            self._state_type, self._images = updates.DenseState, jax.device_put(images.toarray())
        else:
            self._state_type = updates.SparseState
            self._images = updates.DeviceCsr.from_scipy(images)
        self.reset_weights(settings.c)

    def reset_weights(self, c: float) -> None:
        """Return to W = 0 with another C. The kernel matrix is kept."""
        self._settings, self.iteration = replace(self._settings, c=c), 0
        column_count = self._task.blob_count if self._support is None else self._support.shape[0]
        self._state: updates.State = self._state_type.create_zeros(
            self._task.word_count, column_count
        )

    def apply_triplets(self, triplets: np.ndarray) -> None:
        """Make one update for each row (query, relevant image, non-relevant image)."""
        query_count, image_count = self._task.relevance.shape
        limits = [query_count, image_count, image_count]
        if triplets.shape[1:] != (3,) or (triplets < 0).any() or (triplets >= limits).any():
            raise InputError(
                f"expected (count, 3) triplets within {query_count} queries and "
                f"{image_count} images"
            )
        for start in range(0, len(triplets), BLOCK_SIZE):
            count = min(BLOCK_SIZE, len(triplets) - start)
            block = np.zeros((BLOCK_SIZE, 3), np.int32)  # A fixed shape is compiled only once.
            block[:count] = triplets[start : start + count]
            state = jax.block_until_ready(self._state)  # Bounds the number of queued blocks.
            c, iteration = float(self._settings.c), float(self.iteration)
            self._state = updates.run_updates(
                state, self._queries, self._images, block, count, c, iteration
            )
            self.iteration += count

    def train_to_checkpoints(
        self,
        checkpoints: Iterable[int],
        advance: Callable[[int, str], None] = lambda step_count, status: None,
    ) -> Iterator[int]:
        """Train on sampled triplets, and yield at each of the ascending iteration counts."""
        blocks = sample_triplets(self._task, self._settings.seed)
        pending = next(blocks)
        for checkpoint in checkpoints:
            while self.iteration < checkpoint:
                pending = pending if len(pending) else next(blocks)
                triplets, pending = np.split(pending, [checkpoint - self.iteration])
                self.apply_triplets(triplets)
                advance(len(triplets), "")
            yield checkpoint

    def create_model(self, average: bool = False) -> PamirModel:
        """Return the model of the last W or, with `average`, of its mean over all iterations."""
        settings = replace(self._settings, iterations=self.iteration, average=average)
        last, correction = np.moveaxis(np.asarray(self._state.accumulators), -1, 0)
        weights = last - correction / np.float32(self.iteration) if average else last.copy()
        if not np.isfinite(weights).all():
            raise FloatingPointError(f"training diverged by iteration {self.iteration}; lower C")
        return PamirModel(weights, settings, self._support, self._weighting)


def _canonicalize_matrix(matrix: csr_array, name: str) -> csr_array:
    """Return a validated float32 copy with ascending, distinct indices, as the updates require."""
    matrix = csr_array(matrix, dtype=np.float32, copy=True)
    matrix.sum_duplicates()
    if not matrix.data.any():
        raise InputError(f"{name} is all zeros (after any weighting), so W would stay zero")
    if not np.abs(matrix.data).max() <= MAX_VALUE:
        raise InputError(f"{name} must hold finite values within {MAX_VALUE:g}; scale it down")
    return matrix


def train_model(
    task: RetrievalTask, settings: PamirSettings, weighting: Weighting | None = None
) -> PamirModel:
    """Return the model after `settings.iterations` updates of a `PamirLearner`."""
    (model,) = iter_checkpoints(task, settings, settings.iterations, weighting)
    return model


def iter_checkpoints(
    task: RetrievalTask, settings: PamirSettings, interval: int, weighting: Weighting | None = None
) -> Iterator[PamirModel]:
    """Like `train_model`, but yield the model after every `interval` updates and after the last."""
    learner = PamirLearner(task, settings, weighting)
    checkpoints = chain(range(interval, settings.iterations, interval), [settings.iterations])
    with show_progress(settings.iterations, "update") as advance:
        for _ in learner.train_to_checkpoints(checkpoints, advance):
            yield learner.create_model(settings.average)
