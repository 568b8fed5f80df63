"""Numeric ids that another tool has reformatted, such as 11.0 for 11, or 7 for 007."""

import re
from dataclasses import replace
from decimal import Decimal

import numpy as np

from experiments.errors import InputError
from experiments.io.entries import Entries
from experiments.io.ids import encode_ids, pack_ids

MAX_EXACT_INTEGER = 2**53  # Above this, a float64 has lost digits of the id.
_FLOAT_PATTERN = re.compile(rb"[0-9]+[.,]0+|[0-9](\.[0-9]+)?e\+[0-9]{1,2}")


def align_run_ids(judgments: Entries, run: Entries) -> Entries:
    """Return `run` with its ids formatted as in `judgments`. See `align_ids`."""
    names = run.name, judgments.name
    qids = align_ids(encode_ids(run.qids), encode_ids(judgments.qids), *names)
    return replace(
        run,
        qids=list(map(bytes.decode, qids.tolist())),
        load_document_ids=lambda: align_ids(run.document_ids, judgments.document_ids, *names),
    )


def align_ids(ids: np.ndarray, judged_ids: np.ndarray, name: str, judged_name: str) -> np.ndarray:
    """Replace each unjudged id by the judged id that is the same integer, as 11 is for 11.0.

    Args:
        ids: (n,) bytes from a run.
        judged_ids: (m,) bytes.
        name: The run, for messages.
        judged_name: The judgments, for messages.

    Returns:
        (n,) bytes.

    Raises:
        InputError: One side has lost the other's leading zeros, or digits beyond float64.
    """
    is_regular = not (_has_float_or_padding(ids) or _has_float_or_padding(judged_ids))
    if is_regular:
        return ids
    distinct, judged = set(ids.tolist()), set(judged_ids.tolist())
    judged_by_integer = {_format_integer(value): value for value in sorted(judged, reverse=True)}
    replacements = {}
    for value in sorted(distinct - judged):
        if (match := judged_by_integer.get(_format_integer(value), value)) != value:
            replacements[value] = match
    for sides in ((distinct, judged, name, judged_name), (judged, distinct, judged_name, name)):
        _validate_digits(*sides)
    return pack_ids([replacements.get(value, value) for value in ids.tolist()])


def _has_float_or_padding(ids: np.ndarray) -> bool:
    """A vectorized test that most files fail, so that they need no loop over their ids."""
    characters = ids.astype("S2").view(np.uint8)
    first, second = characters[::2], characters[1::2]
    if ((first == ord("0")) & (second > 0)).any():
        return True
    is_numeric = first - np.uint8(ord("0")) < 10
    numeric_ids = ids if is_numeric.all() else ids[is_numeric]
    content = (numeric_ids.astype("S32") if ids.dtype == object else numeric_ids).tobytes()
    return b"." in content or b"," in content


def _format_integer(value: bytes) -> bytes:
    """Return b"11" for b"11.0" or b"1.1e+01", and any other id unchanged."""
    if not _FLOAT_PATTERN.fullmatch(value):
        return value
    number = Decimal(value.decode().replace(",", "."))
    return b"%d" % int(number) if number == int(number) else value


def _validate_digits(ids: set[bytes], other_ids: set[bytes], name: str, other_name: str) -> None:
    """Raise if `ids` look like `other_ids` after a round trip through a numeric type."""

    def list_padded(values: set[bytes]) -> list[bytes]:
        return sorted(v for v in values if v.startswith(b"0") and len(v) > 1 and v.isdigit())

    integers = {_format_integer(value): value for value in ids}
    for value in sorted(ids - other_ids):
        if _FLOAT_PATTERN.fullmatch(value) and float(value.replace(b",", b".")) > MAX_EXACT_INTEGER:
            raise InputError(
                f"{name}: the id {value.decode()} has lost digits as a float; write ids as text"
            )
    for padded in () if list_padded(ids) else list_padded(other_ids):
        if (stripped := padded.lstrip(b"0") or b"0") in integers and stripped not in other_ids:
            raise InputError(
                f"{name}: has the id {integers[stripped].decode()} where {other_name} has "
                f"{padded.decode()}; ids are text, so write them with their leading zeros"
            )
