"""Trains a kernel machine. Ridge regression, the default, runs without importing JAX."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from experiments.console.options import OptionValues, get_option_values
from experiments.data.dataset import QueryDataset
from experiments.data.folds import FOLD_COUNT
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.multilabel.items import find_items_with_pairs, partition_into_blocks
from experiments.multilabel.kernels import NystroemMap, apply_kernel_machine, iter_row_slices
from experiments.multilabel.measures import Trial
from experiments.multilabel.ridge import train_ridge
from experiments.multilabel.settings import RIDGE, MultilabelSettings

MAX_KERNEL_CELLS = 2**26  # Limits centres times items, and centres times features.


class KernelMachine(NamedTuple):
    """A trained model.

    Attributes:
        loss: The name of the selected loss.
        params: For `apply_kernel_machine`.
        scaling: The preprocessing of raw features.
        settings: The options, the "labels", and the "trials" from best to worst.
    """

    loss: str
    params: dict[str, np.ndarray]
    scaling: Scaling
    settings: OptionValues

    def score_items(self, items: QueryDataset) -> np.ndarray:
        """Return the (items, m) label scores."""
        slices = iter_row_slices(items.row_count, self.scaling.output_count)
        blocks = (self.scaling.transform(items.features[rows]) for rows in slices)
        distance = self.settings["distance"]
        return np.concatenate([apply_kernel_machine(distance, self.params, x) for x in blocks])


def train_model(
    items: QueryDataset, label_names: Sequence[str], settings: MultilabelSettings | None = None
) -> KernelMachine:
    """Train a kernel machine.

    Args:
        items: The training items, with (items, m) labels.
        label_names: The m labels' names.
        settings: The options of training.

    Returns:
        The model.
    """
    settings = settings or MultilabelSettings()
    if (usable_count := find_items_with_pairs(items.labels).sum()) < FOLD_COUNT:
        raise InputError(
            f"expected at least {FOLD_COUNT} items with both a true and a false label, "
            f"got {usable_count}"
        )
    rng = np.random.RandomState(settings.seed)
    blocks = partition_into_blocks(items, settings.batch_queries, rng)
    scaling, distance = _fit_scaling(blocks, settings.distance)
    centres = _select_centres(blocks, scaling, settings.centres)
    feature_map, mapped_centres = NystroemMap.fit(distance, centres, settings.sharpness)
    features = _map_items(blocks, scaling, feature_map, mapped_centres)
    model_settings = get_option_values(settings)
    if settings.loss == (RIDGE,):
        weights, model_settings["penalty"], ranking_loss = train_ridge(features, blocks.labels)
        trials = [Trial(RIDGE, 0, ranking_loss)]
    else:
        from experiments.multilabel.selection import select_and_train

        trials, weights = select_and_train(blocks, features, settings)
    model_settings |= {
        "distance": distance,
        "centres": len(centres),
        "labels": list(label_names),
        "trials": [trial._asdict() for trial in trials],
    }
    return KernelMachine(trials[0].loss, feature_map.to_params(weights), scaling, model_settings)


def _fit_scaling(items: QueryDataset, distance: str) -> tuple[Scaling, str]:
    """Return the scaling and the resolved `distance`. Manhattan needs standardized features."""
    scaling = Scaling.fit("auto", items)
    if distance == "auto":
        distance = "cosine" if scaling.sparse else "manhattan"
    if distance == "manhattan" and scaling.method != "standard":
        scaling = Scaling.fit("standard", items)
    return scaling, distance


def _select_centres(shuffled: QueryDataset, scaling: Scaling, max_count: int) -> np.ndarray:
    limit = max(1, MAX_KERNEL_CELLS // max(shuffled.row_count, scaling.output_count))
    centres = scaling.transform(shuffled.features[: min(max_count, limit)])
    if len(centres) == shuffled.row_count and (centres == centres[0]).all():
        raise InputError("all training items have the same features, so there is nothing to learn")
    return centres


def _map_items(
    items: QueryDataset, scaling: Scaling, feature_map: NystroemMap, mapped_centres: np.ndarray
) -> np.ndarray:
    """Return the (items, centres + 1) mapped features. The first items are the centres."""
    step = len(mapped_centres)
    features = np.empty((items.row_count, mapped_centres.shape[1]), np.float32)
    features[:step] = mapped_centres
    for start in range(step, items.row_count, step):
        rows = slice(start, start + step)
        features[rows] = feature_map.transform(scaling.transform(items.features[rows]))
    return features
