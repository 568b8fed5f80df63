"""A forest as the JSON of Solr's `MultipleAdditiveTreesModel`.

Solr sends a row left if x <= t + 1e-6, in float32, so each threshold is written without that slack.
If rounding prevents this, a normalizer multiplies the feature by a power of two, which is exact and
makes the slack vanish. Numbers are strings, because Solr's setters reject JSON's doubles.
"""

from collections import defaultdict

import numpy as np

from experiments.errors import InputError
from experiments.serving.float32_trees import FLOAT32_MAX, Leaf, Node, convert_forest, iter_splits
from experiments.serving.forests import ZERO_TOLERANCE
from experiments.serving.raw_forest import METADATA_KEY, make_feature_names
from experiments.storage.model_file import Json
from experiments.training import Model

MODEL_CLASS = "org.apache.solr.ltr.model.MultipleAdditiveTreesModel"
NORMALIZER_CLASS = "org.apache.solr.ltr.norm.StandardNormalizer"
SLACK = np.float32(1e-6)
MAX_SCALE_EXPONENT = 64


def build_solr_model(model: Model, metadata: Json, name: str) -> Json:
    """Return a tree model as Solr's model store takes it, under `name`."""
    roots, names = convert_forest(model), make_feature_names(model)
    thresholds = defaultdict(list)
    for split in iter_splits(roots):
        if split.threshold < FLOAT32_MAX:
            thresholds[split.column].append(split.threshold)
    scales = {i: _select_scale(np.array(values), names[i]) for i, values in thresholds.items()}

    def format_node(node: Node) -> Json:
        if isinstance(node, Leaf):
            return {"value": str(node.value)}
        threshold = "Infinity"
        if node.threshold < FLOAT32_MAX:
            threshold = str(_remove_slack(node.threshold, scales[node.column]))
        return {
            "feature": names[node.column],
            "threshold": threshold,
            "missing": "left" if node.is_missing_left else "right",
            "left": format_node(node.left),
            "right": format_node(node.right),
        }

    features: list[Json] = [{"name": feature_name} for feature_name in names]
    for column, scale in scales.items():
        if scale != 1:
            parameters = {"avg": "0", "std": str(1 / scale)}
            features[column]["norm"] = {"class": NORMALIZER_CLASS, "params": parameters}
    trees = [{"weight": "1", "root": format_node(root)} for root in roots]
    return {
        "class": MODEL_CLASS,
        "name": name,
        "features": features,
        "params": {"isNullSameAsZero": False, "trees": trees},
        METADATA_KEY: metadata,
    }


def score_solr_rows(document: Json, rows: np.ndarray) -> np.ndarray:
    """Return the (n,) scores that Solr computes for (n, features) float32 `rows`."""
    features, scores = document["features"], np.zeros(len(rows), np.float32)
    columns = {feature["name"]: column for column, feature in enumerate(features)}
    stds = [feature["norm"]["params"]["std"] if "norm" in feature else 1 for feature in features]
    with np.errstate(over="ignore"):
        rows = rows / np.array(list(map(float, stds)), np.float32)
    stack = [(tree["root"], np.arange(len(rows))) for tree in document["params"]["trees"][::-1]]
    while stack:
        node, indices = stack.pop()
        if "feature" not in node:
            scores[indices] += np.float32(node["value"])
        elif len(indices):
            values = rows[indices, columns[node["feature"]]]
            is_left = values <= np.float32(node["threshold"]) + SLACK
            is_left |= np.isnan(values) & (node["missing"] == "left")
            stack += [(node["left"], indices[is_left]), (node["right"], indices[~is_left])]
    return scores


def _remove_slack(thresholds: np.ndarray, scale: np.float32) -> np.ndarray:
    """Return what to write for float32 `thresholds`. A negative one is never rounded up to 0."""
    written = thresholds * scale - SLACK
    return np.where(thresholds < 0, np.minimum(written, np.nextafter(-SLACK, -1)), written)[()]


def _select_scale(thresholds: np.ndarray, feature_name: str) -> np.float32:
    """Return a factor for one feature under which Solr reproduces its float32 `thresholds`."""
    _, exponent = np.frexp(np.abs(thresholds).max())
    for scale in np.float32([1, 2.0 ** np.clip(127 - exponent, 0, MAX_SCALE_EXPONENT)]):
        actual = (_remove_slack(thresholds, scale) + SLACK) / scale
        is_near_zero = np.maximum(np.abs(actual), np.abs(thresholds)) < ZERO_TOLERANCE
        if ((actual == thresholds) | is_near_zero).all():
            return scale
    raise InputError(
        f"Solr adds 1e-6 to each threshold, which changes those of feature {feature_name!r} at "
        "any scale; clip that column's extreme values and train again"
    )
