"""The process that starts a worker for each request: python -m experiments.grading.execution.server

It reads a JSON `Request` from each line of stdin, and answers with a line that has the worker's
messages and exit status. On Linux the workers are forks, so JAX is imported only once. The server
runs no student's code and no JAX computation, so it has no threads when it forks.
"""

import importlib
import json
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import wait

from experiments.grading.execution.worker import EXIT_TIMEOUT, Request, run_worker

# What the starter and the checks import. None of them may compute with JAX on import.
PRELOADED_MODULES = (
    "experiments.cli.unfinished",
    "experiments.grading.checks.experiment_step",
    "experiments.grading.checks.lambda_loss",
)


def handle_request(request: Request) -> tuple[list[object], int]:
    """Run one worker. Return its messages and exit status, which is `EXIT_TIMEOUT` if it blocks."""
    if request.imports_jax:
        for name in PRELOADED_MODULES:
            importlib.import_module(name)
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run_worker, args=(request, sender))  # type: ignore[attr-defined]
    process.start()
    sender.close()
    messages = []
    with receiver, suppress(EOFError, OSError, ValueError):  # The last message may be truncated.
        while receiver in (ready := wait([receiver, process.sentinel], request.wall_timeout)):
            messages.append(json.loads(receiver.recv_bytes()))
    if ready:
        process.join(request.wall_timeout)
    exit_status = process.exitcode
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)  # The processes that it started.
    process.kill()
    process.join()
    return messages, EXIT_TIMEOUT if exit_status is None else exit_status


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(handle_request(Request(**json.loads(line)))), flush=True)
