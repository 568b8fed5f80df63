"""The metadata of an export, which tells a client how to encode raw rows."""

import re

from experiments.data.column_types import ColumnType
from experiments.data.schema import NUMERIC_CATEGORY_SUBSTITUTION, Categories, index_categories
from experiments.io.tabular.numbers import MISSING_TOKENS, NUMBER_PATTERNS, THOUSANDS_SEPARATORS
from experiments.storage.model_file import Json
from experiments.training import Model

MAX_NUMBERED_COLUMNS = 100_000
_MISSING = "|".join(re.escape(token.lower()) for token in MISSING_TOKENS)
_INFINITY = "[+-]?inf(?:inity)?"


def build_metadata(model: Model, dtype: str) -> Json:
    """Return the metadata of an export whose input has `dtype`. docs/serving.md lists the keys."""
    schema, feature_count = model.scaling.schema, model.feature_count
    columns = None
    if schema or feature_count <= MAX_NUMBERED_COLUMNS:
        columns = [model.get_feature_name(index) for index in range(feature_count)]
    codes, parsers, default_type = {}, {}, ColumnType("number")
    for index, name in enumerate(schema.names if schema else ()):
        assert schema
        categories, column_type = schema.categories[index], schema.get_type(index)
        if categories:
            codes[name] = {value: code for code, value in enumerate(categories)}
        if categories is not None or column_type != default_type:
            parsers[name] = _build_parser(column_type, categories)
    return {
        "columns": columns,
        "codes": codes,
        "dtype": dtype,
        "algo": model.algo,
        "parsers": parsers,
        "default_parser": _build_parser(default_type, None),
    }


def _build_parser(column_type: ColumnType, categories: Categories) -> Json:
    """Return the rules that `client.encode_cell` applies to one column."""
    if categories is not None:
        return {
            "type": "category",
            "pattern": r"[\s\S]*",
            # As in `clean_cell`, an apostrophe before a formula character is an escape.
            "substitutions": [["^'(?=[=+@-])", ""], NUMERIC_CATEGORY_SUBSTITUTION],
            "codes": index_categories(categories),
        }
    name, mark, currency = (
        column_type.name,
        column_type.decimal_mark,
        re.escape(column_type.currency),
    )
    number = NUMBER_PATTERNS[mark]
    plain, percentage = rf"{number}|{_INFINITY}|true|false", rf"{number}\s*%"
    amount = rf"[+-]?{currency} ?{number}|{number} ?{currency}"
    pattern = {
        "percentage": rf"{percentage}|{_INFINITY}|0(?:[{mark}]0*)?",
        "mixed": f"{plain}|{percentage}",
        "currency": rf"{plain}|{amount}|\((?:{amount})\)",
        "date": rf"0|(?!(?:{plain}|{percentage})$).+",
        "unknown": rf"{plain}|{percentage}|\d{{4}}[-/]\d\d[-/]\d\d.*",
    }.get(name, plain)
    substitutions = [[f"^(?:{_MISSING})$", "nan"], ["^true$", "1"], ["^false$", "0"]]
    if name == "currency":
        substitutions += [[rf" ?{currency} ?|\)", ""], [r"\(", "-"]]
    if name in ("date", "unknown"):
        substitutions.append([r"^(\d{4})/(\d\d)/", r"\1-\2-"])
    if name != "date":
        substitutions.append([rf"[{THOUSANDS_SEPARATORS[mark]}](?=\d{{3}})", ""])
        substitutions += [[",", "."]] if mark == "," else []
    parser = {"type": name, "pattern": f"{_MISSING}|{pattern}", "substitutions": substitutions}
    variants = (  # "May" is both a full and an abbreviated name.
        text.replace(old, new)
        for text in column_type.date_formats
        for old, new in (("", ""), ("%b", "%B"), ("%B", "%b"), ("%Y/%m/", "%Y-%m-"))
    )
    return parser | ({"date_formats": list(dict.fromkeys(variants))} if name == "date" else {})
