"""The feature transforms that a `Scaling` is made of.

Each is written once against an array namespace `xp`: NumPy on the host, and `jax.numpy` in compiled
training, prediction and export. Each is a `NamedTuple`, and thus a JAX pytree. `apply` maps one
query's (n, k) float64 values to (n, k); parameters have shape (1, k).
"""

from types import ModuleType
from typing import Any, NamedTuple

from experiments.data.features import SENTINEL_MAGNITUDE

MAX_FLOAT32_OFFSET = 32  # Subtracting a larger scaled mean would cancel too many digits.

type AnyArray = Any  # A NumPy or a JAX array.


def signed_log(x: AnyArray, xp: ModuleType) -> AnyArray:
    """Return sign(x) log(1 + |x|)."""
    return xp.sign(x) * xp.log1p(xp.abs(x))


class SignedLog(NamedTuple):
    """sign(x) log(1 + |x|)."""

    def apply(self, x: AnyArray, xp: ModuleType) -> AnyArray:
        return signed_log(x, xp)


class LogStandardize(NamedTuple):
    """(signed_log(x) - mean) * factor, clipped to [low, high]. Sentinels map to those limits."""

    mean: AnyArray
    factor: AnyArray
    low: AnyArray
    high: AnyArray

    def apply(self, x: AnyArray, xp: ModuleType) -> AnyArray:
        z = (signed_log(x, xp) - self.mean) * self.factor
        z = xp.where(z < self.low, self.low, xp.where(z > self.high, self.high, z))  # Keeps NaN.
        return _replace_sentinels(x, z, self.low, self.high, xp)


class ReplaceSentinels(NamedTuple):
    """Values of sentinel magnitude become `low` or `high`."""

    low: AnyArray
    high: AnyArray

    def apply(self, x: AnyArray, xp: ModuleType) -> AnyArray:
        return _replace_sentinels(x, x, self.low, self.high, xp)


class ClipSentinels(NamedTuple):
    """Clips to the sentinel magnitude, so that all sentinels of one sign are equal."""

    def apply(self, x: AnyArray, xp: ModuleType) -> AnyArray:
        return _replace_sentinels(x, x, -SENTINEL_MAGNITUDE, SENTINEL_MAGNITUDE, xp)


class FillMissing(NamedTuple):
    """NaN becomes `fill`."""

    fill: AnyArray

    def apply(self, x: AnyArray, xp: ModuleType) -> AnyArray:
        return xp.where(xp.isnan(x), self.fill, x)


class CompressOutliers(NamedTuple):
    """The identity on [-1, 1], sign(x) (1 + log|x|) outside it, and 0 for NaN. Needs no fitting."""

    def apply(self, x: AnyArray, xp: ModuleType) -> AnyArray:
        x = xp.where(xp.isnan(x), 0.0, x)
        return xp.where(xp.abs(x) > 1, xp.sign(x) * (1 + xp.log(xp.maximum(xp.abs(x), 1.0))), x)


class QueryMinMax(NamedTuple):
    """Maps each column to [0, 1] within the query, and a constant column to 0."""

    def apply(self, x: AnyArray, xp: ModuleType) -> AnyArray:
        shifted = x - x.min(axis=0, keepdims=True)
        value_range = shifted.max(axis=0, keepdims=True)
        return shifted / xp.where(value_range > 0, value_range, 1.0)


type Transform = (
    SignedLog
    | LogStandardize
    | ReplaceSentinels
    | ClipSentinels
    | FillMissing
    | CompressOutliers
    | QueryMinMax
)

# These are the identity on values that are neither missing nor of sentinel magnitude.
IRREGULAR_VALUE_TRANSFORMS = (ReplaceSentinels, ClipSentinels, FillMissing)


class Pipeline(NamedTuple):
    """Selects the numeric columns, transforms them, and appends one-hot encoded categories.

    Attributes:
        transforms: Applied in order.
        columns: (k,): the numeric columns, or None for all.
        levels: (m, 2): a categorical column and one of its codes, for each one-hot output; or None.
    """

    transforms: tuple[Transform, ...] = ()
    columns: AnyArray | None = None
    levels: AnyArray | None = None

    def apply(self, x: AnyArray, xp: ModuleType, dtype: str = "float64") -> AnyArray:
        """Map one query's (n, d) raw rows to (n, k + m). Under JAX, float64 needs `enable_x64`."""
        numeric = x if self.columns is None else x[:, self.columns]
        for transform in self.transforms:
            numeric = transform.apply(xp.asarray(numeric, getattr(xp, dtype)), xp)
        if self.levels is None:
            return numeric
        one_hot = x[:, self.levels[:, 0]] == self.levels[None, :, 1].astype(x.dtype)
        return xp.concatenate([numeric, one_hot.astype(numeric.dtype)], axis=1)

    def is_accurate_in_float32(self) -> bool:
        """Return whether this is a standardization whose error in float32 is below about 1e-5."""
        first = self.transforms[0] if self.transforms else None
        if not isinstance(first, LogStandardize):
            return False
        return bool((abs(first.mean * first.factor) <= MAX_FLOAT32_OFFSET).all())

    def for_regular_values(self) -> Pipeline:
        """Return a faster pipeline that is equivalent on rows with no missing value or sentinel."""
        needed = (t for t in self.transforms if not isinstance(t, IRREGULAR_VALUE_TRANSFORMS))
        return self._replace(transforms=tuple(needed))


def _replace_sentinels(
    raw: AnyArray, values: AnyArray, low: AnyArray, high: AnyArray, xp: ModuleType
) -> AnyArray:
    values = xp.where(raw <= -SENTINEL_MAGNITUDE, low, values)
    return xp.where(raw >= SENTINEL_MAGNITUDE, high, values)
