"""Applies query weights to the updates of a student's methods, whose signatures have no weight."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from experiments.errors import InputError
from query import Queries, Query


class QueryWeighting:
    """Tracks the weight of the query that `train_once` has received."""

    _is_weighted = False
    _current_weight: float | None = None

    @contextmanager
    def _apply_weights(self, queries: Queries) -> Iterator[None]:
        """Within the block, `train_once` first records its query's weight, relative to the mean."""
        if self._is_weighted or all(query.weight is None for query in queries):
            yield
            return
        mean_weight = sum(map(_get_weight, queries)) / len(queries)
        train_once, attributes = getattr(self, "train_once"), vars(self)  # noqa: B009
        assigned = {name: attributes[name] for name in attributes.keys() & {"train_once"}}

        def train_once_with_weight(*args: Any, **kwargs: Any) -> Any:
            given = [item for item in (*args, *kwargs.values()) if isinstance(item, Query)]
            self._current_weight = _get_weight(given[0]) / mean_weight if given else None
            try:
                return train_once(*args, **kwargs)
            finally:
                self._current_weight = None

        # `_is_overridden` compares this attribute, so the wrapper does not count as an override.
        vars(train_once_with_weight)["__func__"] = getattr(train_once, "__func__", None)
        attributes.update(train_once=train_once_with_weight, _is_weighted=True)
        try:
            yield
        finally:
            del attributes["train_once"], attributes["_is_weighted"]
            attributes.update(assigned)

    def _get_update_weight(self) -> float:
        """Return the weight of the update that is about to be taken."""
        if not self._is_weighted:
            return 1.0
        if self._current_weight is None:
            raise InputError(
                f"the queries have weights, but {type(self).__name__} updates the network outside "
                "train_once(X_train, query, labels), so an update's weight is unknown"
            )
        return self._current_weight


def _get_weight(query: Query) -> float:
    return 1.0 if query.weight is None else query.weight
