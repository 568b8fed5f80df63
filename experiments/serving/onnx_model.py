"""A model as one ONNX graph: its scaling, followed by its network or its trees.

jax2onnx converts the same scaling and network code that prediction runs, and onnxscript connects
the subgraphs.
"""

import json
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from onnxscript import GraphBuilder, ir

from experiments.data.features import SENTINEL_MAGNITUDE
from experiments.data.scaling import MAX_UNSCALED_MAGNITUDE, Scaling
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.rankers.ensembles import blend
from experiments.rankers.trees.scorer import TreeScorer
from experiments.serving.forests import build_tree_attributes
from experiments.storage.model_file import Json
from experiments.training import Model, Params, Scorer
from experiments.version import VERSION

INPUT_NAME, OUTPUT_NAME, ROW_DIMENSION = "features", "scores", "documents"
OPSET, ML_OPSET, IR_VERSION = 21, 5, 10
RANGE_ERROR = "a feature is far outside [0, 1], the range of the training features"


class ConversionError(Exception):
    """jax2onnx or ONNX Runtime does not support the model's code."""


def serialize_onnx_model(model: Model, metadata: Json, padded_length: int | None = None) -> bytes:
    """Convert a model to ONNX.

    Args:
        model: Any ranking model.
        metadata: The result of `build_metadata`. The file stores each value as JSON.
        padded_length: If it is given, the network receives this many rows and a mask, as in
            training. Otherwise the number of rows is dynamic.

    Returns:
        The file's content. Its graph maps (n, features) raw rows to (n,) float32 scores.

    Raises:
        ConversionError: jax2onnx cannot convert the network.
    """
    scaling, scorer, params = model.scaling, model.scorer, model.params
    builder = GraphBuilder(ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="ranker"))
    input_type = ir.DataType.from_numpy(np.dtype(scaling.dtype))
    raw = builder.input(INPUT_NAME, input_type, [ROW_DIMENSION, scaling.feature_count])
    with jax.enable_x64():
        x = _add_function(builder, partial(_scale_features, scaling), raw)
    if isinstance(scorer, Scorer) and padded_length:
        scores = _add_padded_network(builder, scorer, params, x, padded_length)
    elif isinstance(scorer, Scorer):
        scores = _add_network(builder, scorer, params, x)
    elif isinstance(scorer, TreeScorer):
        scores = _add_forest(builder, params["trees"], x)
    elif isinstance(scorer, blend.BlendScorer):
        scores = _add_blend(builder, scorer.networks, params, x)
    else:
        raise InputError(f"the scorer {scorer.name!r} is neither a network nor trees")
    scores = builder.op.Cast(scores, to=ir.DataType.FLOAT)
    has_numeric_columns = scaling.columns is None or len(scaling.columns)
    if scaling.method == "none" and scaling.unit_range and has_numeric_columns:
        with jax.enable_x64():
            scores = builder.op.Add(scores, _add_range_check(builder, scaling, raw))
    scores.dtype, scores.shape = ir.DataType.FLOAT, ir.Shape([ROW_DIMENSION])
    builder.add_output(scores, OUTPUT_NAME)
    onnx_model = ir.Model(
        builder.graph,
        ir_version=IR_VERSION,
        producer_name="hw3",
        producer_version=VERSION,
        metadata_props={
            key: json.dumps(item, ensure_ascii=False) for key, item in metadata.items()
        },
    )
    return ir.to_proto(onnx_model).SerializeToString()


def _add_range_check(builder: GraphBuilder, scaling: Scaling, raw: ir.Value) -> ir.Value:
    """Return (n,) zeros. The graph fails on the rows that `predict` rejects as out of range."""

    def find_invalid_rows(x: Array) -> Array:
        magnitudes = jnp.abs(x if scaling.columns is None else x[:, scaling.columns])
        is_invalid = (magnitudes > MAX_UNSCALED_MAGNITUDE) & (magnitudes < SENTINEL_MAGNITUDE)
        return is_invalid.astype(jnp.int32).max(axis=1)

    # ONNX has no assertion. Index 1 is out of bounds, and the runtime's error names the node.
    zeros = builder.op.Gather([0.0], _add_function(builder, find_invalid_rows, raw))
    zeros.producer().name = RANGE_ERROR
    return zeros


