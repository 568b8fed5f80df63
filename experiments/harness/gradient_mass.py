"""Measures how a ranker distributes its gradient over documents: the evidence for step 7."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from experiments.harness.runs import GradientMass
from experiments.training import Batch, Learner, Model, Part, Ranker, lists
from experiments.training.batch import pad_to_bucket
from experiments.training.compiling import jit_with_static_first
from experiments.training.course.adapter import CourseClassRanker

MAX_RANK = 1000
MAX_QUERIES = 200

type ScoreGradient = Callable[[np.ndarray, Batch], ArrayLike]  # (n,) scores -> dloss/dscores


def measure_gradient_mass(
    learner: Learner, model: Model, train: Part, homework_module: str
) -> GradientMass | None:
    """Measure |dloss/dscore| on evenly spaced training queries that have two different labels.

    Args:
        learner: The algorithm that trained `model`.
        model: Its scores determine the ranks and the gradient.
        train: The training queries.
        homework_module: The module that defines `run_fold`. A ranker with `gradients` from another
            module may train on other labels, such as clicks, so it is not measured.

    Returns:
        The mean distribution, or None if the gradient is unknown or is zero for all queries.
    """
    if not isinstance(learner, Ranker) or learner.gradients.__module__ != homework_module:
        return None
    if not (compute_gradient := _get_score_gradient(learner, model.scaling.output_count)):
        return None
    positions = np.flatnonzero(train.has_pairs)
    positions = positions[:: -(-len(positions) // MAX_QUERIES)]
    depth = min(train.lengths[positions].max(), MAX_RANK)
    by_rank, on_relevant, relevant_fractions = [], [], []
    for query in map(train.get_batch, positions.tolist()):
        scores = learner.scorer.score_query(model.params, np.asarray(query.features))
        order = np.argsort(-scores, stable=True)
        is_relevant = np.asarray(query.labels) > 0
        # A student's function may modify the labels.
        gradient = compute_gradient(scores, query._replace(labels=query.labels.copy()))
        mass = np.abs(np.asarray(gradient, np.float64).ravel()[: len(order)])
        if 0 < mass.sum() < np.inf:
            fractions = mass / mass.sum()
            by_rank.append(np.pad(fractions[order].cumsum(), (0, depth), mode="edge")[:depth])
            on_relevant.append(fractions[is_relevant].sum())
            relevant_fractions.append(is_relevant.mean())
    if not by_rank:
        return None
    return GradientMass(
        by_rank=np.mean(by_rank, axis=0).round(5).tolist(),
        on_relevant=float(np.mean(on_relevant)),
        relevant_fraction=float(np.mean(relevant_fractions)),
    )


def _get_score_gradient(ranker: Ranker, input_count: int) -> ScoreGradient | None:
    """Return dloss/dscores as training computes it, or None for a custom training loop."""
    if isinstance(ranker, CourseClassRanker):
        return ranker.create_score_gradient(input_count)
    loop_methods = ("learn", "create_batch_source")
    if any(getattr(type(ranker), name) is not getattr(Ranker, name) for name in loop_methods):
        return None
    if ranker.has_python_lambdas:
        return partial(lists.call_python_lambdas, ranker.lambdas)
    static = (ranker.objective, ranker.lambdas)
    return lambda scores, query: _compute_padded_gradient(static, *pad_to_bucket((scores, query)))


@jit_with_static_first
def _compute_padded_gradient(
    static: tuple[Callable | None, Callable], scores: Array, batch: Batch
) -> Array:
    objective, lambdas = static
    function = jax.grad(objective) if objective else lambdas
    return function(scores, batch._replace(key=jax.random.key(0)))
