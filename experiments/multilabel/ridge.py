"""The default method: ridge regression on the labels, and then Platt scaling of each label.

Ridge regression has a closed form, and so do its leave-one-out predictions. Those select the
penalty, and calibrate the labels' scores against each other, without holding out any item.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from experiments.multilabel.kernels import BIAS_FEATURE, MAX_BLOCK_CELLS, iter_row_slices
from experiments.multilabel.measures import LabelRanking

PENALTIES = (0.03, 0.3, 3.0)  # The kernel's diagonal is 1.
MAX_NEWTON_STEPS, MAX_STEP_SIZE, STEP_TOLERANCE = 50, 2.0, 1e-2
CALIBRATION_PRIOR = 0.1  # The weight that pulls a label's calibration towards the shared one.


class RidgeSolution(NamedTuple):
    """The solution for one penalty.

    Attributes:
        penalty: The weight of sum(w^2).
        factor: (d, d): the lower triangular L, where L L^T = X^T X + penalty I.
        leverages: (items,): the diagonal of the hat matrix, X (L L^T)^-1 X^T.
    """

    penalty: float
    factor: np.ndarray
    leverages: np.ndarray

    def predict_left_out(
        self, features: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (d, m) weights, and (items, m): each item's scores if it were left out."""
        targets = labels.astype(np.float32)
        weights = cho_solve((self.factor, True), features.T @ targets, check_finite=False)
        residuals = targets - features @ weights
        return weights, targets - residuals / (1 - self.leverages[:, None])


def iter_solutions(features: np.ndarray) -> Iterator[RidgeSolution]:
    """Yield the solution for each of `PENALTIES`. The last feature is an unpenalized constant."""
    gram = features.T @ features
    for penalty in PENALTIES:
        matrix = gram.copy()
        matrix[np.diag_indices(len(gram) - 1)] += penalty
        factor = cholesky(matrix, lower=True, check_finite=False)
        leverages = [
            np.square(solve_triangular(factor, features[rows].T, lower=True)).sum(axis=0)
            for rows in iter_row_slices(*features.shape)
        ]
        yield RidgeSolution(penalty, factor, np.concatenate(leverages))


def fit_calibration(
    scores: np.ndarray, labels: np.ndarray, prior: np.ndarray | tuple[float, float]
) -> np.ndarray:
    """Fit P(label) = sigmoid(slope score + intercept) for each column, by Newton's method.

    Args:
        scores: (items, m).
        labels: (items, m), boolean.
        prior: The (slope, intercept) to start from, and to shrink towards.

    Returns:
        (m, 2): the slopes and the intercepts.
    """
    centre = np.array(prior, np.float32)[None]
    params = np.repeat(centre, labels.shape[1], axis=0)
    inputs = np.stack([scores.T, np.ones_like(scores.T)], axis=1)  # (m, 2, items)
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = (1 + np.tanh(params[:, None] @ inputs / 2)) / 2
        errors = probabilities - labels.T[:, None]
        gradients = inputs @ errors.mT + CALIBRATION_PRIOR * (params - centre)[..., None]
        hessians = (inputs * (probabilities * (1 - probabilities))) @ inputs.mT
        steps = np.linalg.solve(hessians + CALIBRATION_PRIOR * np.eye(2), gradients)[..., 0]
        step_sizes = np.abs(steps).max(axis=1, keepdims=True)
        params -= steps / np.maximum(step_sizes / MAX_STEP_SIZE, 1)
        if step_sizes.max() < STEP_TOLERANCE:
            break
    return params


def train_ridge(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Train a linear scorer whose scores are the labels' log-odds.

    Args:
        features: (items, d), from `NystroemMap.transform`.
        labels: (items, m), boolean.

    Returns:
        The (d, m) weights, the selected penalty, and the leave-one-out ranking loss.
    """
    label_blocks = list(iter_row_slices(*labels.T.shape))

    def compute_squared_error(solution: RidgeSolution) -> float:
        blocks = (labels[:, columns] for columns in label_blocks)
        return sum(np.square(solution.predict_left_out(features, y)[1] - y).sum() for y in blocks)

    solution = min(iter_solutions(features), key=compute_squared_error)
    weights = np.empty((features.shape[1], labels.shape[1]), np.float32)
    scores = np.empty(labels.shape, np.float32)
    for columns in label_blocks:
        weights[:, columns], scores[:, columns] = solution.predict_left_out(
            features, labels[:, columns]
        )
    sample = slice(None, None, -(-scores.size // MAX_BLOCK_CELLS))
    [shared] = fit_calibration(scores[sample].reshape(-1, 1), labels[sample].reshape(-1, 1), (0, 0))
    for columns in label_blocks:
        slopes, intercepts = fit_calibration(scores[:, columns], labels[:, columns], shared).T
        scores[:, columns] = scores[:, columns] * slopes + intercepts
        weights[:, columns] *= slopes
        weights[-1, columns] += intercepts / BIAS_FEATURE
    return weights, solution.penalty, LabelRanking(labels, scores).means()["ranking_loss"]
