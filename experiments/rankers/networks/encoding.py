"""The feature encoding of `recommended`: standardized, query-relative, and piecewise linear.

The piecewise-linear encoding is that of Gorishniy, Rubachev and Babenko (2022). Each of its ramps
rises from 0 to 1 between two quantiles of a standardized feature.
"""

from collections.abc import Callable
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.data.transforms import AnyArray
from experiments.training import Params, Part

ENCODING_NAMES = ("columns", "mean", "deviation", "knots", "slopes", "levels", "importance")
MAX_ENCODED_FEATURES = 1000
SAMPLE_CELLS = 5_000_000  # The statistics come from a sample of at most this many values.
TAIL_START = 6.0  # In standard deviations.
STD_OFFSET = 0.1  # Added to a query's standard deviation, so that near-constants stay small.
IMPORTANCE_OFFSET = 0.2  # Relative to the mean weight, so that no feature is removed.

type TailFunction = Callable[[AnyArray, ModuleType], AnyArray]


def compress_tails(z: AnyArray, xp: ModuleType) -> AnyArray:
    """The identity up to `TAIL_START`, and a logarithm beyond it, which keeps the values' order."""
    excess = xp.log(xp.maximum(xp.abs(z), TAIL_START) / TAIL_START)
    return xp.clip(z, -TAIL_START, TAIL_START) * (1 + excess)


def fit_encoding(
    train: Part, gains: np.ndarray, ramp_count: int, rng: np.random.RandomState
) -> dict[str, np.ndarray]:
    """Estimate the encoding's parameters, on a sample of the rows.

    Half of the sample is drawn in proportion to the gains, and half equally from every query. Where
    relevant documents are rare, their feature values are then not treated as outliers.

    Args:
        train: The training queries.
        gains: (rows,), at least 0.
        ramp_count: The number of ramps for each feature.
        rng: The generator that samples the rows.

    Returns:
        Arrays for the k encoded features, under their names in a model file. "mean" and
        "deviation" are (k,). The ramps' "knots" (starts), "slopes" and "levels" (means) are
        (ramp_count, k). Above `MAX_ENCODED_FEATURES`, "columns" selects those most often nonzero.
    """
    encoding, input_count = {}, train.scaling.output_count
    if input_count > MAX_ENCODED_FEATURES:
        counts = sum(np.count_nonzero(x, axis=0) for x in train.iter_feature_blocks())
        columns = np.argsort(-counts, stable=True)[:MAX_ENCODED_FEATURES]
        encoding["columns"] = np.sort(columns).astype(np.int32)
    size = min(2 * len(gains), SAMPLE_CELLS // min(input_count, MAX_ENCODED_FEATURES))
    rows, start, blocks = _draw_rows(train, gains, size, rng), 0, []
    for x in train.iter_feature_blocks():
        first, stop = rows.searchsorted([start, start + len(x)])
        blocks.append(select_encoded_columns(encoding, x[rows[first:stop] - start]))
        start += len(x)
    sample = np.concatenate(blocks)
    mean, std = sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64)
    std[std < 1e-30] = 1
    encoding |= {"mean": mean.astype(np.float32), "deviation": std.astype(np.float32)}
    z = np.sort(compress_tails((sample - encoding["mean"]) / encoding["deviation"], np), axis=0)
    knots = z[np.linspace(0, len(z) - 1, ramp_count + 1).round().astype(int)]
    spans = np.diff(knots, axis=0)
    slopes = (spans > 1e-4) / spans.clip(1e-4)  # Between equal quantiles, the ramp is 0.
    levels = [((z - knots[k]) * slopes[k]).clip(0, 1).mean(axis=0) for k in range(ramp_count)]
    arrays = {"knots": knots[:-1], "slopes": slopes, "levels": levels}
    return encoding | {name: np.asarray(values, np.float32) for name, values in arrays.items()}


def compute_importance(linear_weights: np.ndarray) -> np.ndarray:
    """Return the (k,) factors of each feature's encoded columns, with a mean square of 1.

    Under weight decay, a network relies less on an input with a smaller factor.

    Args:
        linear_weights: (k,): the weights of a linear ranker on the standardized features.
    """
    magnitudes = np.abs(linear_weights)
    squares = magnitudes + (IMPORTANCE_OFFSET * magnitudes.mean() or 1)
    return np.sqrt(squares / squares.mean()).astype(np.float32)


def _draw_rows(train: Part, gains: np.ndarray, size: int, rng: np.random.RandomState) -> np.ndarray:
    """Return `size` ascending row numbers, by systematic sampling with replacement."""
    by_gain = gains * np.repeat(train.weights, train.lengths)
    by_query = np.repeat(train.weights / train.lengths, train.lengths)
    cumulative = np.cumsum(by_gain / (by_gain.sum() or 1) + by_query / by_query.sum())
    return cumulative.searchsorted((np.arange(size) + rng.rand()) / size * cumulative[-1])


def select_encoded_columns(encoding: Params, x: AnyArray) -> AnyArray:
    """Return the (n, k) encoded columns of (n, d) features."""
    return x[:, encoding["columns"]] if "columns" in encoding else x


def standardize_features(
    encoding: Params, x: AnyArray, xp: ModuleType, limit_tails: TailFunction = compress_tails
) -> AnyArray:
    """Map (n, d) scaled features to the (n, k) standardized ones, in NumPy or `jax.numpy`."""
    centered = select_encoded_columns(encoding, x) - encoding["mean"][None]
    return limit_tails(centered / encoding["deviation"][None], xp)


def encode_features(
    encoding: Params,
    x: Array,
    compute_query_mean: Callable[[Array], Array],
    limit_tails: TailFunction = compress_tails,
) -> tuple[Array, Array]:
    """Encode scaled features.

    Args:
        encoding: The result of `fit_encoding`, with the "importance" of `compute_importance`.
            Older model files have none, and their networks do not take the query's means.
        x: (n, d).
        compute_query_mean: Maps (n, k) values to their means within each row's query.
        limit_tails: Reduces extreme standardized values.

    Returns:
        (n, 3k): the features standardized over the training set; then within the query; and the
        query's means. Also the (n, ramp_count k) centered ramps, followed by `x` itself if k < d.
    """
    z = standardize_features(encoding, x, jnp, limit_tails)
    means = compute_query_mean(z)
    views = [z, (z - means) / (jnp.sqrt(compute_query_mean((z - means) ** 2)) + STD_OFFSET)]
    ramps = [
        jnp.clip((z - knot[None]) * slope[None], 0, 1) - level[None]
        for knot, slope, level in zip(
            encoding["knots"], encoding["slopes"], encoding["levels"], strict=True
        )
    ]
    if "importance" in encoding:
        importance = encoding["importance"][None]
        views = [view * importance for view in (*views, means + jnp.zeros_like(z))]
        ramps = [ramp * importance for ramp in ramps]
    unencoded = [x] if "columns" in encoding else []
    return jnp.concatenate(views, axis=1), jnp.concatenate(ramps + unencoded, axis=1)


def count_encoded_inputs(input_count: int, ramp_count: int) -> int:
    """Return the total number of columns that `encode_features` returns for `input_count`."""
    unencoded_count = input_count if input_count > MAX_ENCODED_FEATURES else 0
    return (3 + ramp_count) * min(input_count, MAX_ENCODED_FEATURES) + unencoded_count
