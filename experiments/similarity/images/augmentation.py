"""Data augmentation by quadratic warps.

A warp is a (2, 6) matrix. The output at (y, x), both from -1 to 1, is read from the input at
warp @ (y, x, 1, y^2 - 1/3, xy, x^2 - 1/3).
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

WARP_STDS = np.array([0.1, 0.1, 0.1, 0.05, 0.05, 0.05])  # For each column of a warp.
# The eight rotations and reflections of a square, (8, 2, 2).
SYMMETRIES = np.array(
    [np.diag([y, x])[::order] for y in (1, -1) for x in (1, -1) for order in (1, -1)]
)


def sample_warps(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 2, 6) random warps that are close to the identity."""
    return np.eye(2, 6) + rng.normal(size=(count, 2, 6)) * WARP_STDS


def warp_images(images: Array, warps: Array) -> Array:
    """Resample (n, size, size, 3) images bilinearly, each by its own warp from (n, 2, 6)."""
    size = images.shape[1]
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j].astype(np.float32)
    basis = np.stack([y, x, np.ones_like(x), y * y - 1 / 3, x * y, x * x - 1 / 3])
    coordinates = (jnp.tensordot(warps, basis, 1) + 1) * (size - 1) / 2
    sample_channel = partial(jax.scipy.ndimage.map_coordinates, order=1, mode="nearest")
    sample_image = jax.vmap(sample_channel, in_axes=(2, None), out_axes=2)
    return jax.vmap(sample_image)(
        images.astype(jnp.float32), [coordinates[:, 0], coordinates[:, 1]]
    )
