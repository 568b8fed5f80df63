"""A vectorized tokenizer for whitespace-separated columns, with no Python object per token."""

from typing import NamedTuple

import numpy as np

from experiments.io.decimals import MAX_EXACT_LENGTH, parse_decimals
from experiments.io.ids import MAX_FIXED_WIDTH, compute_padded_width, pack_ids

# Row n is a bit mask that keeps the first n bytes.
_PREFIX_MASKS = np.tri(MAX_FIXED_WIDTH + 1, MAX_FIXED_WIDTH, -1, np.uint8) * np.uint8(255)


class TokenGrid(NamedTuple):
    """Token j of line i is the bytes `text[starts[i, j]:stops[i, j]]`."""

    text: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def get_ids(self, column: int, lines: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a column's tokens in the given `lines`, as `pack_ids` does."""
        starts, stops = self.starts[lines, column], self.stops[lines, column]
        lengths = stops - starts
        if (width := compute_padded_width(lengths.max())) > MAX_FIXED_WIDTH:
            text, spans = self.text.tobytes(), zip(starts.tolist(), stops.tolist(), strict=True)
            return pack_ids([text[start:stop] for start, stop in spans])
        windows = np.ndarray(len(self.text) - width + 1, f"S{width}", self.text, strides=(1,))
        ids = windows[starts]
        chunks = ids.view(np.uint64).reshape(len(ids), -1)
        chunks &= _PREFIX_MASKS[:, :width].view(np.uint64).take(lengths, axis=0)
        return ids

    def parse_numbers(self, column: int) -> np.ndarray | None:
        """Return a column as float64, or None unless all its tokens are finite numbers."""
        starts, stops = self.starts[:, column].copy(), self.stops[:, column]
        is_long = stops - starts > MAX_EXACT_LENGTH
        values = parse_decimals(self.text, starts, np.where(is_long, starts, stops))
        if len(unparsed := np.flatnonzero(np.isnan(values))):  # Long, with an exponent, or invalid.
            tokens = self.get_ids(column, unparsed).tolist()
            if b"_" in b"".join(tokens):  # `float` would accept 1_000.
                return None
            try:
                values[unparsed] = list(map(float, tokens))
            except ValueError:
                return None
        return values if np.isfinite(values).all() else None


def tokenize_lines(lines: str, column_count: int) -> TokenGrid | None:
    """Return None unless each line has `column_count` tokens, with no indentation or comment."""
    text = np.frombuffer(f"\n{lines.rstrip()}\n{' ' * MAX_FIXED_WIDTH}".encode(), np.uint8)
    separators = np.flatnonzero(text[:-MAX_FIXED_WIDTH] <= ord(" "))
    starts, stops = separators[:-1] + 1, separators[1:]
    if not (is_token := starts < stops).all():
        starts, stops = starts[is_token], stops[is_token]
    line_starts = starts[::column_count]
    if (
        len(starts) != column_count * (np.count_nonzero(text == ord("\n")) - 1)
        or (text.take(line_starts - 1) != ord("\n")).any()
        or (text.take(line_starts) == ord("#")).any()
    ):
        return None
    return TokenGrid(text, starts.reshape(-1, column_count), stops.reshape(-1, column_count))
