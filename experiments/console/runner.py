"""Runs a command, and maps its exceptions to one-line messages and exit statuses."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NoReturn

from experiments.console.log import log_error
from experiments.errors import InputError, MissingExtraError, is_out_of_memory

EXIT_DIVERGED, EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 130, 141

# The options that a command's memory grows with.
SIZE_OPTIONS = (
    *("hidden", "batch_queries", "members", "width", "list_length", "pages", "clients", "centres"),
    *("batch_size", "batch_classes", "max_words", "size", "depth", "jobs"),
)


def configure_process() -> None:
    """Make Ctrl-C exit immediately, and let stdout print any character. For command lines only.

    No cleanup is needed on exit, because all writes are atomic.
    """
    atexit.register(gc.freeze)  # Collecting JAX's objects would delay every exit by 0.4 s.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_on_interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def run_command[T](
    command: Callable[[], T], in_main_thread: bool = False, option_names: Collection[str] = ()
) -> T:
    """Return `command()`, or exit: with 2 for bad input, 1 for divergence and 130 for Ctrl-C.

    Args:
        command: The function to run.
        in_main_thread: Whether it must run in the calling thread.
        option_names: The command's options. If memory runs out, the message suggests some of them.
    """
    try:
        result = command() if in_main_thread else _run_in_worker_thread(command)
        sys.stdout.flush()
        return result
    except KeyboardInterrupt:
        _exit_on_interrupt()
    except FloatingPointError as error:
        log_error(str(error))
        sys.exit(EXIT_DIVERGED)
    except Exception as error:
        if _is_broken_pipe(error):
            os._exit(EXIT_BROKEN_PIPE)
        if is_out_of_memory(error):
            log_error(_describe_out_of_memory(error, option_names))
        elif isinstance(error, OSError) and error.filename:
            log_error(f"{error.filename}: {error.strerror}")
        elif isinstance(error, InputError | OSError | MissingExtraError):
            log_error(str(error))
        else:
            raise
        sys.exit(EXIT_BAD_INPUT)


def _describe_out_of_memory(error: Exception, option_names: Collection[str]) -> str:
    flags = [f"--{name.replace('_', '-')}" for name in SIZE_OPTIONS if name in option_names]
    remedies = [f"lower one of {', '.join(flags)}"] if flags else []
    if "fold" in option_names:
        remedies.append("run one fold at a time with --fold")
    remedies.append("lower the number of rows or features in the input")
    detail = "" if isinstance(error, InputError) else str(error).partition("\n")[0][:200]
    return f"out of memory{detail and f' ({detail})'}; {', or '.join(remedies)}"


def _exit_on_interrupt(*_: object) -> NoReturn:
    os.write(2, b"\ninterrupted\n")
    os._exit(EXIT_INTERRUPTED)  # Compiled code is uninterruptible, so do not join its threads.


def _run_in_worker_thread[T](command: Callable[[], T]) -> T:
    """Keep the main thread free: only it handles signals, and not while in compiled code."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(command)
    pool.shutdown(wait=False)
    while not future.done():
        wait([future], timeout=0.1)  # On Windows, a wait without a timeout blocks signals.
    return future.result()


def _is_broken_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and not error.filename:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)
