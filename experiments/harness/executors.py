"""Runs independent jobs on threads, or on the workers of a Dask scheduler."""

import logging
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from functools import partial
from itertools import batched
from typing import Any

from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.training.compiling import count_cores
from experiments.training.stacking import RunStack, is_stacking_enabled
from experiments.version import compute_homework_digest, get_versions

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 15  # How long a cluster may have no workers.

type JobFunction[Job, Result] = Callable[[Job, Callable[[], None]], Result]


def execute_jobs[Job, Result](
    work: JobFunction[Job, Result],
    jobs: Sequence[Job],
    scheduler: str | None = None,
    report_epoch: Callable[[Job], None] = lambda job: None,
    stack_size: int = 0,
) -> Generator[Result]:
    """Run `work(job, on_epoch_end)` for all jobs in parallel.

    Args:
        work: It should call `on_epoch_end()` after each epoch, which raises after a cancellation.
        jobs: The jobs. They must not depend on each other.
        scheduler: The address of a Dask scheduler. By default, the jobs run on threads.
        report_epoch: On threads, it is called with the job after each of its epochs.
        stack_size: How many jobs may train as one program, if stacking is enabled.

    Returns:
        A generator of the results, in order of completion. Closing it cancels the other jobs.
    """
    if scheduler and jobs:
        return _execute_on_dask(work, jobs, scheduler)
    stack_size = min(stack_size, len(jobs))
    if stack_size > 1 and is_stacking_enabled():
        return _execute_in_stacks(work, jobs, report_epoch, stack_size)
    # The remainder gets extra threads, so that no core idles: 5 jobs on 2 cores run as 3, then 2.
    return _execute_on_threads(work, jobs, report_epoch, count_cores() + len(jobs) % count_cores())


def _execute_in_stacks[Job, Result](
    work: JobFunction[Job, Result],
    jobs: Sequence[Job],
    report_epoch: Callable[[Job], None],
    max_size: int,
) -> Generator[Result]:
    def run_in_stack(stack: RunStack, job: Job, on_epoch_end: Callable[[], None]) -> Result:
        with stack.join():
            return work(job, on_epoch_end)

    stack_count = -(-len(jobs) // max_size)
    for members in batched(jobs, -(-len(jobs) // stack_count), strict=False):
        stacked_work = partial(run_in_stack, RunStack(len(members)))
        yield from _execute_on_threads(stacked_work, members, report_epoch, len(members))


def _execute_on_threads[Job, Result](
    work: JobFunction[Job, Result],
    jobs: Sequence[Job],
    report_epoch: Callable[[Job], None],
    thread_count: int,
) -> Generator[Result]:
    """Compiled code releases the GIL, so threads run in parallel."""
    cancelled = threading.Event()

    def on_epoch_end(job: Job) -> None:
        if cancelled.is_set():
            raise CancelledError
        report_epoch(job)

    pool = ThreadPoolExecutor(thread_count)
    try:
        futures = [pool.submit(work, job, partial(on_epoch_end, job)) for job in jobs]
        for future in as_completed(futures):
            yield future.result()
    finally:
        cancelled.set()
        pool.shutdown(wait=False, cancel_futures=len(jobs) > thread_count)  # A stack waits for all.


def _execute_on_dask[Job, Result](
    work: JobFunction[Job, Result], jobs: Sequence[Job], address: str
) -> Generator[Result]:
    """Workers need hw3 installed, but not the data, which is serialized with `work`."""
    distributed = import_extra("distributed", "dask")
    from distributed.versions import VersionMismatchWarning

    # Failures are reported as one InputError instead.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot connect to a Dask scheduler at {address} ({error})") from None
    job_error = None
    with client, client.as_current():
        try:
            _wait_for_workers(client, address)
            validated_workers = _validate_versions(client)
            # Unlike scattered data, the result of a task is recomputed if its worker dies.
            remote_work = client.submit(lambda: work, pure=False)
            pending = {client.submit(_run_remote_job, remote_work, job, pure=False) for job in jobs}
            while pending:
                try:
                    finished, pending = distributed.wait(pending, 1, "FIRST_COMPLETED")
                except TimeoutError:
                    finished = ()
                    _wait_for_workers(client, address)
                if not client.nthreads().keys() <= validated_workers:  # A worker has joined.
                    validated_workers = _validate_versions(client)
                for result in (future.result() for future in finished):
                    if isinstance(result, OSError):
                        job_error = result
                        raise result
                    yield result
        except (CancelledError, distributed.CancelledError, OSError) as error:
            if error is job_error:
                raise
            raise InputError(f"lost the connection to the Dask scheduler at {address}") from None
        except distributed.KilledWorker:
            raise InputError(
                "a job crashed every Dask worker that ran it; they may be out of memory"
            ) from None


def _run_remote_job[Job, Result](work: JobFunction[Job, Result], job: Job) -> Result | OSError:
    """Return the job's own `OSError`. If it were raised, it would look like a connection error."""
    try:
        return work(job, lambda: None)
    except OSError as error:
        return error


def _wait_for_workers(client: Any, address: str) -> None:
    if client.status != "running":
        raise ConnectionError
    if client.nthreads():
        return
    log_warning(f"waiting {WORKER_TIMEOUT_SECONDS} s for a worker to join {address}")
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        raise InputError(
            f"{address} has no workers; start one with: dask worker {address}"
        ) from None


def _validate_versions(client: Any) -> set[str]:
    """Raise `InputError` unless the cluster has our versions. Return the workers' addresses."""
    # Bytecode crashes another Python version. Unlike `client.run`, this request sends no code.
    cluster, python_version = client.get_versions(), "{}.{}".format(*sys.version_info)
    nodes = {f"worker {address}": versions for address, versions in cluster["workers"].items()}
    for node, versions in (nodes | {"scheduler": cluster["scheduler"]}).items():
        node_version = ".".join(versions["packages"]["python"].split(".")[:2])
        if node_version != python_version:
            raise InputError(
                f"the {node} has Python {node_version}, expected {python_version}; restart it "
                f"with Python {python_version}"
            )

    # A nested function is serialized by value, so it also runs on a worker that lacks hw3.
    def get_worker_versions() -> dict[str, str]:
        from experiments import version

        return version.get_versions() | {"hw3.py": version.compute_homework_digest()}

    expected, workers = get_versions(), list(cluster["workers"])
    if "hw3" in sys.modules:  # Its functions are then sent by name, so workers run their own copy.
        expected |= {"hw3.py": compute_homework_digest()}
    replies = client.run(get_worker_versions, workers=workers, on_error="return")
    for worker, actual in replies.items():
        if isinstance(actual, OSError):  # The worker has died.
            continue
        if isinstance(actual, Exception):
            raise InputError(f"the worker {worker} does not have hw3 {expected['hw3']} installed")
        for name in expected:
            if actual.get(name) != expected[name]:
                raise InputError(
                    f"the worker {worker} has {name} {actual.get(name)}, expected {expected[name]}"
                )
    return set(workers)
