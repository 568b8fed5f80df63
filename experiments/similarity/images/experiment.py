"""The image experiment: train a ResNet with triplets, and evaluate it on unseen classes."""

import hashlib
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from experiments.console.log import log_warning
from experiments.console.options import get_option_values
from experiments.console.progress import show_progress
from experiments.errors import InputError
from experiments.similarity.images.dataset import ImageDataset
from experiments.similarity.images.decoding import Preprocessing
from experiments.similarity.images.model import ImageModel, embed_images
from experiments.similarity.images.resnet import ResNet
from experiments.similarity.images.sources import ImageSource
from experiments.similarity.images.training import train_resnet
from experiments.similarity.metrics import evaluate_class_retrieval
from experiments.similarity.settings import ImageSettings
from experiments.storage.model_file import Json

PIXEL_BASELINE_SIZE = 28


class EmbeddedImages(NamedTuple):
    """Some images of a dataset, by index, and their (indices, embedding_dim) embeddings."""

    dataset: ImageDataset
    indices: np.ndarray
    embeddings: np.ndarray


def run_image_experiment(
    train_source: ImageSource,
    test_source: ImageSource,
    settings: ImageSettings,
    backbone: ResNet | None = None,
) -> tuple[ImageModel, Json, EmbeddedImages]:
    """Train a network, and compare it with raw pixels.

    Args:
        train_source: The training images, with a directory for each class.
        test_source: The test images, of other classes.
        settings: The hyperparameters.
        backbone: A pretrained network to fine-tune, or None.

    Returns:
        The model, the report that `images --json` prints, and the evaluated test images.
    """
    preprocessing = Preprocessing(settings.size, settings.trim, crop=backbone is not None)
    train, test = (
        ImageDataset(train_source, preprocessing),
        ImageDataset(test_source, preprocessing),
    )
    indices = select_unseen_images(train, test)
    labels = test.classes.labels[indices]
    result = train_resnet(train, settings, backbone)
    embeddings = embed_images(result.params, test, indices)
    metrics = evaluate_class_retrieval(embeddings, labels)
    baselines = {"pixels": _embed_pixels(test_source, indices, trim=False)}
    if settings.trim:
        baselines["pixels, trimmed"] = _embed_pixels(test_source, indices, trim=True)
    if backbone is not None:
        baselines["backbone, untuned"] = embed_images(backbone, test, indices)
    results = [{"method": "triplet"} | metrics | result.to_json()]
    for name, baseline_embeddings in baselines.items():
        results.append({"method": name} | evaluate_class_retrieval(baseline_embeddings, labels))
    report = metrics | {
        "data": {
            "name": test_source.path.resolve().name,
            "synthetic": test_source.synthetic,
            "train": len(train),
            "train_classes": len(train.classes.names),
            "test": len(indices),
            "test_classes": len(np.unique(labels)),
        },
        "settings": get_option_values(settings) | {"design": result.params.architecture},
        "results": results,
    }
    model = ImageModel(result.params, preprocessing)
    return model, report, EmbeddedImages(test, indices, embeddings)


def select_unseen_images(train: ImageDataset, test: ImageDataset) -> np.ndarray:
    """Return the indices of the test images, except copies of training images.

    A class that consists mostly of copies is omitted entirely.

    Every image is decoded, so an unreadable one is reported before training starts.
    """
    train_names, (test_names, labels) = train.classes.names, test.classes
    train_digests = set(_compute_digests(train))
    is_copy = np.array([digest in train_digests for digest in _compute_digests(test)])
    is_copied_class = np.bincount(labels, is_copy) > np.bincount(labels) / 2
    if is_copied_class.all():
        raise InputError(f"{test.source.path}: its images are copies of the training images")
    if is_copied_class.any():
        example = test_names[is_copied_class.argmax()]
        log_warning(
            f"{is_copied_class.sum():,} test classes, such as {example}, are copies of training "
            "images, and are skipped"
        )
    remaining_names = {test_names[label] for label in np.flatnonzero(~is_copied_class)}
    if shared_names := remaining_names.intersection(train_names):
        log_warning(
            f"{len(shared_names):,} test classes, such as {min(shared_names)}, have the name of a "
            "training class; if they are the same, the metrics are for new images of known classes"
        )
    if copy_count := np.count_nonzero(is_copy & ~is_copied_class[labels]):
        log_warning(f"{copy_count:,} test images are copies of training images, and are skipped")
    indices = np.flatnonzero(~is_copy & ~is_copied_class[labels])
    test.group_by_class(indices)  # Raises unless two classes can be evaluated.
    return indices


def _compute_digests(dataset: ImageDataset) -> list[bytes]:
    digests = []
    with show_progress(len(dataset), "image") as advance:
        for index in range(len(dataset)):
            digests.append(hashlib.sha256(dataset.load_image(index).tobytes()).digest())
            advance(1, "reading")
    return digests


def _embed_pixels(source: ImageSource, indices: np.ndarray, trim: bool) -> np.ndarray:
    """Return the baseline's embeddings: gray levels minus their mean, at unit norm."""
    images = map(ImageDataset(source, Preprocessing(PIXEL_BASELINE_SIZE, trim)).load_image, indices)
    levels = np.stack([image.mean(axis=2, dtype=np.float32).ravel() for image in images])
    return normalize(levels - levels.mean(axis=1, keepdims=True))
