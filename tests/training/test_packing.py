"""`PackedRowSource`: which rows each step receives."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from experiments.data.scaling import Scaling
from experiments.training import Part
from experiments.training.packing import PackedRowSource


def create_part(queries, scale="none"):
    """Return all but the first query, with each row's index as an extra."""
    part = Part.of(queries, Scaling.fit(scale, queries)).select(np.arange(1, len(queries)))
    return replace(part, extras={"row": np.arange(len(part.labels))})


@jax.jit
def gather_batches(chunk):
    steps = np.arange(len(chunk.coefficients))
    return jax.vmap(lambda step: chunk.apply(step, 0, lambda batch: batch, None))(steps)


def collect_epoch(source):
    """Return an epoch's batches, stacked along a first axis of steps."""
    [chunk] = source.iter_chunks(np.random.RandomState(0))
    return jax.tree.map(lambda array: np.asarray(array)[: chunk.stop], gather_batches(chunk))


@pytest.mark.parametrize("scale", ["standard", "query"])
def test_epoch_has_each_row_once_with_its_scaled_features(scale, make_queries):
    part = create_part(make_queries(9, sizes=(10, 11)), scale)
    batches = collect_epoch(PackedRowSource(part, 16))
    rows = batches.extras["row"]
    assert rows.shape == (5, 16) and batches.mask.all()
    assert sorted(rows.ravel()) == list(range(80))
    assert_array_equal(batches.labels, part.labels[rows])
    assert_allclose(batches.features, np.concatenate(list(part.features()))[rows], atol=1e-6)
    starts_segment = np.diff(rows // 10, axis=1) != 0
    expected_segments = np.cumulative_sum(starts_segment, axis=1, include_initial=True)
    assert_array_equal(batches.extras["segment"], expected_segments)
    assert len(set(rows.ravel()[:10] // 10)) == 1 and (np.diff(rows[0, :10]) < 0).any()


def test_small_part_repeats_to_fill_minimum_steps(make_queries):
    part = create_part(make_queries(3, sizes=(10, 11)))
    rows = collect_epoch(PackedRowSource(part, 16, min_steps=4)).extras["row"]
    assert rows.shape == (4, 16)
    assert set(np.bincount(rows.ravel())) == {3, 4}
