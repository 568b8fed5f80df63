"""GBRank (Zheng et al., 2007): regression trees on the targets of misordered pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from experiments.rankers.grades import encode_grades
from experiments.rankers.trees.boosting import SUBSAMPLING, BoostingData, Forest
from experiments.rankers.trees.learner import TreeLearner
from experiments.settings.rankers import GBRankSettings

LEAF_COUNTS = (15, 63)


@dataclass(frozen=True)
class GBRank(GBRankSettings, TreeLearner):
    """Tree k, g, fits the targets of `sum_pair_targets`, and h becomes (k h + eta g) / (k + 1).

    Hence h is eta / (k + 1) times the sum of the trees. The model is that sum, which ranks like h.
    """

    def iter_candidates(self, data: BoostingData) -> Iterator[Forest]:
        grades = encode_grades(data.labels, self.name)

        def create_forest(leaf_count: int) -> Forest:
            parameters = {"objective": "none", "num_leaves": leaf_count, "eta": 1}
            booster = data.create_booster(SUBSAMPLING | parameters)

            def compute_derivatives(tree_sum: np.ndarray, _: object) -> tuple[np.ndarray, ...]:
                tree_count = data.initial_tree_count + booster.current_iteration()
                h = tree_sum * self.learning_rate / (tree_count + 1)
                sums, counts = sum_pair_targets(h, grades, data.query_indices) * data.row_weights
                return -sums, counts  # A leaf's value, -gradient / Hessian, is its mean target.

            return Forest(booster, lambda: booster.update(fobj=compute_derivatives))

        return map(create_forest, [self.leaves] if self.leaves else LEAF_COUNTS)


def sum_pair_targets(h: np.ndarray, grades: np.ndarray, query_indices: np.ndarray) -> np.ndarray:
    """Sum each row's regression targets, without enumerating the pairs.

    A pair of one query with grade i above grade j, and h_i < h_j + tau, gives row i the target
    h_j + tau, and row j the target h_i - tau. tau is 1, since another value only scales h. When
    the rows are sorted by h, a row's partners lie in one range, so prefix sums give its totals.

    Args:
        h: (rows,) current scores.
        grades: (rows,) integers from 0.
        query_indices: (rows,), ascending.

    Returns:
        (2, rows): the sum of each row's targets, and their number.
    """
    keys = query_indices * (np.ptp(h) + 4) + (h - h.min())  # Sorts by query, and then by h.
    order = np.argsort(keys)
    keys, h, grades = keys[order], h[order], grades[order]
    query_starts = np.searchsorted(query_indices, query_indices)
    query_stops = np.searchsorted(query_indices, query_indices, "right")
    margin_starts = np.searchsorted(keys, keys - 1, "right")
    margin_stops = np.searchsorted(keys, keys + 1)
    totals = np.zeros((2, len(h)))
    for grade in range(1, grades.max() + 1):
        for rows, is_partner, starts, stops, tau in (
            (grades == grade, grades < grade, margin_starts, query_stops, 1),
            (grades < grade, grades == grade, query_starts, margin_stops, -1),
        ):
            for total, values in zip(totals, (is_partner * (h + tau), is_partner), strict=True):
                prefix_sums = np.cumulative_sum(values, include_initial=True)
                total[order[rows]] += prefix_sums[stops[rows]] - prefix_sums[starts[rows]]
    return totals
