"""The parameters of an Equinox network as named arrays: initialization, saving and loading."""

from collections.abc import Callable, Mapping

import equinox as eqx
import jax
import numpy as np
from jax import Array

from experiments.errors import InputError


def flatten_parameters(network: eqx.Module) -> dict[str, np.ndarray]:
    """Return every array by its attribute path, such as `blocks.0.first.conv.weight`.

    Model files use these names, so renaming a network's attribute changes the file format.
    """
    leaves = jax.tree.leaves_with_path(network)
    return {_format_path(path): np.asarray(leaf) for path, leaf in leaves}


def initialize_network[T: eqx.Module](build: Callable[[Array], T], rng: np.random.Generator) -> T:
    """Return the network `build(key)`, with weights uniform in +-1 / sqrt(fan_in) and zero biases.

    NumPy samples them, because compiling Equinox's initializers takes several seconds.
    """

    def sample_array(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 1:
            return np.ones(shape) if name.endswith(("scale", "variance")) else np.zeros(shape)
        return rng.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))

    return _fill_network(build, sample_array)


def restore_network[T: eqx.Module](
    build: Callable[[Array], T], arrays: Mapping[str, np.ndarray]
) -> T:
    """Return the network `build(key)`, with the `arrays` that `flatten_parameters` returned.

    Raises:
        InputError: An array is missing, has another shape, or is not finite.
    """

    def get_array(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in arrays:
            raise InputError(f"the array {name} is missing")
        if arrays[name].shape != shape:
            raise InputError(f"expected {name} of shape {shape}, got {arrays[name].shape}")
        if not np.isfinite(arrays[name]).all():
            raise InputError(f"{name} holds NaN or infinity")
        return arrays[name]

    return _fill_network(build, get_array)


def _fill_network[T: eqx.Module](
    build: Callable[[Array], T], get_array: Callable[[str, tuple[int, ...]], np.ndarray]
) -> T:
    shapes = eqx.filter_eval_shape(lambda: build(jax.random.key(0)))
    return jax.tree.map_with_path(
        lambda path, leaf: get_array(_format_path(path), leaf.shape).astype(np.float32), shapes
    )


def _format_path(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