def _scale_features(scaling: Scaling, x: Array) -> Array:
    """`Scaling.transform` in JAX, for dense rows."""
    if scaling.sparse:
        x = x[:, scaling.input_columns]
    if (is_exact := scaling.exact_inputs) is not None:
        x = jnp.where(is_exact[None], x, x.astype(jnp.float32).astype(jnp.float64))
    dtype = scaling.dtype if scaling.method == "raw" else jnp.float32
    return scaling.pipeline.apply(x, jnp).astype(dtype)


def _add_function(
    builder: GraphBuilder, function: Callable[[Array], Array], x: ir.Value
) -> ir.Value:
    """Convert a JAX function of one matrix, and apply it to `x`, whose shape must be known."""
    assert x.shape is not None and x.dtype is not None
    shape = [size if isinstance(size, int) else ROW_DIMENSION for size in x.shape]
    convert = import_extra("jax2onnx", "export").to_onnx
    try:
        spec = jax.ShapeDtypeStruct(shape, x.dtype.numpy())
        graph = convert(function, [spec], opset=OPSET, return_mode="ir").graph
    except Exception as error:  # An edited network can fail in any way.
        raise ConversionError(f"{type(error).__name__}: {error}") from error
    prefix = f"function{builder.graph.num_nodes()}"
    for name in list(graph.initializers):
        constant = graph.initializers.pop(name)
        constant.name = f"{prefix}/{name}"
        builder.graph.register_initializer(constant)
    # Inlining renames the result, which must not be `x` itself if `function` is the identity.
    inlined = ir.Function("hw3", prefix, graph=graph, attributes=[])
    return builder.call_inline(inlined, builder.op.Identity(x))


def _add_network(builder: GraphBuilder, scorer: Scorer, params: Params, x: ir.Value) -> ir.Value:
    def score_rows(rows: Array) -> Array:
        return scorer.apply(params, rows, jnp.ones(rows.shape[0], bool))

    return _add_function(builder, score_rows, x)


def _add_padded_network(
    builder: GraphBuilder, scorer: Scorer, params: Params, x: ir.Value, length: int
) -> ir.Value:
    def score_rows(rows: Array) -> Array:  # Column 0 is the mask.
        return scorer.apply(jax.device_put(params), rows[:, 1:], rows[:, 0] > 0)

    assert x.shape is not None
    op, shape = builder.op, [length, 1 + x.shape[1]]
    row_count = op.Shape(x, end=1)
    # For a query above `length`, the padding has a negative size, which is an error.
    padding = op.ConstantOfShape(op.Concat(op.Sub([length], row_count), shape[1:], axis=0))
    padded = op.Concat(op.Pad(x, [0, 1, 0, 0], 1.0), padding, axis=0)
    padded.dtype, padded.shape = ir.DataType.FLOAT, ir.Shape(shape)
    # Tracing first reduces the network to JAX's primitives, of which jax2onnx supports more.
    traced = jaxpr_as_fun(jax.make_jaxpr(score_rows)(jax.ShapeDtypeStruct(shape, np.float32)))
    return op.Slice(_add_function(builder, lambda rows: traced(rows)[0], padded), [0], row_count)


def _add_forest(builder: GraphBuilder, forest: np.ndarray, x: ir.Value) -> ir.Value:
    """Return the (n,) float64 sum of the trees."""
    attributes = {
        name: ir.tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in build_tree_attributes(forest).items()
    }
    op, ml_op = builder.op, builder.opset("ai.onnx.ml", ML_OPSET)
    builder.graph.opset_imports["ai.onnx.ml"] = ML_OPSET
    return op.Reshape(ml_op.TreeEnsemble(op.Cast(x, to=ir.DataType.DOUBLE), **attributes), [-1])


def _add_blend(builder: GraphBuilder, networks: Scorer, params: Params, x: ir.Value) -> ir.Value:
    op = builder.op
    network_scores = _add_network(builder, networks, blend.get_network_params(params), x)
    with jax.enable_x64():
        inputs = _add_function(builder, partial(blend.compute_forest_inputs, params, xp=jnp), x)
    scores = [
        op.Cast(network_scores, to=ir.DataType.DOUBLE),
        *(_add_forest(builder, params[name], inputs) for name in blend.FORESTS),
    ]
    return op.Sum(*map(op.Mul, scores, params[blend.COEFFICIENTS].tolist(), strict=True))
