"""The client's step of an export: text cells to numbers, as the export's metadata describes.

docs/serving.md shows this function, for services to copy. `export` verifies each file through it.
"""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime


def encode_cell(cell: str, column: str, metadata: dict) -> float:
    """Return the number that the model takes for a cell of `column`, or raise ValueError."""
    parser = metadata["parsers"].get(column, metadata["default_parser"])
    text = unicodedata.normalize("NFKC", cell).strip().casefold().replace("\u2212", "-")
    if not re.fullmatch(parser["pattern"], text):
        raise ValueError(f"{column}: expected the type {parser['type']}, got {cell!r}")
    for pattern, replacement in parser["substitutions"]:
        text = re.sub(pattern, replacement, text)
    if "codes" in parser:
        return parser["codes"].get(text, math.nan)
    for date_format in parser.get("date_formats", []):
        with suppress(ValueError):
            text = datetime.strptime(text, date_format).isoformat()
    if re.match(r"\d{4}-\d\d-\d\d", text):
        date = datetime.fromisoformat(text.upper())
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)
