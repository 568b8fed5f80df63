"""A worked example of vectorizing a loop over pairs, and of masking padding.

    python masks_example.py

The task is not one of the homework's: for each document, sum its squared score differences to the
documents that have the same label. The three versions return the same values.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def sum_with_loops(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Version 1 is easy to read. For 1,000 documents, it takes a million steps in Python."""
    totals = np.zeros(len(scores))
    for i in range(len(scores)):
        for j in range(len(scores)):
            if labels[i] == labels[j]:
                totals[i] += (scores[i] - scores[j]) ** 2
    return totals


def sum_with_matrices(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Version 2 has the loops' term for (i, j) in entry [i, j] of an (n, n) matrix."""
    # `x[:, None]` is a column, (n, 1), and `x[None, :]` is a row, (1, n). They broadcast to (n, n).
    terms = (scores[:, None] - scores[None, :]) ** 2
    is_pair = labels[:, None] == labels[None, :]  # The `if` becomes a matrix of booleans.
    return np.where(is_pair, terms, 0).sum(axis=1)  # Axis 1 sums over j, and axis 0 over i.


@jax.jit
def sum_with_mask(scores: Array, labels: Array, mask: Array) -> Array:
    """Version 3 is compiled once for each shape, so hw3 pads its queries to a few lengths.

    `mask` is True for the real documents; in hw3.py it is `batch.mask`. The padding has scores and
    labels too, so a pair counts only if both of its documents are real.
    """
    terms = (scores[:, None] - scores[None, :]) ** 2
    is_pair = (labels[:, None] == labels[None, :]) & mask[:, None] & mask[None, :]
    # Under `jax.jit`, neither `if` nor `terms[is_pair]` can depend on an array's values. Use
    # `jnp.where`. Multiplying by the mask is not the same: 0 times infinity is NaN.
    return jnp.where(is_pair, terms, 0).sum(axis=1)


def main() -> None:
    """Print the result of each version, and that of a missing mask."""
    scores, labels = np.array([0.5, 2.0, 1.0, 0.0]), np.array([1, 0, 1, 0])
    padded = np.pad(scores, (0, 2)), np.pad(labels, (0, 2))  # Two rows of zeros.
    print("loops:   ", sum_with_loops(scores, labels))
    print("matrices:", sum_with_matrices(scores, labels))
    print("mask:    ", np.asarray(sum_with_mask(*padded, np.arange(6) < 4))[:4])
    print("no mask: ", np.asarray(sum_with_mask(*padded, np.full(6, True)))[:4], "is wrong")


if __name__ == "__main__":
    main()
