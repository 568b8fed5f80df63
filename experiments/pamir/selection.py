"""Train PAMIR on captioned images, with a grid search on validation images."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from experiments.console.log import log_info, log_warning
from experiments.console.progress import show_progress
from experiments.pamir.corpus import Collection
from experiments.pamir.kernel import MAX_KERNEL_IMAGES
from experiments.pamir.model import PamirModel
from experiments.pamir.settings import KERNELS, PamirSettings
from experiments.pamir.task import RetrievalTask, split_validation_task
from experiments.pamir.training import PamirLearner, train_model
from experiments.pamir.weighting import Weighting

C_GRID = {"linear": (0.01, 0.03, 0.1), "rbf": (0.03, 0.1, 0.3)}
GAMMA_GRID = (0.5, 1.0, 2.0)
EPOCH_GRID = (4, 8, 16, 32)  # An epoch has one iteration for each relevant (query, image) pair.


class TunedModel(NamedTuple):
    """A model trained on all the training images, and the validation AvgP of its settings."""

    model: PamirModel
    validation_avgp: float


def fit_pamir(
    collection: Collection, seed: int = 0, kernels: Sequence[str] = KERNELS
) -> PamirModel:
    """Train PAMIR, with every hyperparameter chosen on held-out images.

    Args:
        collection: The captioned training images.
        seed: The seed of the validation split and of the triplets.
        kernels: The kernels to try: "linear", "rbf" or both.

    Returns:
        The model with the best validation AvgP, retrained on the whole `collection`.
    """
    return select_best_model(tune_kernels(collection, seed, kernels)).model


def select_best_model(tuned_models: Iterable[TunedModel]) -> TunedModel:
    """Return the first of the models with the highest validation AvgP."""
    return max(tuned_models, key=lambda tuned: tuned.validation_avgp)


def tune_kernels(
    collection: Collection, seed: int = 0, kernels: Sequence[str] = KERNELS
) -> list[TunedModel]:
    """Like `fit_pamir`, but return the best model of each kernel."""
    if len(collection) > MAX_KERNEL_IMAGES and set(kernels) == set(KERNELS):
        log_warning(f"only the linear kernel is tried: there are over {MAX_KERNEL_IMAGES:,} images")
        kernels = ["linear"]
    train, validation = split_validation_task(collection, seed)
    tuning_task = RetrievalTask.from_collection(train, "the training set")
    tuning_weighting = Weighting.from_counts(train.captions, train.pictures)
    full_task = RetrievalTask.from_collection(collection, "the training set")
    full_weighting = Weighting.from_counts(collection.captions, collection.pictures)
    tuned_models = []
    for kernel in kernels:
        log_info(f"PAMIR, {kernel}: tuning on {validation.images.shape[0]} validation images")
        base_settings = PamirSettings(kernel=kernel, seed=seed)
        settings, avgp = _search_grid(tuning_task, validation, tuning_weighting, base_settings)
        epoch_count = settings.iterations // tuning_task.relevance.nnz
        settings = replace(settings, iterations=epoch_count * full_task.relevance.nnz)
        tuned_models.append(TunedModel(train_model(full_task, settings, full_weighting), avgp))
    return tuned_models


def _search_grid(
    task: RetrievalTask,
    validation: RetrievalTask,
    weighting: Weighting,
    base_settings: PamirSettings,
) -> tuple[PamirSettings, float]:
    """Return the best C, gamma, iterations and averaging for one kernel, and their AvgP."""
    gammas = [base_settings.gamma] if base_settings.kernel == "linear" else GAMMA_GRID
    c_values = C_GRID[base_settings.kernel]
    checkpoints = [epoch_count * task.relevance.nnz for epoch_count in EPOCH_GRID]
    avgps: dict[PamirSettings, float] = {}
    with show_progress(len(gammas) * len(c_values), "run") as advance:
        for gamma in gammas:
            learner = PamirLearner(task, replace(base_settings, gamma=gamma), weighting)
            for c in c_values:
                learner.reset_weights(c)
                for _ in learner.train_to_checkpoints(checkpoints):
                    for average in (False, True):
                        model = learner.create_model(average)
                        avgps[model.settings] = validation.evaluate_model(model)["avgp"]
                advance(1, f"C {c:g}")
    return max(avgps.items(), key=lambda item: item[1])
