"""LambdaMART (Burges, 2010) and XE-NDCG (Bruch, 2021), with LightGBM's objectives."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from experiments.rankers.trees.boosting import SUBSAMPLING, BoostingData, Forest
from experiments.rankers.trees.learner import TreeLearner

LEAF_COUNTS = (6, 31)


@dataclass(frozen=True)
class LambdaMart(TreeLearner):
    """The candidates differ in objective, number of leaves, and optimal or random thresholds."""

    def iter_candidates(self, data: BoostingData) -> Iterator[Forest]:
        leaf_counts = [self.leaves] if self.leaves else LEAF_COUNTS
        objectives = ["lambdarank", "rank_xendcg"] if data.supports_xendcg else ["lambdarank"]
        # Optimal thresholds come first: random ones never separate a feature's two highest values.
        grid = product(objectives, leaf_counts, [False, True])
        for objective, leaf_count, has_random_thresholds in grid:
            parameters = {
                "objective": objective,
                "num_leaves": leaf_count,
                "extra_trees": has_random_thresholds,
                "eta": self.learning_rate,
            }
            yield data.create_ranking_forest(SUBSAMPLING | parameters)
