"""Writes a model for another runtime, after verifying the converted model's scores."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.rankers.trees.scorer import TreeScorer, import_lightgbm
from experiments.serving.lightgbm_json import build_lightgbm_json
from experiments.serving.lightgbm_text import format_lightgbm_text
from experiments.serving.metadata import build_metadata
from experiments.serving.probes import ProbeSet, ScoreMismatchError
from experiments.serving.solr_json import build_solr_model, score_solr_rows
from experiments.serving.xgboost_json import build_xgboost_model, score_xgboost_rows
from experiments.storage.atomic import FilePath
from experiments.storage.model_file import Json
from experiments.storage.outputs import validate_output_path, write_output
from experiments.training import Model, Scorer

OUTPUT_KIND = "model export"
FORMAT_NAMES = {
    "onnx": "ONNX",
    "lightgbm": "LightGBM text",
    "lightgbm-json": "LightGBM JSON",
    "xgboost": "XGBoost JSON",
    "solr": "Solr JSON",
}
FORMATS_BY_SUFFIX = {  # The first is the default.
    ".onnx": ("onnx",),
    ".txt": ("lightgbm",),
    ".json": ("lightgbm-json", "xgboost", "solr"),
}
FLOAT32_FORMATS = ("xgboost", "solr")
PADDED_LENGTH = 1000  # For a network that converts only with static shapes.


class ExportSummary(NamedTuple):
    """The result of `export`.

    Attributes:
        format: A value of `FORMAT_NAMES`, such as "ONNX".
        features: The number of raw features in an input row.
        dtype: The input's type: "float32" or "float64".
        probes: The number of probe rows that the exported model was verified on.
        difference: The largest absolute difference between its scores and the model's.
    """

    format: str
    features: int
    dtype: str
    probes: int
    difference: float


def export(
    model: Model,
    path: FilePath,
    *,
    format: str | None = None,
    inputs: Iterable[object] = (),
    force: bool = False,
) -> ExportSummary:
    """Convert a model, verify the result on raw probe rows, and write it.

    Args:
        model: Any ranking model.
        path: The output file.
        format: "onnx"; or, for `lambdamart` and `gbrank`, "lightgbm", "lightgbm-json" (Vespa),
            "xgboost" (Elasticsearch and OpenSearch) or "solr". By default, the suffix `.onnx`,
            `.txt` or `.json` selects one of the first three.
        inputs: Paths that must not be overwritten.
        force: Whether to replace a file that is not an unmodified export.

    Returns:
        A description of the file and of its verification.

    Raises:
        InputError: The model does not convert, its scores change, or `path` is protected.
    """
    validate_output_path(path, OUTPUT_KIND, inputs=inputs, force=force)
    format = _select_format(path, format)
    if format != "onnx" and not isinstance(model.scorer, TreeScorer):
        raise InputError(
            f"{path}: the format {format} takes a lambdamart or gbrank model, got {model.algo}; "
            "use a name ending in .onnx"
        )
    dtype = "float32" if format in FLOAT32_FORMATS else np.dtype(model.scaling.dtype).name
    metadata = build_metadata(model, "float64" if format.startswith("lightgbm") else dtype)
    probes = ProbeSet(model, metadata)
    if format == "onnx":
        content, difference = _convert_to_onnx(model, metadata, probes)
    elif format == "xgboost":
        document = build_xgboost_model(model, metadata)
        difference = probes.verify_scores(partial(score_xgboost_rows, document))
        content = json.dumps(document, ensure_ascii=False).encode()
    elif format == "solr":
        document = build_solr_model(model, metadata, Path(path).stem)
        difference = probes.verify_scores(partial(score_solr_rows, document))
        content = json.dumps(document).encode()
    else:
        content, difference = _convert_to_lightgbm(model, metadata, probes, format)
    write_output(path, OUTPUT_KIND, content)
    name = FORMAT_NAMES[format]
    return ExportSummary(name, model.feature_count, dtype, probes.row_count, difference)


def _select_format(path: FilePath, format: str | None) -> str:
    implied = FORMATS_BY_SUFFIX.get(suffix := Path(path).suffix.lower(), ())
    if format not in (None, *FORMAT_NAMES):
        raise InputError(f"format must be one of {', '.join(FORMAT_NAMES)}, got {format!r}")
    if format and implied and format not in implied:
        raise InputError(
            f"{path}: the suffix {suffix} names the format {' or '.join(implied)}, not {format}"
        )
    if not (selected := format or next(iter(implied), None)):
        raise InputError(
            f"{path}: the name must end in {', '.join(FORMATS_BY_SUFFIX)}; or pass --format "
            f"{'|'.join(FORMAT_NAMES)} (in Python, format=)"
        )
    return selected


def _convert_to_lightgbm(
    model: Model, metadata: Json, probes: ProbeSet, format: str
) -> tuple[bytes, float]:
    text = format_lightgbm_text(model, metadata)
    booster = import_lightgbm().Booster(model_str=text)
    difference = probes.verify_scores(lambda rows: booster.predict(rows, num_threads=1))
    if format == "lightgbm-json":
        text = json.dumps(build_lightgbm_json(model, booster.dump_model(), metadata))
    return text.encode(), difference


def _convert_to_onnx(model: Model, metadata: Json, probes: ProbeSet) -> tuple[bytes, float]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it on import.
    runtime = import_extra("onnxruntime", "export")
    import_extra("onnxscript", "export")
    from experiments.serving.onnx_model import INPUT_NAME, ConversionError, serialize_onnx_model

    def convert_and_verify(padded_length: int | None) -> tuple[bytes, float]:
        content = serialize_onnx_model(model, metadata, padded_length)
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # Errors are raised, so they need not be logged.
        try:
            session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
            difference = probes.verify_scores(lambda rows: session.run(None, {INPUT_NAME: rows})[0])
        except ScoreMismatchError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise ConversionError(str(error)) from error
        return content, difference

    try:
        if not isinstance(model.scorer, Scorer):
            return convert_and_verify(None)
        with suppress(ConversionError, ScoreMismatchError):  # An edited network may use len(x).
            return convert_and_verify(None)
        result = convert_and_verify(PADDED_LENGTH)
    except ConversionError as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"the {model.scorer.name} scorer does not convert ({reason})") from None
    log_warning(
        f"this network converts only with static shapes, so the file pads each query to "
        f"{PADDED_LENGTH:,} rows and rejects longer ones; to avoid that, try x.shape[0] for len(x)"
    )
    return result
