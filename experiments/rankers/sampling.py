"""The random draws of a training step: dropout, input noise, and samples of a list."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from experiments.training import Batch, lists


def apply_dropout(key: Array, x: Array, rate: ArrayLike) -> Array:
    """Set each element of `x` to 0 with probability `rate`, and divide the rest by 1 - rate."""
    return x * ((_draw_coarse_uniform(key, x.shape) >= rate) * (1 / (1 - rate)))


def add_noise(key: Array, x: Array, std: ArrayLike) -> Array:
    """Return `x` plus uniform noise with mean 0 and standard deviation `std`."""
    return x + (_draw_coarse_uniform(key, x.shape) - 0.5) * (std * 12**0.5)


def sample_rows(key: Array, mask: Array, count: int, required: Array | None = None) -> Array:
    """Sample rows of one query without replacement.

    Args:
        key: A random key.
        mask: (n,). Padding is sampled only after all real rows.
        count: The sample's size, at most n.
        required: An (n,) mask. If it is given, the sample starts with one of these rows.

    Returns:
        (count,) row indices.
    """
    priorities = jax.random.uniform(key, mask.shape)
    if required is not None:
        priorities = priorities.at[jnp.where(required, priorities, -1).argmax()].set(2)
    return lists.argsort_descending(priorities, mask)[:count]


def sample_categorical(uniform: Array, weights: Array) -> Array:
    """Sample rows with replacement, by inverting the cumulative distribution.

    Unlike `jax.random.categorical`, this needs one random number for each sample, and not n.

    Args:
        uniform: (k,) random numbers in [0, 1).
        weights: (n,) or (k, n) unnormalized probabilities.

    Returns:
        (k,) row indices.
    """
    cumulative = jnp.atleast_2d(jnp.cumsum(weights.astype(jnp.float32), axis=-1))
    return (cumulative < (1 - uniform[:, None]) * cumulative[:, -1:]).sum(axis=1)


def get_random_key(batch: Batch) -> Array:
    """Return the key of `batch`, or a fixed key outside training."""
    return jax.random.key(0) if batch.key is None else batch.key


def _draw_coarse_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Return uniform numbers in [0, 1) with 16 bits each, from JAX's fastest generator on a CPU.

    With `jax.random.uniform`, an epoch of `recommended` takes up to a fifth longer.
    """
    size, key_data = math.prod(shape), jax.random.key_data(key)
    philox_key = jax.random.wrap_key_data(key_data[:1] ^ key_data[1:], dtype="philox2x32")
    words = jax.random.bits(philox_key, (-(-size // 2),), jnp.uint32)
    halves = jnp.concatenate([words >> 16, words & 0xFFFF]).astype(jnp.int32)
    return halves[:size].reshape(shape).astype(jnp.float32) / 2**16
