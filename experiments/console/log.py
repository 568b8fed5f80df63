"""Diagnostics. They go to stderr, so that stdout holds only results."""

import sys


def log_info(message: str) -> None:
    """Print a status line."""
    clear_line = "\r\x1b[K" if sys.stderr.isatty() else ""  # Erases a progress bar.
    sys.stderr.write(f"{clear_line}{message}\n")


def log_warning(message: str) -> None:
    """Print a line about the data or the settings that the user should check."""
    log_info(f"note: {message}")


def log_error(message: str) -> None:
    """Print the reason why a command failed."""
    log_info(f"error: {message}")
