"""The processes of a data-parallel `train`, which communicate through `jax.distributed`."""

import atexit
import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from experiments.console.log import log_info
from experiments.console.runner import EXIT_BAD_INPUT, EXIT_DIVERGED
from experiments.errors import InputError
from experiments.settings.training import ProcessSettings

HEARTBEAT_TIMEOUT_SECONDS = 30


class ProcessGroup:
    """Collective operations. Every process must make the same calls in the same order.

    They run on one CPU device of each process, whichever device trains.

    Attributes:
        index: This process's index. Process 0 is the main one.
        count: The number of processes.
    """

    def __init__(self) -> None:
        self.index, self.count = jax.process_index("cpu"), jax.process_count("cpu")
        devices = [jax.local_devices(index, "cpu")[0] for index in range(self.count)]
        mesh = Mesh(np.array(devices), "process")
        self._sharding = NamedSharding(mesh, PartitionSpec("process"))
        self._sum_rows = jax.jit(
            lambda rows: jnp.sum(rows, axis=0, dtype=rows.dtype),
            out_shardings=NamedSharding(mesh, PartitionSpec()),
        )

    @property
    def is_main(self) -> bool:
        """Whether this process prepares the data, and writes the checkpoints and the model."""
        return self.index == 0

    def sum(self, array: ArrayLike) -> np.ndarray:
        """Return the elementwise sum of every process's `array`, which has at most 32-bit items."""
        rows = jax.make_array_from_process_local_data(self._sharding, np.asarray(array)[None])
        try:
            return np.asarray(self._sum_rows(rows).addressable_data(0))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise ConnectionError(
                "lost the connection to another process; see its output, and start all "
                f"{self.count} processes again to resume"
            ) from error

    def broadcast(self, content: bytes) -> bytes:
        """Return the main process's `content`."""
        size = int(self.sum(np.uint32(len(content) if self.is_main else 0)))
        buffer = np.zeros(1 << size.bit_length(), np.uint8)  # Few sizes, so that few compile.
        if self.is_main:
            buffer[:size] = np.frombuffer(content, np.uint8)
        return self.sum(buffer)[:size].tobytes() if size else b""

    def validate_equal(self, description: str, content: bytes) -> None:
        """Raise `InputError` in every process, unless all have the same `content`."""
        digest = hashlib.sha256(content).digest()
        differs = (np.arange(self.count) == self.index) & (self.broadcast(digest) != digest)
        if len(indices := np.flatnonzero(self.sum(differs.astype(np.int32)))):
            raise InputError(f"process {indices[0]} and process 0 differ in {description}")


@contextmanager
def join_processes(settings: ProcessSettings) -> Iterator[ProcessGroup | None]:
    """Connect to the other processes, before JAX first computes. Yield None if there are none."""
    if not settings.coordinator:
        yield None
        return
    if settings.process_id == 0:
        _validate_bindable(settings)
    log_info(f"waiting for {settings.process_count} processes at {settings.coordinator}")
    jax.distributed.initialize(
        settings.coordinator,
        settings.process_count,
        settings.process_id,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
        coordinator_bind_address=settings.coordinator,  # By default, it is every interface.
    )
    try:
        yield _connect_group()
    except BaseException as error:
        # JAX's exit handler would wait for the other processes, which are waiting for this one.
        status = EXIT_DIVERGED if isinstance(error, FloatingPointError) else EXIT_BAD_INPUT
        atexit.register(partial(os._exit, status))
        raise


def _connect_group() -> ProcessGroup:
    """The first collective prints from C++, so send it to stderr: stdout is for results."""
    stdout_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        group = ProcessGroup()
        group.sum(np.uint32(0))
        return group
    finally:
        os.dup2(stdout_descriptor, 1)
        os.close(stdout_descriptor)


def _validate_bindable(settings: ProcessSettings) -> None:
    """If JAX cannot bind the address, it crashes, or shares the port with another job."""
    host, port = settings.address
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise InputError(
            f"process 0 cannot listen on {settings.coordinator} ({error.strerror}); --coordinator "
            "must be an address of its machine, with a free port"
        ) from None
