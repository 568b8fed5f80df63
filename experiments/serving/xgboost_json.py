"""A forest in XGBoost's JSON format, which the Elasticsearch and OpenSearch plug-ins also read.

The plug-ins accept only the feature type "float", ignore `base_score`, and take a leaf's score from
`base_weights`, while XGBoost takes it from `split_conditions`. All send a row left if x < t.
"""

import json
import re
from collections import defaultdict

import numpy as np

from experiments.serving.float32_trees import FLOAT32_MAX, Leaf, Node, convert_forest
from experiments.serving.raw_forest import METADATA_KEY, make_feature_names
from experiments.storage.model_file import Json
from experiments.training import Model

FORMAT_VERSION = [2, 0, 0]
NO_CHILD, NO_PARENT = -1, 2**31 - 1


def build_xgboost_model(model: Model, metadata: Json) -> Json:
    """Return a tree model as XGBoost's `save_model` writes it, with `metadata` as an attribute."""
    roots, feature_count = convert_forest(model), model.feature_count
    trees = [_flatten_tree(root, feature_count) | {"id": i} for i, root in enumerate(roots)]
    forest = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(len(trees) + 1)),
        "tree_info": [0] * len(trees),
        "trees": trees,
    }
    learner = {
        "attributes": {METADATA_KEY: json.dumps(metadata)},
        "feature_names": make_feature_names(model, lambda name: re.sub(r"[\[\]<]", "_", name)),
        "feature_types": ["float"] * feature_count,
        "gradient_booster": {"name": "gbtree", "model": forest},
        "learner_model_param": {
            "base_score": "0",
            "num_class": "0",
            "num_feature": str(feature_count),
            "num_target": "1",
        },
        "objective": {"name": "rank:ndcg", "lambdarank_param": {}},
    }
    return {"learner": learner, "version": FORMAT_VERSION}


def score_xgboost_rows(document: Json, rows: np.ndarray) -> np.ndarray:
    """Return the (n,) scores that the plug-ins compute for (n, features) float32 `rows`."""
    scores, row_indices = np.zeros(len(rows), np.float32), np.arange(len(rows))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        columns, default_left = np.array(tree["split_indices"]), np.array(tree["default_left"])
        thresholds, nodes = np.float32(tree["split_conditions"]), np.zeros(len(rows), int)
        while (is_split := left[nodes] != NO_CHILD).any():
            values = rows[row_indices, columns[nodes]]
            is_left = np.where(np.isnan(values), default_left[nodes], values < thresholds[nodes])
            nodes = np.where(is_split, np.where(is_left, left[nodes], right[nodes]), nodes)
        scores += np.float32(tree["base_weights"])[nodes]
    return scores


def _flatten_tree(root: Node, feature_count: int) -> Json:
    """Number the nodes breadth first, since XGBoost requires a right child to follow the left."""
    arrays: dict[str, list[float]] = defaultdict(list)
    nodes, parents = [root], [NO_PARENT]
    for index, node in enumerate(nodes):  # The list grows during the iteration.
        if isinstance(node, Leaf):
            value, column, is_missing_left, left, right = node.value, 0, False, NO_CHILD, NO_CHILD
        else:
            column, is_missing_left, children = node.column, node.is_missing_left, node[-2:]
            if node.threshold == FLOAT32_MAX:  # JSON has no infinity, so mirror the split.
                value, is_missing_left, children = -FLOAT32_MAX, not is_missing_left, children[::-1]
            else:
                value = np.nextafter(node.threshold, FLOAT32_MAX)
            left, right = len(nodes), len(nodes) + 1
            nodes += children
            parents += [index, index]
        number = float(str(value))  # The shortest decimal that identifies the float32.
        entries = {
            "left_children": left,
            "right_children": right,
            "split_indices": column,
            "split_conditions": number,
            "base_weights": number if isinstance(node, Leaf) else 0.0,
            "default_left": int(is_missing_left),
            "split_type": 0,
            "loss_changes": 0.0,
            "sum_hessian": float(node.row_count) if isinstance(node, Leaf) else 0.0,
        }
        for name, entry in entries.items():
            arrays[name].append(entry)
    for index in range(len(nodes) - 1, 0, -1):  # XGBoost's SHAP values need each node's cover.
        arrays["sum_hessian"][parents[index]] += arrays["sum_hessian"][index]
    sizes = {"num_deleted": 0, "num_feature": feature_count, "num_nodes": len(nodes)}
    return {
        **arrays,
        **{f"categories{suffix}": [] for suffix in ("", "_nodes", "_segments", "_sizes")},
        "parents": parents,
        "tree_param": {name: str(size) for name, size in sizes.items()} | {"size_leaf_vector": "1"},
    }
