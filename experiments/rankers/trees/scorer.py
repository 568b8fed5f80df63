"""Prediction with a forest. A model file stores it as the bytes of LightGBM's text format."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from experiments.extras import import_extra
from experiments.storage.model_file import Json
from experiments.training import Params, Part

if TYPE_CHECKING:
    from lightgbm import Booster
    from scipy.sparse import csr_matrix

type Matrix = np.ndarray | csr_matrix
type QueryTransform = Callable[[np.ndarray], np.ndarray]  # One query's (n, d) features -> (n, k).


def import_lightgbm() -> ModuleType:
    """Return the module `lightgbm`, or raise `MissingExtraError`."""
    return import_extra("lightgbm", "trees")


def load_booster(forest: np.ndarray) -> Booster:
    """Parse a forest from the uint8 array of its text."""
    return import_lightgbm().Booster(model_str=forest.tobytes().decode())


def load_tree_roots(forest: np.ndarray) -> list[Json]:
    """Return each tree of a serialized forest as nested nodes, in the format of `dump_model`."""
    return [tree["tree_structure"] for tree in load_booster(forest).dump_model()["tree_info"]]


def is_missing_left(split: Json) -> bool:
    """Return whether a split sends NaN left. If training had no missing value, NaN counts as 0."""
    if split["decision_type"] != "<=":
        return False
    return split["default_left"] if split["missing_type"] == "NaN" else split["threshold"] >= 0


def parse_left_categories(split: Json) -> list[float]:
    """Return the codes that a categorical split sends left."""
    return list(map(float, str(split["threshold"]).split("||")))


def build_matrix(part: Part, transform: QueryTransform | None = None) -> Matrix:
    """Return the scaled rows of `part` for LightGBM. Without `transform`, sparse rows stay CSR."""
    if transform:
        return np.concatenate([transform(x) for x in part.features()])
    if not part.scaling.sparse:
        return np.concatenate(list(part.iter_feature_blocks()))
    sparse = import_extra("scipy.sparse", "trees")
    blocks = map(part.scaling.transform_sparse, part.dataset.iter_feature_blocks(part.indices))
    matrices = [sparse.csr_matrix((x.values, x.columns, x.offsets), x.shape) for x in blocks]
    return sparse.vstack(matrices, "csr")


def predict_forest(forest: np.ndarray, matrix: Matrix) -> np.ndarray:
    """Return the (rows,) float64 scores of a serialized `forest` for the rows of `matrix`."""
    return load_booster(forest).predict(matrix, num_threads=1)


@dataclass(frozen=True)
class TreeScorer:
    """The scorer of the forest in `params["trees"]`."""

    name: str = "trees"

    def score(self, params: Params, part: Part) -> np.ndarray:
        """Return the (rows,) scores of `part`."""
        return predict_forest(params["trees"], build_matrix(part)).astype(np.float32)
