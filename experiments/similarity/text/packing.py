"""Sequence packing for the BiLSTM.

Padding every question to the longest would waste two thirds of the work. Instead, texts are
concatenated in lanes of equal length, and the LSTM's state is reset at each boundary. An embedding
therefore depends only on its own text, and one compiled shape serves every batch.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

LANE_MULTIPLE = 4  # The number of lanes is rounded up, so that few shapes are compiled.

type TokenIds = Sequence[int]


class PackedTexts(NamedTuple):
    """Texts in lanes.

    Attributes:
        token_ids: (lane_length, lanes).
        segment_ids: (lane_length, lanes): the index of the text at each position, or -1.
    """

    token_ids: np.ndarray
    segment_ids: np.ndarray


def pack_batches(batches: Sequence[Sequence[TokenIds]], lane_length: int) -> list[PackedTexts]:
    """Pack batches of texts, of 1 to `lane_length` tokens each, all into the same shape."""
    batch_lengths = [[len(text) for text in batch] for batch in batches]
    batch_offsets = [_assign_offsets(lengths, lane_length) for lengths in batch_lengths]
    last_lane = max(offsets.max() for offsets in batch_offsets) // lane_length
    shape = (last_lane // LANE_MULTIPLE + 1) * LANE_MULTIPLE, lane_length
    packed = []
    for batch, lengths, offsets in zip(batches, batch_lengths, batch_offsets, strict=True):
        unpacked_offsets = np.cumsum(lengths) - lengths
        positions = np.repeat(offsets - unpacked_offsets, lengths) + np.arange(sum(lengths))
        token_ids, segment_ids = np.zeros(shape, np.int32), np.full(shape, -1, np.int32)
        token_ids.ravel()[positions] = list(chain.from_iterable(batch))
        segment_ids.ravel()[positions] = np.repeat(np.arange(len(batch)), lengths)
        packed.append(PackedTexts(token_ids.T, segment_ids.T))
    return packed


def sample_balanced_batches(
    lengths: np.ndarray, batch_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Partition items at random into batches of about the same total length.

    Args:
        lengths: (items,).
        batch_size: Each batch takes one item from each of this many strata of length.
        rng: The random generator.

    Returns:
        (batches, batch_size) indices. The remainder of fewer than `batch_size` items is omitted.
    """
    order = rng.permutation(len(lengths))[: len(lengths) // batch_size * batch_size]
    strata = order[np.argsort(lengths[order], stable=True)].reshape(batch_size, -1)
    return rng.permuted(rng.permuted(strata, axis=1).T, axis=1)


def _assign_offsets(lengths: list[int], lane_length: int) -> np.ndarray:
    """Return each text's offset in the concatenated lanes, by best-fit decreasing bin packing."""
    gap_offsets_by_size: list[list[int]] = [[] for _ in range(lane_length + 1)]
    offsets, next_lane_offset = [0] * len(lengths), 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        gap_size = length = lengths[index]
        while gap_size < lane_length and not gap_offsets_by_size[gap_size]:
            gap_size += 1
        if gap_offsets_by_size[gap_size]:
            offsets[index] = gap_offsets_by_size[gap_size].pop()
        else:
            offsets[index] = next_lane_offset
            next_lane_offset += lane_length
        gap_offsets_by_size[gap_size - length].append(offsets[index] + length)
    return np.array(offsets)
