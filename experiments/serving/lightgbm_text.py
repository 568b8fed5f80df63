"""A forest in LightGBM's text format, for the data's raw features."""

import json
import re
from collections.abc import Sequence

import numpy as np

from experiments.data.features import SENTINEL_MAGNITUDE
from experiments.data.schema import (
    MAX_CATEGORIES,
    encode_categories,
    parse_category_number,
)
from experiments.data.text_column import TextColumn, clean_cell
from experiments.rankers.trees.model_text import Entries, ForestText
from experiments.serving.forests import round_down_to_float32
from experiments.serving.raw_forest import METADATA_KEY, get_raw_columns, make_feature_names
from experiments.storage.model_file import Json
from experiments.training import Model

type CategoryCodes = dict[str | float, int]  # Each value that a frame may hold, and its code.


def format_lightgbm_text(model: Model, metadata: Json) -> str:
    """Return a tree model's text, for the data's column indices, names and categories.

    Args:
        model: A `lambdamart` or `gbrank` model.
        metadata: The result of `build_metadata`. It is included if the columns have names.
    """
    scaling, feature_count, schema = model.scaling, model.feature_count, model.scaling.schema
    raw_columns = get_raw_columns(model)
    is_exact = np.zeros(len(raw_columns), bool) if scaling.exact is None else scaling.exact
    # LightGBM requires names without spaces or JSON punctuation.
    names, codes = make_feature_names(model, lambda name: re.sub(r'[\s",:\[\]{}=]', "_", name)), {}
    for index in scaling.categorical_columns:
        assert schema
        spellings = schema.get_type(index).spellings
        codes[index] = _collect_category_codes(schema.categories[index] or (), spellings)

    header, trees, footer = ForestText.parse(model.params["trees"])
    aliases = {index: np.array(list(values.values()), int) for index, values in codes.items()}
    for tree in trees:
        _rewrite_tree(tree, raw_columns, is_exact, aliases)
    header |= {"max_feature_idx": str(feature_count - 1), "feature_names": " ".join(names)}
    for key, default in (("feature_infos", "none"), ("monotone_constraints", "0")):
        if key in header:
            values = dict(zip(raw_columns.tolist(), header[key].split(), strict=True))
            header[key] = " ".join(values.get(column, default) for column in range(feature_count))
    footer = re.sub(r"(?m)^Column_(\d+)(?==\d+$)", lambda m: names[raw_columns[int(m[1])]], footer)
    if schema:
        footer += f"\n{METADATA_KEY}:{json.dumps(metadata)}\n"
    categories = json.dumps([list(values) for values in codes.values()] or None)
    return ForestText(header, trees, footer).to_text(categories)


def widen_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Return each t' such that x <= t' exactly if float32(x) <= t, for float64 x and t.

    `predict` rounds a feature to float32 before the trees compare it, but LightGBM does not.
    """
    clipped = thresholds.clip(-SENTINEL_MAGNITUDE, SENTINEL_MAGNITUDE)
    lower = round_down_to_float32(clipped)
    midpoints = (lower.astype(np.float64) + np.nextafter(lower, np.float32(np.inf))) / 2
    rounds_down = midpoints.astype(np.float32) == lower
    widened = np.where(rounds_down, midpoints, np.nextafter(midpoints, -np.inf))
    return np.where(clipped == thresholds, widened, thresholds)


def _rewrite_tree(
    tree: Entries, raw_columns: np.ndarray, is_exact: np.ndarray, aliases: dict[int, np.ndarray]
) -> None:
    """`aliases` maps a categorical column to the original code of each of its exported codes."""
    columns = np.array(tree["split_feature"].split(), int)
    thresholds = np.array(tree["threshold"].split(), np.float64)
    is_categorical = np.array(tree["decision_type"].split(), int) % 2 == 1
    is_unchanged = is_categorical | is_exact[columns]
    widened = np.where(is_unchanged, thresholds, widen_thresholds(thresholds))
    tree["threshold"] = " ".join(f"{threshold:.17g}" for threshold in widened.tolist())
    tree["split_feature"] = _join_values(raw_columns[columns])
    if not is_categorical.any():
        return
    # A categorical split's threshold is the index of its bitset of codes, in 32-bit words.
    boundaries = np.array(tree["cat_boundaries"].split(), int)
    bitsets = np.split(np.array(tree["cat_threshold"].split(), "<u4"), boundaries[1:-1])
    for column, index in zip(columns[is_categorical], thresholds[is_categorical], strict=True):
        bits = np.unpackbits(bitsets[int(index)].view(np.uint8), bitorder="little")
        members = np.trim_zeros(np.isin(aliases[column], np.flatnonzero(bits)), "b")
        padded = np.pad(members, (0, 32 - len(members) % 32))
        bitsets[int(index)] = np.packbits(padded, bitorder="little").view("<u4")
    tree["cat_boundaries"] = _join_values(np.cumsum([0, *map(len, bitsets)]))
    tree["cat_threshold"] = _join_values(np.concatenate(bitsets))


def _collect_category_codes(
    categories: tuple[str, ...], spellings: tuple[str, ...]
) -> CategoryCodes:
    """Return the categories, followed by the numbers, booleans and spellings that equal them.

    LightGBM matches a frame's values to its list exactly, including their type.
    """
    values: list[str | float] = [*categories, *spellings]
    for category in categories:
        if not np.isnan(number := parse_category_number(category)):
            is_integer = category.lstrip("+-").isdigit()
            values.append(
                int(category) if is_integer else bool(number) if category.isalpha() else number
            )
        elif len(categories) <= MAX_CATEGORIES:
            values += [category.lower(), category.upper(), category.title()]
    values = list(dict.fromkeys(values))
    codes = encode_categories(TextColumn.from_cells(values).map_values(clean_cell), categories)
    return {v: int(code) for v, code in zip(values, codes, strict=True) if not np.isnan(code)}


def _join_values(values: Sequence[int] | np.ndarray) -> str:
    return " ".join(map(str, np.asarray(values).tolist()))
