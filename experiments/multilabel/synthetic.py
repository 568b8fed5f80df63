"""Synthetic items, which are used when no data is given."""

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.data.schema import Schema
from experiments.multilabel.items import create_items

LABEL_NAMES = ["beach", "field", "forest", "mountain", "sunset", "town"]
FEATURE_NAMES = tuple(f"x{number}" for number in range(1, 13))


def generate_items(count: int, seed: int) -> QueryDataset:
    """Return `count` noisy sums of their labels' prototypes, which do not depend on `seed`."""
    label_count, feature_count = len(LABEL_NAMES), len(FEATURE_NAMES)
    prototypes = np.random.RandomState(0).normal(0, 1, (label_count, feature_count))
    rng = np.random.RandomState([1, seed])
    labels = rng.rand(count, label_count) < 0.15
    labels[np.arange(count), rng.randint(label_count, size=count)] = True
    features = np.tanh(labels @ prototypes + rng.normal(0, 1, (count, feature_count)))
    schema = Schema(FEATURE_NAMES, (None,) * feature_count)
    return create_items(features.astype(np.float32), schema, labels)
