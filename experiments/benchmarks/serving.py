"""ONNX scoring and permutation importance against LightGBM and scikit-learn, on 100 trees."""

import os
from collections.abc import Iterator
from functools import partial

import lightgbm
import numpy as np
from sklearn.inspection import permutation_importance

import hw3
from experiments.analysis.importance import compute_importances
from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import compare
from experiments.extras import import_extra
from experiments.metrics.ranking import Judgments
from experiments.serving.export import export
from query import Queries

FEATURE_COUNT, QUERY_LENGTH = 20, 100


def generate_rows(query_count: int, seed: int) -> tuple[np.ndarray, np.ndarray, Queries]:
    """Return features, labels that depend on them, and the same rows as queries."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(query_count * QUERY_LENGTH, FEATURE_COUNT)).astype(np.float32)
    labels = np.digitize(
        x @ np.linspace(0, 0.5, FEATURE_COUNT) + rng.normal(size=len(x)), [1, 2, 3]
    )
    return x, labels, Queries.from_arrays(x, labels, np.arange(len(x)) // QUERY_LENGTH)


def measure_serving(inputs: Inputs) -> Iterator[Row]:
    """Time calls. scikit-learn gets hw3's NDCG, since its own takes only one query in a call."""
    model = hw3.train(generate_rows(50, 0)[2], algorithm="lambdamart", leaves=31, epochs=20)
    export(model, text_path := inputs.temporary_directory / "trees.txt")
    booster = lightgbm.Booster(model_file=text_path)

    def compute_ndcg(judgments: Judgments, _: object, rows: np.ndarray, __: object) -> float:
        return judgments.rank_by(booster.predict(rows)).ndcg().mean()

    for query_count in (10, inputs.scale_count(100, 1)):
        features, labels, queries = generate_rows(query_count, 1)
        scoring = partial(compute_ndcg, Judgments(labels, [QUERY_LENGTH] * query_count))
        baseline = partial(
            permutation_importance, lightgbm.LGBMRanker(), features, labels, scoring=scoring
        )
        job, program = (
            f"importance, {len(features):,} rows",
            partial(compute_importances, model, queries),
        )
        yield from compare(job, program, {"scikit-learn": baseline}, repeats=inputs.repeats)

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = import_extra("onnxruntime", "export")
    export(model, onnx_path := inputs.temporary_directory / "trees.onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(onnx_path, options)
    for query_count in (1, 100):
        features = generate_rows(query_count, 1)[0]
        yield from compare(
            f"ONNX, {len(features):,} rows, one thread",
            partial(session.run, None, {"features": features}),
            {"LightGBM": partial(booster.predict, features, num_threads=1)},
            repeats=inputs.repeats,
        )


if __name__ == "__main__":
    main("serving")
