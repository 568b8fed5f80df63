"""Limits on labels and query lengths, and validation of per-document vectors."""

from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from experiments.errors import InputError

MAX_DOCUMENTS = 100_000  # In one query.
MAX_LABEL = 1000  # 2^label must fit in a float64.
NEGATIVE_LABEL_HINT = (
    "may mean unjudged or not relevant; say which with --negative-labels unjudged|irrelevant "
    "(in Python, negative_labels=...)"
)


def as_vector(values: ArrayLike, name: str, like: Sized | None = None) -> np.ndarray:
    """Validate one finite number for each document.

    Args:
        values: An array-like of shape (n,) or (n, 1).
        name: The argument's name, for error messages.
        like: If given, n must equal its length.

    Returns:
        A float64 array of shape (n,).
    """
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers ({error})") from None
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must have shape (n,) or (n, 1), got {array.shape}")
    if like is not None and len(array) != len(like):
        raise InputError(f"{name} has shape {array.shape}, but there are {len(like)} documents")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but some are NaN or infinite")
    return array.reshape(-1)


def as_labels(values: ArrayLike, like: Sized | None = None) -> np.ndarray:
    """Like `as_vector`, for relevance labels. Return a new float32 array of shape (n,)."""
    labels = as_vector(values, "labels", like)
    if labels.min(initial=0) < 0:
        raise InputError(
            f"labels must lie in 0..{MAX_LABEL}, but one is {labels.min():g}, which may mean "
            "unjudged or not relevant: leave such rows out, or give them 0"
        )
    if labels.max(initial=0) > MAX_LABEL:
        raise InputError(f"labels must lie in 0..{MAX_LABEL}, but one is {labels.max():g}")
    return labels.astype(np.float32)


def validate_query_length(qid: object, length: int, source_name: str = "") -> None:
    """Raise `InputError` unless a query has 1 to `MAX_DOCUMENTS` documents."""
    if not 0 < length <= MAX_DOCUMENTS:
        prefix = f"{source_name}: " if source_name else ""
        raise InputError(
            f"{prefix}query {qid} has {length:,} documents; expected 1 to {MAX_DOCUMENTS:,}"
        )
