import jax
import numpy as np

from experiments.data.scaling import Scaling
from experiments.data.transforms import Pipeline
from experiments.training import Part


def test_columns_are_int32_after_being_traced_with_64_bit_types(make_queries):
    """JAX remembers the type that it gave a NumPy array, while a traced program refers to it."""
    columns = np.array([0, 2, 4])
    with jax.enable_x64():
        traced = jax.make_jaxpr(lambda x: x[:, columns])(np.ones((2, 5)))
    part = Part.of(make_queries(2), Scaling(5, pipeline=Pipeline(columns=columns)))
    increment = jax.jit(lambda indices: indices + 1)
    increment(jax.device_put(np.zeros(3, np.int32)))
    assert increment(part.device_rows.pipeline.columns).tolist() == [1, 3, 5]
    assert traced.out_avals[0].shape == (2, 3)
