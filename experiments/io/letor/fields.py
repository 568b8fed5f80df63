"""Splits LETOR lines into their label, qid, features and comment."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from experiments.data.features import compute_offsets, expand_ranges
from experiments.errors import InputError

_PREFIX_PATTERN = re.compile(r"([-+.0-9]+)[ \t]+qid:([^\s#]+)[ \t]")


class FeatureText(NamedTuple):
    """The `INDEX:VALUE ...` parts of a block's rows.

    Attributes:
        text: Row i's features are `text[starts[i]:stops[i]]`.
        codes: (characters,) uint8: `text` in ASCII, with spaces outside those ranges. Its first
            and its last character are outside them.
        starts: (rows,).
        stops: (rows,).
    """

    text: str
    codes: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class RowFields(NamedTuple):
    """The text of a block's rows. Each sequence has one element for each row."""

    line_numbers: Sequence[int]
    labels: Sequence[str]
    qids: Sequence[str]  # Empty for a row that has none.
    comments: Sequence[str]
    features: FeatureText


def split_rows(text: str, first_line_number: int, source_name: str) -> RowFields:
    """Split any block of lines, skipping blank lines and comment lines."""
    rows = []
    for line_number, line in enumerate(text.split("\n"), first_line_number):
        tokens = line.split(None, 2)
        if not tokens or tokens[0][0] == "#":
            continue
        has_qid = len(tokens) > 1 and tokens[1].startswith("qid:")
        qid = tokens[1][4:] if has_qid else ""
        remainder = tokens[2] if has_qid and len(tokens) > 2 else " ".join(tokens[1 + has_qid :])
        features, comment_marker, comment = remainder.partition("#")
        if has_qid and (not qid or ("#" in qid and not comment_marker and ":" not in features)):
            raise InputError(
                f"{source_name}, line {line_number}: {tokens[1]!r} needs a qid, and a space "
                "before a comment"
            )
        features = features if features.isascii() else " ".join(features.split())
        rows.append((line_number, tokens[0], qid, comment, features))
    line_numbers, labels, qids, comments, texts = zip(*rows, strict=True) if rows else [()] * 5
    joined = " ".join(["", *texts, ""])
    offsets = compute_offsets([len(features) + 1 for features in texts])
    codes = np.frombuffer(joined.encode("ascii", "replace"), np.uint8)
    feature_text = FeatureText(joined, codes, offsets[:-1] + 1, offsets[1:])
    return RowFields(line_numbers, labels, qids, comments, feature_text)


def split_regular_rows(text: str, first_line_number: int, keep_comments: bool) -> RowFields | None:
    """A fast path for blocks in which every line has a label and a qid. Otherwise return None."""
    if not text.endswith("\n"):
        text += "\n"
    codes = np.frombuffer(text.encode("ascii", "replace"), np.uint8).copy()
    line_stops = np.flatnonzero(codes == ord("\n"))
    line_starts = np.r_[0, line_stops[:-1] + 1]
    prefixes = list(filter(None, map(_PREFIX_PATTERN.match, repeat(text), line_starts.tolist())))
    if len(prefixes) < len(line_stops):
        return None
    labels, qids = zip(*map(re.Match.groups, prefixes), strict=True)
    starts, stops = np.array(list(map(re.Match.end, prefixes))), line_stops
    comments = [""] * len(labels)
    if "#" in text:
        ends = line_stops.tolist()
        markers = np.array(list(map(text.find, repeat("#"), starts.tolist(), ends)))
        stops = np.where(markers < 0, line_stops, markers)
        if keep_comments:
            comments = [
                text[stop + 1 : end] for stop, end in zip(stops.tolist(), ends, strict=True)
            ]
        codes[expand_ranges(stops, line_stops - stops)] = ord(" ")
    codes[expand_ranges(line_starts, starts - line_starts)] = ord(" ")
    if not text.isascii() and (codes == ord("?")).any():  # It may stand for a Unicode space.
        return None
    line_numbers = range(first_line_number, first_line_number + len(labels))
    return RowFields(line_numbers, labels, qids, comments, FeatureText(text, codes, starts, stops))
