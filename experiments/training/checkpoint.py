"""Checkpoints, from which an interrupted command resumes and reaches the same model.

A checkpoint holds the parameters of every epoch, and the latest `TrainState`. Resuming replays
those epochs, so hw3.py's `train_and_choose` needs no saved state, however it was edited.
"""

import hashlib
import io
import threading
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.console.log import log_warning
from experiments.storage.atomic import write_atomic
from experiments.training.step import Epochs, PyTree, TrainState

INITIAL_DELAY_SECONDS = 5.0  # A command that ends sooner writes nothing.
MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 1.0, 60.0
INTERVAL_FRACTION = 0.02  # Of the command's running time, between those limits.
MAX_RUN_BYTES = 2**32  # Of one training run. Its later epochs are not saved.
SUFFIX = ".checkpoint"
FILE_PATTERN = f"*{'[0-9a-f]' * 24}-[0-9]*{SUFFIX}*"  # It also matches partly written files.


class Epoch(NamedTuple):
    """The parameters to score with after one epoch, its mean metrics, and the generator's state."""

    params: PyTree
    metrics: dict[str, float]
    rng_state: Any


class CheckpointStore:
    """The checkpoints of one command. The directory is created by the first write.

    Args:
        directory: Used for nothing else.
        compute_identity: Returns a digest of the code and the data. It is called at most once.

    Attributes:
        had_files: Whether the directory existed at the start. Otherwise there is nothing to read.
    """

    def __init__(self, directory: Path, compute_identity: Callable[[], str]) -> None:
        self.directory, self.start_time = directory, time.monotonic()
        self._compute_identity, self._lock = cache(compute_identity), threading.Lock()
        self.had_files, self._has_warned = directory.is_dir(), False
        self._run_bytes = Counter[str]()

    def get_path(self, key: str, first_epoch: int) -> Path:
        """Return the file of the training run `key` that starts with `first_epoch`."""
        with self._lock:
            digest = hashlib.sha256(f"{self._compute_identity()} {key}".encode()).hexdigest()
        return self.directory / f"{digest[:24]}-{first_epoch}{SUFFIX}"

    def read(self, key: str, first_epoch: int) -> bytes:
        """Return a file's content, or no bytes if it is missing."""
        with suppress(OSError):
            return self.get_path(key, first_epoch).read_bytes()
        return b""

    def write(self, key: str, first_epoch: int, content: bytes) -> None:
        """Write a file. A failure, such as a full disk, does not stop training."""
        self._run_bytes[key] += len(content)
        if self._run_bytes[key] > MAX_RUN_BYTES:
            return self.warn_once(f"they exceed {MAX_RUN_BYTES:,} bytes for one run")
        try:
            write_atomic(self.get_path(key, first_epoch), content, durable=False)
        except OSError as error:
            self.warn_once(f"{self.directory} {error.strerror}")

    def warn_once(self, reason: str) -> None:
        """Log why checkpoints are missing, for the first such reason only."""
        if not self._has_warned:
            self._has_warned = True
            log_warning(f"training continues without new checkpoints: {reason}")

    def is_write_due(self, last_write_time: float) -> bool:
        """Return whether a run should write, given its last write's `time.monotonic()`."""
        now = time.monotonic()
        age = now - self.start_time
        interval = min(max(age * INTERVAL_FRACTION, MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)
        return age >= INITIAL_DELAY_SECONDS and now - last_write_time >= interval


@contextmanager
def delete_on_success(directory: Path | None) -> Iterator[None]:
    """Delete a store's files, including partly written ones, unless the block raises."""
    yield
    if directory:
        with suppress(OSError):
            for path in directory.glob(FILE_PATTERN):
                path.unlink()
            directory.rmdir()


@dataclass
class Checkpointer:
    """Saves and resumes one training run.

    Attributes:
        name: The run's name in messages.
        store: None if this process keeps no checkpoints.
        fit: Trains indefinitely from a state, and draws only from `rng`.
        rng: The generator that shuffles the batches.
        get_params: Maps a state to the parameters to score with.
        broadcast: Returns the main process's bytes in every process.
    """

    name: str
    store: CheckpointStore | None
    fit: Callable[[TrainState], Epochs]
    rng: np.random.RandomState
    get_params: Callable[[TrainState], PyTree]
    broadcast: Callable[[bytes], bytes] = lambda content: content

    def iter_epochs(self, initial_state: TrainState) -> Generator[Epoch]:
        """Yield every epoch from the first: replayed where it was saved, and otherwise trained.

        The first epoch is always trained. Its result identifies the checkpoint, so that a change
        to any setting, function, label or device starts a new run.
        """
        epochs = self.fit(initial_state)
        state, metrics = next(epochs)
        first_epoch = self._create_epoch(state, metrics)
        yield first_epoch
        store = self.store
        if store and not all(map(_is_serializable, jax.tree.leaves(state))):
            store.warn_once("the state has a typed random key or a bfloat16 array")
            store = None
        get_key = cache(partial(_compute_key, self.name, state, first_epoch))
        state, saved_count = yield from self._replay(store, get_key, state, first_epoch)
        epochs = self.fit(state) if saved_count > 1 else epochs
        if store:
            yield from self._record(store, get_key, epochs, saved_count)
        else:
            yield from starmap(self._create_epoch, epochs)

    def _replay(
        self,
        store: CheckpointStore | None,
        get_key: Callable[[], str],
        state: TrainState,
        first_epoch: Epoch,
    ) -> Generator[Epoch, None, tuple[TrainState, int]]:
        """Yield the saved epochs after the first. Return the state after them, and its epoch."""
        saved_count = 1
        while True:
            content = store.read(get_key(), saved_count + 1) if store and store.had_files else b""
            if not (segment := _Segment.decode(self.broadcast(content))):
                return state, saved_count
            if saved_count == 1:
                log_warning(f"resuming {self.name} from its checkpoint")
            state = jax.device_put(segment.unflatten("state", state))
            for epoch in segment.iter_epochs(first_epoch):
                saved_count += 1
                self.rng.set_state(("MT19937", *epoch.rng_state))  # type: ignore[arg-type]
                yield epoch

    def _record(
        self, store: CheckpointStore, get_key: Callable[[], str], epochs: Epochs, saved_count: int
    ) -> Generator[Epoch]:
        """Yield `epochs`, which follow `saved_count` saved ones, and write them at intervals."""
        pending: list[Epoch] = []
        last_write_time = time.monotonic()
        try:
            for state, metrics in epochs:
                pending.append(epoch := self._create_epoch(state, metrics))
                if store.is_write_due(last_write_time):
                    store.write(get_key(), saved_count + 1, _encode(pending, state))
                    saved_count, pending = saved_count + len(pending), []
                    last_write_time = time.monotonic()
                yield epoch
        except GeneratorExit:  # This run has ended, but the command may still be interrupted.
            if pending and store.is_write_due(store.start_time) and store.directory.is_dir():
                store.write(get_key(), saved_count + 1, _encode(pending, state))

    def _create_epoch(self, state: TrainState, metrics: dict[str, float]) -> Epoch:
        return Epoch(self.get_params(state), metrics, tuple(self.rng.get_state())[1:])


@dataclass
class _Segment:
    """Consecutive epochs, and the state after the last: the content of one file."""

    arrays: dict[str, np.ndarray]

    @classmethod
    def decode(cls, content: bytes) -> _Segment | None:
        """Return None if `content` is empty or corrupt. The archive has checksums."""
        with (
            suppress(EOFError, OSError, ValueError, RuntimeError, zipfile.BadZipFile),
            np.load(io.BytesIO(content)) as archive,
        ):
            return cls(dict(archive))
        return None

    def iter_epochs(self, template: Epoch) -> Iterator[Epoch]:
        stacked = self.unflatten("epochs", template)
        for index in range(len(self.arrays["epochs0"])):
            # A copy, so that the best model does not keep the whole segment in memory.
            epoch = jax.tree.map(lambda array, index=index: array[index].copy(), stacked)
            metrics = {name: float(epoch.metrics[name]) for name in template.metrics}
            yield epoch._replace(metrics=metrics)

    def unflatten(self, prefix: str, template: PyTree) -> PyTree:
        template_leaves, structure = jax.tree.flatten(template)
        leaves = [self.arrays[f"{prefix}{index}"] for index in range(len(template_leaves))]
        return jax.tree.unflatten(structure, leaves)


def _encode(epochs: Sequence[Epoch], state: TrainState) -> bytes:
    trees = {"epochs": jax.tree.map(lambda *arrays: np.stack(arrays), *epochs), "state": state}
    arrays: dict[str, Any] = {
        f"{prefix}{index}": leaf
        for prefix, tree in trees.items()
        for index, leaf in enumerate(jax.tree.leaves(tree))
    }
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def _compute_key(name: str, state: TrainState, epoch: Epoch) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves((state, epoch)):
        digest.update(np.asarray(leaf).tobytes())
    return f"{name} {digest.hexdigest()}"


def _is_serializable(leaf: Any) -> bool:
    """NumPy's files cannot hold typed random keys or bfloat16."""
    return isinstance(leaf.dtype, np.dtype) and leaf.dtype.kind in "biuf"
