"""Labels as consecutive grades, for methods whose cost grows with the number of distinct labels."""

import numpy as np

from experiments.errors import InputError

MAX_GRADES = 64


def encode_grades(labels: np.ndarray, algorithm: str) -> np.ndarray:
    """Return each of the (rows,) labels' index among the distinct labels, in ascending order.

    Raises:
        InputError: There are more than `MAX_GRADES` distinct labels. The message names `algorithm`.
    """
    distinct_labels, grades = np.unique(labels, return_inverse=True)
    if len(distinct_labels) > MAX_GRADES:
        raise InputError(
            f"{algorithm} takes at most {MAX_GRADES} different labels, got "
            f"{len(distinct_labels):,}; round them to a few grades"
        )
    return grades
