"""A forest with only numeric float32 splits, which is all that the Lucene-based engines support.

A split on a set of categories becomes several splits on ranges of their codes.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from experiments.console.log import log_warning
from experiments.data.features import SENTINEL_MAGNITUDE
from experiments.data.precision import has_narrow_range
from experiments.errors import InputError, format_names
from experiments.rankers.trees.scorer import (
    is_missing_left,
    load_booster,
    load_tree_roots,
    parse_left_categories,
)
from experiments.serving.forests import collect_thresholds, round_down_to_float32
from experiments.serving.raw_forest import get_raw_columns
from experiments.storage.model_file import Json
from experiments.training import Model

MAX_NODES, MAX_DEPTH = 2_000_000, 200
MIN_FLOAT32_STEPS = 16  # Between two thresholds on a float64 column.
FLOAT32_MAX = np.finfo(np.float32).max
_ALTERNATIVES = "the formats lightgbm-json, lightgbm and onnx have no such limit"


class Leaf(NamedTuple):
    """A leaf's score, and its number of training rows."""

    value: np.float32
    row_count: float


class Split(NamedTuple):
    """A row goes left if its value in the raw `column` is at most `threshold`."""

    column: int
    threshold: np.float32
    is_missing_left: bool
    left: Node
    right: Node


type Node = Leaf | Split
type CodeRanges = Mapping[int, tuple[float, float]]  # By column: the inclusive range of its codes.


def convert_forest(model: Model) -> list[Node]:
    """Return the roots of trees that score float32 rows like a `lambdamart` or `gbrank` model.

    Raises:
        InputError: The trees need float64, or exceed `MAX_NODES` or `MAX_DEPTH`.
    """
    raw_columns, node_counter = get_raw_columns(model).tolist(), count()
    _validate_precision(model, raw_columns)

    def convert_node(node: Json, ranges: CodeRanges, weight: float, depth: int) -> Node:
        """`ranges` are those of the path to `node`. `weight` divides its rows among its copies."""
        if next(node_counter) > MAX_NODES or depth > MAX_DEPTH:
            raise InputError(
                f"with categories as ranges of codes, the trees exceed {MAX_NODES:,} nodes or "
                f"depth {MAX_DEPTH}; train with fewer --leaves or categories; {_ALTERNATIVES}"
            )
        if "left_child" not in node:
            return Leaf(np.float32(node["leaf_value"]), weight * node.get("leaf_count", 1))
        column, children = raw_columns[node["split_feature"]], ("left_child", "right_child")
        if node["decision_type"] == "<=":
            left, right = (convert_node(node[key], ranges, weight, depth + 1) for key in children)
            if node["threshold"] >= SENTINEL_MAGNITUDE:  # Only a missing value can go right.
                return Split(column, FLOAT32_MAX, is_missing_left(node), left, right)
            threshold = round_down_to_float32(np.float64(node["threshold"]))[()]
            return Split(column, threshold, is_missing_left(node), left, right)
        low, high = ranges.get(column, (-np.inf, np.inf))
        codes = {code for code in parse_left_categories(node) if low <= code <= high}
        # The last code of each run of codes that go to the same side.
        ends = sorted(c for c in codes ^ {code - 1 for code in codes} if low <= c < high)
        if not ends:
            return convert_node(node[children[low not in codes]], ranges, weight, depth)
        # A missing value goes right at every such split, like an unknown code above all others.
        middle = ends[len(ends) // 2]
        left, right = (
            convert_node(node, {**ranges, column: half}, weight / 2, depth + 1)
            for half in ((low, middle), (middle + 1, high))
        )
        return Split(column, np.float32(middle + 0.5), False, left, right)

    return [convert_node(root, {}, 1.0, 0) for root in load_tree_roots(model.params["trees"])]


def iter_splits(roots: Sequence[Node]) -> Iterator[Split]:
    """Yield every split of the trees at `roots`."""
    stack = list(roots)
    while stack:
        if isinstance(node := stack.pop(), Split):
            yield node
            stack += [node.left, node.right]


def _validate_precision(model: Model, raw_columns: list[int]) -> None:
    """Reject splits between values that float32 merges, as it merges timestamps."""
    if (is_exact := model.scaling.exact) is None:
        return
    dump, rounded_names = load_booster(model.params["trees"]).dump_model(1), []
    for index, thresholds in sorted(collect_thresholds(model.params["trees"]).items()):
        if not is_exact[index]:
            continue
        info = dump["feature_infos"][dump["feature_names"][index]]
        points = np.unique([info["min_value"], info["max_value"], *thresholds])
        points = points[np.abs(points) < SENTINEL_MAGNITUDE]
        steps = np.spacing(np.abs(points[1:]).astype(np.float32))
        name = model.get_feature_name(raw_columns[index])
        if (np.diff(points) < MIN_FLOAT32_STEPS * steps).any() or (
            len(points) > 1 and has_narrow_range(points[0], points[-1])
        ):
            raise InputError(
                f"the trees split on feature {name!r} at differences that float32 cannot "
                "represent, and this format has only float32; subtract a constant from that "
                f"column (use an age, not a timestamp) and train again; {_ALTERNATIVES}"
            )
        rounded_names.append(name)
    if rounded_names:
        log_warning(
            f"the engine rounds {format_names(rounded_names)} to float32, so a value within a "
            "relative 6e-8 of a threshold may take the other branch than in predict"
        )
