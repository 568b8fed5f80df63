"""What every Flower process does at startup, through `sitecustomize`. Standard library only."""

import os
import shutil
import signal
import sys
import threading
import time
from importlib.abc import PathEntryFinder
from pathlib import Path

SHUTDOWN_TIMEOUT = 5.0  # Seconds. A SuperNode needs a moment to tell the server that it leaves.


def install_guards(temporary_directory: Path) -> None:
    """Freeze the import path. When the command ends, delete `temporary_directory` and exit."""
    freeze_import_path()
    threading.Thread(target=_exit_at_end_of_input, args=[temporary_directory], daemon=True).start()
    threading.Thread(target=_exit_after_main_thread, daemon=True).start()


def freeze_import_path() -> None:
    """Import nothing from directories that are added to `sys.path` from now on.

    Flower unpacks the app that the other side sends, adds it to `sys.path`, and imports it. A
    server could then read a client's data, and anyone who reaches a server could run code on it.
    Our app is only a reference to `apps`, which each side imports from its own installation.
    """
    trusted_entries = set(sys.path)

    def find_untrusted_entry(entry: str) -> PathEntryFinder:
        if entry in trusted_entries or entry not in sys.path:  # The latter is a package's path.
            raise ImportError  # The next hook handles it.
        return _EmptyFinder()

    sys.path_hooks.insert(0, find_untrusted_entry)


class _EmptyFinder(PathEntryFinder):
    def find_spec(self, fullname: str, target: object = None) -> None:
        return None


def _exit_at_end_of_input(temporary_directory: Path) -> None:
    """Flower's processes inherit stdin, a pipe that closes even if the command is killed."""
    os.read(0, 1)
    shutil.rmtree(temporary_directory, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SHUTDOWN_TIMEOUT)
    os._exit(1)


def _exit_after_main_thread() -> None:
    """A SuperNode that gives up on its server returns, but leaves its HTTP thread running."""
    threading.main_thread().join()
    time.sleep(SHUTDOWN_TIMEOUT)
    os._exit(1)
