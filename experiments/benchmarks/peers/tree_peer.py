"""Tuned LightGBM, the baseline for ranking quality. Prints the mean test NDCG@10 as JSON.

    python experiments/benchmarks/peers/tree_peer.py lightgbm|views FOLDS_DIRECTORY

lightgbm selects among eight settings on validation. views sums two models with random splits,
on each feature both raw and standardized within its query. Rows are shuffled, so file order breaks
no ties. This script's path is public, so it is not in `baselines` with the others.
"""

import json
import sys
import time
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[3]))  # hw3 need not be installed.

from experiments.benchmarks.baselines.letor import (
    ROLES,
    QueryList,
    Scorer,
    apply_signed_log,
    compute_mean_ndcg,
    concatenate_queries,
    read_queries,
)

SETTINGS = {"eval_at": [10], "verbose": -1, "learning_rate": 0.04, "num_threads": 1}
SETTINGS |= {"bagging_fraction": 0.7, "bagging_freq": 1}


def train_booster(
    splits: list, round_count: int, patience: int, **settings: object
) -> lightgbm.Booster:
    """Train on `splits[0]`, with early stopping on `splits[1]`."""
    train, vali = (lightgbm.Dataset(x, y, group=lengths) for x, y, lengths in splits)
    callbacks = [lightgbm.early_stopping(patience, verbose=False)]
    return lightgbm.train(SETTINGS | settings, train, round_count, [vali], callbacks=callbacks)


def fit_lightgbm(train: QueryList, vali: QueryList) -> Scorer:
    """Train eight settings, and return the scorer with the best NDCG@10 on `vali`."""
    splits = [concatenate_queries(train), concatenate_queries(vali)]
    models = [
        train_booster(
            splits,
            2000,
            100,
            objective=objective,
            num_leaves=leaf_count,
            extra_trees=extra_trees,
            feature_fraction=0.5,
        )
        for objective, leaf_count, extra_trees in product(
            ("lambdarank", "rank_xendcg"), (6, 31), (False, True)
        )
    ]
    best = max(models, key=lambda model: model.best_score["valid_0"]["ndcg@10"])
    return lambda x: best.predict(x, num_threads=1)


def fit_views(train: QueryList, vali: QueryList) -> Scorer:
    """Train two models, and return the sum of their scores, each scaled to unit variance."""
    global_std = apply_signed_log(concatenate_queries(train)[0]).std(0) + 1e-6

    def expand_features(x: np.ndarray) -> np.ndarray:
        x = apply_signed_log(x)
        return np.hstack([x, (x - x.mean(0)) / (x.std(0) + 0.1 * global_std)])

    splits = [
        concatenate_queries([(expand_features(x), y) for x, y in split]) for split in (train, vali)
    ]
    settings = {"feature_fraction": 0.4, "extra_trees": True, "min_data_in_leaf": 40}
    models = []
    for objective, leaf_count in (("lambdarank", 12), ("rank_xendcg", 24)):
        model = train_booster(
            splits, 1000, 120, objective=objective, num_leaves=leaf_count, **settings
        )
        models.append((model, model.predict(splits[1][0]).std()))
    return lambda x: sum(
        model.predict(expand_features(x), num_threads=1) / std for model, std in models
    )


def read_shuffled(path: Path, rng: np.random.Generator) -> QueryList:
    """Read a LETOR file, and shuffle the rows within each query."""
    return [
        (x[order], y[order]) for x, y in read_queries(path) for order in [rng.permutation(len(y))]
    ]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    fit = {"lightgbm": fit_lightgbm, "views": fit_views}[sys.argv[1]]
    rng, start, values = np.random.default_rng(0), time.perf_counter(), []
    for fold in sorted(Path(sys.argv[2]).glob("Fold*")):
        train, vali, test = (read_shuffled(fold / f"{role}.txt", rng) for role in ROLES)
        values.append(compute_mean_ndcg(fit(train, vali), test))
    mean_ndcg, seconds = round(sum(values) / len(values), 4), round(time.perf_counter() - start, 1)
    print(json.dumps({"peer": sys.argv[1], "mean_ndcg": mean_ndcg, "total_s": seconds}))
