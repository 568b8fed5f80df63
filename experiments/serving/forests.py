"""The structure of a LightGBM forest, and its translation to ONNX's TreeEnsemble operator.

onnxmltools rounds thresholds to float32, which merges timestamps. Here they stay float64.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments.rankers.trees.scorer import is_missing_left, load_tree_roots, parse_left_categories
from experiments.storage.model_file import Json

BRANCH_LEQ, BRANCH_MEMBER = 0, 6  # TreeEnsemble's node modes.
ZERO_TOLERANCE = 1e-30  # LightGBM reads values up to 1e-35 as 0, and splits on either side of that.


def collect_thresholds(forest: np.ndarray) -> dict[int, list[float]]:
    """Return the thresholds of a serialized forest's numeric splits, by column."""
    thresholds = defaultdict(list)
    for root in load_tree_roots(forest):
        for node in iter_split_nodes(root):
            if node["decision_type"] == "<=":
                thresholds[node["split_feature"]].append(node["threshold"])
    return thresholds


def round_down_to_float32(values: np.ndarray) -> np.ndarray:
    """Return the largest float32 that is at most each of the float64 `values`."""
    rounded = values.astype(np.float32)
    return np.where(rounded > values, np.nextafter(rounded, np.float32(-np.inf)), rounded)


def build_tree_attributes(forest: np.ndarray) -> dict[str, Any]:
    """Return the attributes of the TreeEnsemble that sums a serialized forest's trees.

    Tensor attributes are NumPy arrays. The others are integers or lists of integers.
    """
    integer_attributes: dict[str, list[int]] = defaultdict(list)
    modes: list[int] = []
    thresholds: list[float] = []
    leaf_values: list[float] = []
    category_sets: list[float] = []  # Each set ends with NaN.
    for root in load_tree_roots(forest):
        if "left_child" not in root:  # ONNX requires a split at the root.
            split = {"split_feature": 0, "threshold": 0.0, "decision_type": "<="}
            root = split | {"missing_type": "None", "left_child": root, "right_child": root}
        nodes = list(iter_split_nodes(root))
        node_indices = {id(node): index for index, node in enumerate(nodes, len(modes))}
        integer_attributes["tree_roots"].append(len(modes))
        for node in nodes:
            is_numeric = node["decision_type"] == "<="
            modes.append(BRANCH_LEQ if is_numeric else BRANCH_MEMBER)
            thresholds.append(node["threshold"] if is_numeric else 0.0)
            if not is_numeric:
                category_sets += [*parse_left_categories(node), np.nan]
            integer_attributes["nodes_missing_value_tracks_true"].append(int(is_missing_left(node)))
            integer_attributes["nodes_featureids"].append(node["split_feature"])
            for side, child in (("true", node["left_child"]), ("false", node["right_child"])):
                is_leaf = id(child) not in node_indices
                integer_attributes[f"nodes_{side}leafs"].append(int(is_leaf))
                integer_attributes[f"nodes_{side}nodeids"].append(
                    node_indices.get(id(child), len(leaf_values))
                )
                if is_leaf:
                    leaf_values.append(child["leaf_value"])
    return {
        **integer_attributes,
        "n_targets": 1,
        "leaf_targetids": [0] * len(leaf_values),
        "leaf_weights": np.array(leaf_values, np.float64),
        "nodes_modes": np.array(modes, np.uint8),
        "nodes_splits": np.array(thresholds, np.float64),
        **({"membership_values": np.array(category_sets)} if category_sets else {}),
    }


def iter_split_nodes(root: Json) -> Iterator[Json]:
    """Yield the splits of one tree in the format of `dump_model`."""
    stack = [root]
    while stack:
        if "left_child" in (node := stack.pop()):
            yield node
            stack += [node["left_child"], node["right_child"]]
