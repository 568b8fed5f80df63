"""Scorers: the code that maps features to scores, given parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from experiments.console.options import Options
from experiments.data.validation import MAX_DOCUMENTS
from experiments.errors import InputError
from experiments.training.batch import pad_rows, pad_to_bucket
from experiments.training.batching import get_microbatch_limit
from experiments.training.compiling import compile_program, float32_precision, jit_with_static_first
from experiments.training.device_rows import DeviceRows, take_rows
from experiments.training.part import Part
from experiments.training.stacking import call_stacked

Params = Mapping[str, Any]  # NumPy or JAX arrays, by name.
type BucketShapes = tuple[tuple[int, int], ...]  # The (length, queries) of each microbatch.


class ScoringFunction(Protocol):
    """Any model's scoring code. A model file stores its name and its options."""

    @property
    def name(self) -> str: ...

    def score(self, params: Params, part: Part) -> np.ndarray:
        """Return the part's flat scores."""
        ...


class Network(Protocol):
    """Maps one query's (n, d) features to (n,) or (n, m) scores. `key` is None when scoring."""

    def __call__(
        self, params: Params, x: Array, mask: Array, key: Array | None = None
    ) -> Array: ...


@dataclass(frozen=True)
class Scorer(Options):
    """A network. `init` and `apply` may be callable settings dataclasses.

    Attributes:
        name: Identifies the network in model files.
        init: Maps a generator and the sizes [features, *hidden] to initial parameters.
        apply: The forward pass.
        max_documents: The longest query that it accepts.
    """

    name: str
    init: Callable[[np.random.RandomState, list[int]], Params]
    apply: Network
    max_documents: int = MAX_DOCUMENTS

    def score(self, params: Params, part: Part) -> np.ndarray:
        """Return the (rows,) or (rows, m) scores of `part`."""
        static, arrays = self._prepare_call(part)
        scores = _run_score_buckets((static, len(part.device_rows.labels)), params, *arrays)
        return np.asarray(scores)[: len(part.labels)].copy()

    def score_stacked(self, params: Params, part: Part) -> np.ndarray:
        """Like `score`, in one program with the other runs of the current `RunStack`."""
        static, arrays = self._prepare_call(part)
        row_count = len(part.labels)
        return call_stacked(_score_buckets, static, row_count, params, *arrays)[:row_count]

    def precompile(self, params: Params, part: Part) -> None:
        """Compile `score` for `part`, without scoring any query."""
        static, (rows, order, boundaries) = self._prepare_call(part)
        _run_score_buckets((static, len(rows.labels)), params, rows, order, 0 * boundaries)

    def score_query(self, params: Params, features: np.ndarray) -> np.ndarray:
        """Return the (n,) scores of one query's scaled (n, d) `features`."""
        self.validate_length(len(features))
        arrays = pad_to_bucket((features, np.ones(len(features), bool)))
        return np.asarray(_apply_network(self, params, *arrays))[: len(features)].copy()

    def validate_length(self, length: int) -> None:
        """Raise `InputError` if a query of `length` documents is too long for this network."""
        if length > self.max_documents:
            raise InputError(
                f"the {self.name} scorer takes at most {self.max_documents:,} documents a query, "
                f"got {length:,}"
            )

    def _prepare_call(
        self, part: Part
    ) -> tuple[tuple[Scorer, BucketShapes], tuple[DeviceRows, np.ndarray, np.ndarray]]:
        self.validate_length(part.lengths.max())
        rows, buckets = part.device_rows, np.searchsorted(part.bucket_lengths, part.lengths)
        order = pad_rows(np.argsort(buckets, stable=True), len(rows.lengths))
        counts = np.bincount(buckets, minlength=len(part.bucket_lengths))
        shapes = tuple(
            (length, min(get_microbatch_limit(length, rows.input_count), len(order)))
            for length in part.bucket_lengths
        )
        boundaries = np.cumulative_sum(counts, include_initial=True, dtype=np.int32)
        return (self, shapes), (rows, order, boundaries)


@jit_with_static_first
def _apply_network(scorer: Scorer, params: Params, features: Array, mask: Array) -> Array:
    with float32_precision():
        return scorer.apply(params, features, mask)


def _score_buckets(
    static: tuple[tuple[Scorer, BucketShapes], int],
    params: Params,
    rows: DeviceRows,
    order: Array,
    boundaries: Array,
) -> Array:
    """Bucket b holds `order[boundaries[b]:boundaries[b + 1]]`."""
    (scorer, shapes), row_capacity = static

    def score_query(length: int, index: Array) -> tuple[Array, Array]:
        batch = rows.get_query(index, length)
        targets = take_rows(rows.row_offsets, index) + jnp.arange(length, dtype=jnp.int32)
        targets = jnp.where(batch.mask, targets, row_capacity)  # Padding is dropped.
        return targets, _apply_network(scorer, params, batch.features, batch.mask)

    def score_microbatch(bucket: int, microbatch: Array, scores: Array) -> Array:
        length, slot_count = shapes[bucket]
        slots = (
            boundaries[bucket] + microbatch * slot_count + jnp.arange(slot_count, dtype=jnp.int32)
        )
        indices = take_rows(order, jnp.minimum(slots, boundaries[bucket + 1] - 1))
        if slot_count == 1:
            targets, values = score_query(length, indices[0])
        else:
            targets, values = jax.vmap(partial(score_query, length))(indices)
        return scores.at[targets].set(values.astype(jnp.float32), mode="drop")

    output_shape = jax.eval_shape(partial(score_query, shapes[0][0]), order[0])[1].shape[1:]
    scores = jnp.zeros((row_capacity, *output_shape), jnp.float32)
    for bucket, (_, slot_count) in enumerate(shapes):
        query_count = boundaries[bucket + 1] - boundaries[bucket]
        microbatch_count = (query_count + slot_count - 1) // slot_count
        scores = lax.fori_loop(0, microbatch_count, partial(score_microbatch, bucket), scores)
    return scores


_run_score_buckets = compile_program(_score_buckets)
