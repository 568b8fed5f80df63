"""Shapley values: each feature's contribution to a score.

A forest's are exact, by LightGBM's TreeSHAP (Lundberg et al., 2020). Any other scorer's are
estimated from random orders of the features (Štrumbelj and Kononenko, 2010). In each order, a
query's columns change one at a time from a reference to their actual values, and each column gets
the change in score that it causes. Those changes add up exactly. A column changes in all rows of
the query at once, so the scorer may be list-aware. The estimate is linear in the scorer: that of
`blend` is the weighted sum of those of its network and its forests.
"""

from dataclasses import dataclass, replace

import numpy as np

from experiments.console.progress import show_progress
from experiments.data.dataset import QueryDataset
from experiments.data.scaling import Scaling
from experiments.rankers.trees.scorer import TreeScorer, build_matrix, load_booster
from experiments.training import Model, Part

MAX_BATCH_CELLS = 2**22  # Of the rows that one call of the scorer receives.


def compute_contributions(
    model: Model, part: Part, permutations: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split each score into a base value and one contribution for each raw feature.

    Args:
        model: Any ranking model.
        part: The queries, with the model's scaling.
        permutations: The number of random orders. Each is also used in reverse, which makes the
            estimate exact for interactions of two features. A forest needs none.
        seed: The seed of the orders.

    Returns:
        The (rows,) base values, and the (rows, k) contributions of `scaling.input_columns`.
    """
    scaling = model.scaling
    feature_count, sources = len(scaling.input_columns), _get_source_features(scaling)
    contributions = np.zeros((len(part.labels), feature_count))
    if isinstance(model.scorer, TreeScorer):
        booster = load_booster(model.params["trees"])
        values = booster.predict(build_matrix(part), pred_contrib=True, num_threads=1)
        values = values.toarray() if scaling.sparse else values
        contributions[:, sources] = values[:, :-1]
        return values[:, -1], contributions
    ranks = np.random.default_rng(seed).random((permutations, feature_count))
    sampler = _ShapleySampler(model, sources, _compute_reference(scaling), np.r_[ranks, -ranks])
    base = np.zeros(len(part.labels))
    with show_progress(len(part), "query") as advance:
        for index, x in enumerate(part.features()):
            rows = slice(part.offsets[index], part.offsets[index + 1])
            base[rows], contributions[rows] = sampler.explain_query(x, part.bucket_lengths)
            advance(1, "")
    return base, contributions


@dataclass(frozen=True)
class _ShapleySampler:
    """The estimator for one model, with the same orders for every query.

    Attributes:
        model: Only its scorer and parameters are used.
        sources: (inputs,): the raw feature of each scaled column.
        reference: (inputs,): the scaled values that represent absent features.
        ranks: (orders, features): in each order, the features are added by ascending rank.
    """

    model: Model
    sources: np.ndarray
    reference: np.ndarray
    ranks: np.ndarray

    def explain_query(
        self, x: np.ndarray, bucket_lengths: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n,) base values and (n, features) contributions for scaled (n, inputs) x."""
        active = np.unique(self.sources[(x != self.reference).any(axis=0)])
        orders = active[np.argsort(self.ranks[:, active])]
        # Step s of an order has the features up to rank limits[order, s]. Step 0 has none.
        limits = np.take_along_axis(self.ranks, orders, axis=1)
        limits = np.pad(limits, ((0, 0), (1, 0)), constant_values=-np.inf)
        order_indices, batch_size = np.indices(limits.shape)[0], max(MAX_BATCH_CELLS // x.size, 1)
        input_ranks, scores = self.ranks[:, self.sources], []
        for start in range(0, limits.size, batch_size):
            steps = slice(start, start + batch_size)
            is_present = input_ranks[order_indices.flat[steps]] <= limits.flat[steps][:, None]
            copies = np.where(is_present[:, None], x, self.reference)
            scores.append(self._score_copies(copies, bucket_lengths))
        path_scores = np.concatenate(scores, dtype=np.float64).reshape(*limits.shape, len(x))
        totals = np.zeros((self.ranks.shape[1], len(x)))
        np.add.at(totals, orders, np.diff(path_scores, axis=1))
        return path_scores[:, 0].mean(axis=0), totals.T / len(orders)

    def _score_copies(self, copies: np.ndarray, bucket_lengths: tuple[int, ...]) -> np.ndarray:
        """Return the flat scores of (copies, n, inputs) scaled versions of one query."""
        copy_count, length, input_count = copies.shape
        dataset = QueryDataset(
            copies.reshape(-1, input_count),
            np.zeros(copy_count * length, np.float32),
            np.arange(copy_count + 1) * length,
            [""] * copy_count,
        )
        part = Part.from_indices(dataset, np.arange(copy_count), Scaling(input_count))
        return self.model.score(replace(part, shared_bucket_lengths=bucket_lengths))


def _get_source_features(scaling: Scaling) -> np.ndarray:
    """Return the index in `input_columns` of each scaled column. One-hot columns share one."""
    columns, levels = scaling.pipeline.columns, scaling.pipeline.levels
    numeric = np.arange(len(scaling.input_columns)) if columns is None else columns
    return numeric if levels is None else np.r_[numeric, levels[:, 0]]


def _compute_reference(scaling: Scaling) -> np.ndarray:
    """Return what a row of missing values is scaled to: the training means, and no category."""
    if scaling.sparse:  # An absent feature is 0, so few columns differ from the reference.
        return np.zeros(scaling.output_count, np.float32)
    return np.nan_to_num(scaling.transform(np.full((1, scaling.feature_count), np.nan))[0])
