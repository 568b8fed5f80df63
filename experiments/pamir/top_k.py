"""Top-k selection. It imports only NumPy, so that every `search` command starts quickly."""

import numpy as np


def select_top_indices(scores: np.ndarray, top: int) -> np.ndarray:
    """Return the indices of the `top` highest scores, best first. Ties keep their order."""
    cutoff_rank = max(len(scores) - top, 0)
    indices = np.flatnonzero(scores >= np.partition(scores, cutoff_rank)[cutoff_rank])
    return indices[np.argsort(-scores[indices], stable=True)[:top]]
