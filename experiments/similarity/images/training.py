"""Triplet training of a ResNet, from scratch or from a pretrained backbone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from jax import Array

from experiments.console.log import log_warning
from experiments.similarity.images.augmentation import SYMMETRIES, sample_warps, warp_images
from experiments.similarity.images.dataset import ImageDataset
from experiments.similarity.images.model import MAX_BATCH_PIXELS, embed_images
from experiments.similarity.images.resnet import ResNet, calibrate_batch_norm
from experiments.similarity.metrics import evaluate_class_retrieval
from experiments.similarity.mining import BatchLoss, find_positive_pairs, mine_class_triplets
from experiments.similarity.parameters import initialize_network
from experiments.similarity.settings import ImageSettings
from experiments.similarity.training import (
    EmbeddingTrainer,
    HostBatchSource,
    Metrics,
    TrainingResult,
    train_embeddings,
)
from experiments.training.batch import Batch

IMAGES_PER_CLASS = 4
MIN_EPOCH_STEPS = 10
MAX_VALIDATION_IMAGES = 1000


@dataclass(frozen=True, kw_only=True)
class TripletTrainer(EmbeddingTrainer):
    """Trains a `ResNet`. A batch's features are images and their warps, grouped by class.

    Attributes:
        margin: The triplet margin.
        mining: See `mine_triplets`.
        squared: Whether the margin applies to the squared distance.
        freezes_statistics: Whether batch normalization uses the stored statistics.
    """

    margin: float
    mining: str
    squared: bool
    freezes_statistics: bool

    def compute_loss(self, params: ResNet, batch: Batch) -> tuple[BatchLoss, Array]:
        images, warps = batch.features
        embeddings = params(warp_images(images, warps), None if self.freezes_statistics else [])
        classes = np.arange(len(images)) // IMAGES_PER_CLASS
        pairs = find_positive_pairs(classes)
        loss = mine_class_triplets(
            embeddings, classes, pairs, self.margin, self.mining, self.squared
        )
        return loss, embeddings


def train_resnet(
    dataset: ImageDataset, settings: ImageSettings, backbone: ResNet | None = None
) -> TrainingResult[ResNet]:
    """Train a small ResNet or fine-tune a backbone, and keep the best epoch on held-out classes.

    Each image of a batch is warped slightly. From scratch, all images of a class also get the same
    rotation or reflection, which makes eight classes of one. No class occurs twice in a batch, so
    the network is never asked to tell an image from its own reflection.

    Args:
        dataset: The training images.
        settings: The hyperparameters.
        backbone: The pretrained network, or None.

    Returns:
        The result, with the network as its `params`.
    """
    rng = np.random.default_rng(settings.seed)
    train_groups, validation_indices = _split_classes(dataset, settings.held_out, rng)
    train_indices = np.concatenate(train_groups)
    class_count = min(settings.batch_classes, len(train_groups))
    step_count = max(MIN_EPOCH_STEPS, len(train_indices) // (class_count * IMAGES_PER_CLASS))
    calibration_size = max(16, 2 * MAX_BATCH_PIXELS // settings.size**2)
    calibration_indices = rng.choice(train_indices, calibration_size)

    def iter_batches(rng: np.random.Generator) -> Iterator[tuple[tuple[np.ndarray, ...], None]]:
        for _ in range(step_count):
            groups = rng.choice(len(train_groups), class_count, replace=False)
            indices = np.concatenate(
                [np.resize(rng.permutation(train_groups[i]), IMAGES_PER_CLASS) for i in groups]
            )
            warps = sample_warps(len(indices), rng)
            if backbone is None:
                warps = rng.choice(SYMMETRIES, class_count).repeat(IMAGES_PER_CLASS, axis=0) @ warps
            yield (dataset.load_images(indices), warps.astype(np.float32)), None

    def evaluate_on_validation(network: ResNet) -> tuple[ResNet, Metrics]:
        if backbone is None:
            network = calibrate_batch_norm(network, dataset.load_images(calibration_indices))
        if validation_indices is None:
            return network, {}
        embeddings = embed_images(network, dataset, validation_indices)
        metrics = evaluate_class_retrieval(embeddings, dataset.classes.labels[validation_indices])
        return network, {"held-out MAP": metrics["map"]}

    network = initialize_network(partial(ResNet, "small"), rng) if backbone is None else backbone
    trainer = TripletTrainer(
        margin=settings.margin,
        mining=settings.mining,
        squared=settings.distance == "squared",
        freezes_statistics=backbone is not None,
        schedule_steps=step_count * settings.epochs,
    )
    source = HostBatchSource("triplet", step_count, iter_batches)
    return train_embeddings(trainer, network, source, evaluate_on_validation, settings, rng)


def _split_classes(
    dataset: ImageDataset, validation_fraction: float, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Return the image indices of each training class, and those of the held-out classes."""
    groups = dataset.group_by_class(np.arange(len(dataset)))
    if singleton_count := len(dataset.classes.names) - len(groups):
        log_warning(f"{singleton_count:,} training classes have only one image, and are skipped")
    groups = [groups[index] for index in rng.permutation(len(groups))]
    count = min(int(len(groups) * validation_fraction), MAX_VALIDATION_IMAGES // IMAGES_PER_CLASS)
    if count < 2:
        log_warning("no classes are held out, so the last epoch is kept")
        return groups, None
    samples = [rng.permutation(group)[: MAX_VALIDATION_IMAGES // count] for group in groups[:count]]
    return groups[count:], np.concatenate(samples)
