"""Query weights, from one value for each row or for each query."""

import numpy as np
from numpy.typing import ArrayLike

from experiments.console.log import log_warning
from experiments.data.dataset import QueryDataset
from experiments.data.validation import as_vector
from experiments.errors import InputError

MAX_WEIGHT = 1e30  # Their sum must stay finite.


def attach_weights(dataset: QueryDataset, weights: ArrayLike, name: str) -> QueryDataset:
    """Return `dataset` with query weights.

    Args:
        dataset: The queries.
        weights: (rows,) in the source's order, or (queries,) in order of first appearance. A
            query's weight is the mean over its rows.
        name: The source of `weights`, for messages.
    """
    values = as_vector(weights, f"{name}: weights")
    if len(values) not in (dataset.row_count, len(dataset)):
        raise InputError(
            f"{name}: expected a weight for each of {dataset.row_count:,} rows or each of "
            f"{len(dataset):,} queries, got {len(values):,}"
        )
    if (is_invalid := (values < 0) | (values > MAX_WEIGHT)).any():
        raise InputError(
            f"{name}: weight number {is_invalid.argmax() + 1} is {values[is_invalid][0]:g}; "
            f"expected 0 to {MAX_WEIGHT:g}"
        )
    if len(values) == dataset.row_count:
        row_weights = values[dataset.get_source_rows()]
        values = row_weights[dataset.offsets[:-1]]
        if (differs := row_weights != np.repeat(values, dataset.lengths)).any():
            qid = dataset.qids[dataset.query_indices[differs.argmax()]]
            log_warning(f"{name}: weights vary within queries such as {qid}; each gets its mean")
            values = np.add.reduceat(row_weights, dataset.offsets[:-1]) / dataset.lengths
    return dataset.replace_attributes(weights=values)
