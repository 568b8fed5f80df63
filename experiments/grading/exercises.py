"""Checks the exercises at the end of a lesson."""

from collections.abc import Callable, Sequence

import numpy as np

type ExerciseCase = tuple[Sequence[object], float | Sequence[float]]


def check_exercise(function: Callable[..., object], *cases: ExerciseCase) -> None:
    """Print whether `function` returns the expected values, or the first case in which it does not.

    Args:
        function: The student's answer. If it returns None, it has not been written yet.
        *cases: Pairs (arguments, expected value). A list among the arguments is passed as an array.
    """
    name = function.__name__
    for arguments, expected in cases:
        result = function(*(np.array(arg) if isinstance(arg, list) else arg for arg in arguments))
        if result is None:
            print(f"{name}: not written yet")
            return
        actual = np.asarray(result, float)
        if actual.shape != np.shape(expected) or not np.allclose(actual, expected, 1e-3, 1e-4):
            call = f"{name}({', '.join(map(str, arguments))})"
            print(f"{name}: wrong; {call} should be {expected}, not {actual.round(4)}")
            return
    print(f"{name}: right")
