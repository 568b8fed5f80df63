"""Batches, the shared training step, early stopping, and trained models.

QueryDataset -> Part -> BatchSource -> Batch -> train_step -> Model
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from experiments.training import lists
    from experiments.training.batch import Batch
    from experiments.training.course.ranker import CourseRanker
    from experiments.training.early_stopping import BestSoFar, select_best_stage
    from experiments.training.learner import Learner, Stage, Tested
    from experiments.training.model import Model
    from experiments.training.part import Fold, Part
    from experiments.training.ranker import Ranker
    from experiments.training.scorer import Params, Scorer
    from experiments.training.step import State
else:
    _MODULES = ("batch", "early_stopping", "learner", "part", "ranker", "course.ranker")

    def __getattr__(name: str) -> object:
        """Import on first use, so that the grader can use `course.discovery` without JAX."""
        if name in __all__ and name != "lists":  # Python imports a submodule by itself.
            for module_name in _MODULES:
                if name in vars(module := import_module(f"{__name__}.{module_name}")):
                    return vars(module)[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Batch",
    "BestSoFar",
    "CourseRanker",
    "Fold",
    "Learner",
    "Model",
    "Params",
    "Part",
    "Ranker",
    "Scorer",
    "Stage",
    "State",
    "Tested",
    "lists",
    "select_best_stage",
]
