"""A linear model in closed form: ridge regression within queries (RankRLS; Pahikkala et al., 2009).

Its penalty is strong, so correlated features get similar weights. With few queries, that can
generalize better than any model that fits the training set closely.
"""

import numpy as np

from experiments.rankers.networks.encoding import standardize_features
from experiments.training import Params, Part

PENALTY = 1.0  # In units of a feature's variance.
BLOCK_CELLS = 2**21


def fit_ridge(encoding: Params, train: Part, gains: np.ndarray) -> np.ndarray:
    """Regress each query's gains, divided by their mean, on its centered features.

    A query counts in proportion to its weight and its sum of gains, whatever its length.

    Args:
        encoding: The result of `fit_encoding`.
        train: The training queries.
        gains: (rows,), at least 0.

    Returns:
        The (k,) weights of `standardize_features`' columns, with a norm of 1 or 0.
    """
    column_count = len(encoding["mean"])
    gram, moments = np.zeros((column_count, column_count)), np.zeros(column_count)
    block_numbers = train.offsets[:-1] * train.scaling.output_count // BLOCK_CELLS
    for positions in np.split(np.arange(len(train)), np.flatnonzero(np.diff(block_numbers)) + 1):
        block = train.select(positions)
        starts, lengths = block.offsets[:-1], block.lengths
        z = standardize_features(encoding, np.concatenate(list(block.iter_feature_blocks())), np)
        z = z - np.repeat(np.add.reduceat(z, starts) / lengths[:, None], lengths, axis=0)
        targets = gains[train.offsets[positions[0]] :][: len(z)]
        targets = targets * np.repeat(train.weights[positions], lengths)
        row_weights = np.repeat(np.add.reduceat(targets, starts) / lengths, lengths)
        gram += z.T @ (z * row_weights[:, None])
        moments += targets @ z
    penalty = PENALTY * (np.repeat(train.weights, train.lengths) @ gains or 1)
    weights = np.linalg.solve(gram + penalty * np.eye(column_count), moments)
    return (weights / (np.linalg.norm(weights) or 1)).astype(np.float32)
