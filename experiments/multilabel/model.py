"""Loading and saving a multilabel `Model`. Its `settings["labels"]` names the score columns."""

from dataclasses import dataclass

import numpy as np

from experiments.data.dataset import QueryDataset
from experiments.multilabel.kernels import DISTANCES, apply_kernel_machine
from experiments.multilabel.settings import MODEL_KIND
from experiments.multilabel.training import KernelMachine
from experiments.storage.atomic import FilePath
from experiments.training import Model, Params, Part


@dataclass(frozen=True)
class KernelScorer:
    """The scoring code of a `KernelMachine`. Its `name` is that of the distance."""

    name: str

    def score(self, params: Params, part: Part) -> np.ndarray:
        """Return the (items, m) label scores."""
        blocks = part.iter_feature_blocks()
        return np.concatenate([apply_kernel_machine(self.name, params, x) for x in blocks])


SCORERS = {name: KernelScorer(name) for name in DISTANCES}


def create_model(machine: KernelMachine) -> Model:
    """Return `machine` as a `Model`, to save with `kind=MODEL_KIND`."""
    scorer = SCORERS[machine.settings["distance"]]
    return Model(machine.loss, scorer, machine.params, machine.scaling, machine.settings)


def load_model(path: FilePath) -> Model:
    """Read a model that was saved with `kind=MODEL_KIND`."""
    return Model.load(path, SCORERS, MODEL_KIND)


def score_items(model: Model, items: QueryDataset) -> np.ndarray:
    """Return the (items, m) label scores. An item's scores do not depend on the other items."""
    return model.score(Part.of(items, model.scaling))
