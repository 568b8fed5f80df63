"""Trains several runs as one vectorized program, since one run cannot saturate an accelerator.

Each run keeps its own thread and its own control flow, such as hw3.py's `train_and_choose`. When
every run is waiting in `call_stacked`, calls that have the same shapes execute under one `vmap`.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import numpy as np

from experiments.training.batch import round_up_to_power_of_two
from experiments.training.compiling import compile_program, has_accelerator

MAX_STACK_SIZE = 128
MAX_STACK_VALUES_PER_ROW = 2**16  # At 4,096 rows in a step, a stack's activations use 1 GB.
MAX_PADDED_STACK_SIZE = 16  # Up to this size, groups are padded so that they share compiled code.

type StackableFunction = Callable[..., Any]  # ((static, size), *arrays) -> arrays


def is_stacking_enabled() -> bool:
    """Return `HW3_STACK`, "on" or "off". By default, runs are stacked only on an accelerator."""
    return {"on": True, "off": False}.get(os.environ.get("HW3_STACK", ""), has_accelerator())


def get_stack_size(values_per_row: int) -> int:
    """Return how many runs fit in a stack, if a network computes this many values for each row."""
    return min(MAX_STACK_SIZE, MAX_STACK_VALUES_PER_ROW // values_per_row)


def is_stacked() -> bool:
    """Return whether the current thread has joined a `RunStack`."""
    return _current_run.get() is not None


def call_stacked(function: StackableFunction, static: Hashable, size: int, *arrays: Any) -> Any:
    """Call `function` together with the other runs of the current stack.

    Args:
        function: It is compiled, and called as `function((static, size), *arrays)`.
        static: Its static configuration.
        size: A static upper bound, such as a loop's length. It may be raised to another run's.
        *arrays: Pytrees of arrays.

    Returns:
        This run's result, in NumPy arrays.
    """
    run = _current_run.get()
    assert run is not None
    leaves, structure = jax.tree.flatten(arrays)
    key = function, static, structure, tuple(map(np.shape, leaves))
    request = _Request(run, key, size, leaves)
    run.stack.submit(request)
    return request.future.result()


@dataclass(eq=False)
class _Run:
    stack: RunStack
    groups: dict[Hashable, _Group] = field(default_factory=dict)  # By `_Request.key`.


@dataclass(eq=False)
class _Request:
    run: _Run
    key: tuple[StackableFunction, Hashable, Any, tuple[tuple[int, ...], ...]]
    size: int
    leaves: list[Any]
    future: Future[Any] = field(default_factory=Future)


_current_run = ContextVar[_Run | None]("current_run", default=None)


class RunStack:
    """The barrier of `run_count` threads. Every one of them must call `join`."""

    def __init__(self, run_count: int) -> None:
        self._active_count = run_count
        self._requests: list[_Request] = []
        self._lock = threading.Lock()

    @contextmanager
    def join(self) -> Iterator[None]:
        """Make the current thread one of the runs, until the block ends."""
        try:
            with _current_run.set(_Run(self)):
                yield
        finally:
            self.submit(None)

    def submit(self, request: _Request | None) -> None:
        """Add a call or, with None, remove a run. The last thread to arrive executes the calls."""
        with self._lock:
            if request is None:
                self._active_count -= 1
            else:
                self._requests.append(request)
            if len(self._requests) < self._active_count:
                return
            requests, self._requests = self._requests, []
        new_requests: dict[Hashable, list[_Request]] = {}
        requests_by_group: dict[_Group, list[_Request]] = {}
        for item in requests:
            if group := item.run.groups.get(item.key):
                requests_by_group.setdefault(group, []).append(item)
            else:
                new_requests.setdefault(item.key, []).append(item)
        requests_by_group |= {_Group(items): items for items in new_requests.values()}
        for group, items in requests_by_group.items():
            try:
                results = group.execute(items)
            except BaseException as error:
                for item in items:
                    item.future.set_exception(error)
            else:
                for item, result in zip(items, results, strict=True):
                    item.future.set_result(result)


class _Group:
    """Runs that share one program. One that has stopped keeps its slot, so nothing recompiles."""

    def __init__(self, requests: Sequence[_Request]) -> None:
        self._latest = {request.run: request for request in requests}
        self._slots = {run: slot for slot, run in enumerate(self._latest)}
        self._stacked_device_arrays: dict[int, tuple[Sequence[Any], jax.Array]] = {}
        for request in requests:
            request.run.groups[request.key] = self

    def execute(self, requests: Sequence[_Request]) -> list[Any]:
        self._latest |= {request.run: request for request in requests}
        members = list(self._latest.values())
        if len(members) <= MAX_PADDED_STACK_SIZE:
            members += members[:1] * (round_up_to_power_of_two(len(members)) - len(members))
        function, static, structure, _ = members[0].key
        columns = list(zip(*(member.leaves for member in members), strict=True))
        # A device array that all runs share, such as the features, is not copied.
        axes = tuple(
            None if isinstance(column[0], jax.Array) and len(set(map(id, column))) == 1 else 0
            for column in columns
        )
        leaves = [
            column[0] if axis is None else self._stack(index, column)
            for index, (column, axis) in enumerate(zip(columns, axes, strict=True))
        ]
        settings = static, max(member.size for member in members)
        program = _vectorize(function, structure, axes)
        outputs, output_structure = jax.tree.flatten(jax.device_get(program(settings, leaves)))
        # A copy, so that a model that is kept does not keep the arrays of all runs.
        return [
            jax.tree.unflatten(output_structure, [np.array(array[slot]) for array in outputs])
            for slot in (self._slots[request.run] for request in requests)
        ]

    def _stack(self, index: int, column: Sequence[Any]) -> Any:
        if not all(isinstance(array, jax.Array) for array in column):
            return np.stack(column)
        previous, stacked = self._stacked_device_arrays.get(index, ((), None))
        if list(map(id, previous)) != list(map(id, column)):
            stacked = jax.device_put(np.stack(jax.device_get(column)))
            self._stacked_device_arrays[index] = column, stacked
        return stacked


@cache
def _vectorize(
    function: StackableFunction, structure: Any, axes: tuple[int | None, ...]
) -> jax.stages.Wrapped:
    def run_stacked(settings: Hashable, leaves: list[Any]) -> Any:
        def run_one(*run_leaves: Any) -> Any:
            return function(settings, *structure.unflatten(run_leaves))

        return jax.vmap(run_one, axes)(*leaves)

    return compile_program(run_stacked)
