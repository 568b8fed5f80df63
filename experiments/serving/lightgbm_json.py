"""A forest as the JSON of LightGBM's `dump_model`, normalized for Vespa's importer.

The importer compiles the trees to a ranking expression. It tests x < t, ignores `missing_type`,
requires an objective, and inserts feature names and categories without escaping them.
"""

import json
import math
import re

from experiments.errors import InputError
from experiments.rankers.trees.scorer import is_missing_left, parse_left_categories
from experiments.serving.forests import iter_split_nodes
from experiments.serving.raw_forest import METADATA_KEY, make_feature_names
from experiments.storage.model_file import Json
from experiments.training import Model

# An identifier, or a rank feature such as `fieldMatch(title).completeness`.
RANK_FEATURE = re.compile(r"[A-Za-z_]\w*(\([\w.,]+\)(\.\w+)*)?", re.ASCII)


def build_lightgbm_json(model: Model, dump: Json, metadata: Json) -> Json:
    """Return the JSON model.

    Args:
        model: A `lambdamart` or `gbrank` model.
        dump: `dump_model()` of its export as LightGBM text. Its nodes are modified.
        metadata: The result of `build_metadata`.
    """
    names = make_feature_names(model, _sanitize_name)
    categories = {
        column: [value if isinstance(value, str) else json.dumps(value) for value in values]
        for column, values in zip(
            model.scaling.categorical_columns, dump["pandas_categorical"] or [], strict=True
        )
    }
    used_columns = set()
    for tree in dump["tree_info"]:
        for node in iter_split_nodes(tree["tree_structure"]):
            node |= {"default_left": is_missing_left(node), "missing_type": "NaN"}
            if node["decision_type"] == "<=":
                node["threshold"] = math.nextafter(node["threshold"], math.inf)
                continue
            used_columns.add(column := node["split_feature"])
            for code in parse_left_categories(node):
                if re.search(r'["\\]', category := categories[column][int(code)]):
                    raise InputError(
                        f"Vespa cannot import the category {category!r} of {names[column]!r}, "
                        "which contains a quotation mark or a backslash; rename it and train again"
                    )
    # The importer pairs the lists of categories, in order, with the features that it finds to be
    # categorical. Depending on its version, it finds them in the splits or in `feature_infos`.
    unused_columns, infos = categories.keys() - used_columns, dump["feature_infos"]
    return dump | {
        "objective": dump.get("objective", "regression"),
        "feature_names": names,
        "feature_infos": {
            names[column]: infos[name]
            for column, name in enumerate(dump["feature_names"])
            if name in infos and column not in unused_columns
        },
        "feature_importances": {
            names[column]: dump["feature_importances"][name]
            for column, name in enumerate(dump["feature_names"])
            if name in dump["feature_importances"]
        },
        "pandas_categorical": [categories[column] for column in sorted(used_columns)],
        METADATA_KEY: metadata,
    }


def _sanitize_name(name: str) -> str:
    """Otherwise `price-net` would be parsed as a subtraction, and `2019` as a constant."""
    if not RANK_FEATURE.fullmatch(name):
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
    is_valid = RANK_FEATURE.fullmatch(name) and name not in ("true", "false")
    return name if is_valid else f"feature_{name}"
