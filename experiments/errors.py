"""Errors that the command line reports in one line, and helpers for their messages.

Any other exception is a bug, and prints its traceback.
"""

import errno
import re
from collections.abc import Iterable, Sequence

# XLA, C++ libraries and threads have no exception type for it.
_OUT_OF_MEMORY_PATTERN = (
    "(?i)out of memory|bad.alloc|(can't|cannot|failed to) allocate|can't start new thread"
)


class InputError(ValueError):
    """An invalid file, option or argument. Commands exit with status 2."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed. Commands exit with status 2."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error`, or an exception that led to it, is a failed allocation."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    quotes_user_text = isinstance(error, InputError | OSError)
    if not quotes_user_text and re.search(_OUT_OF_MEMORY_PATTERN, str(error)):
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and is_out_of_memory(cause)


def format_names(names: Sequence[str], max_count: int = 60) -> str:
    """Return the first `max_count` names, quoted, and the number of omitted ones."""
    omitted = f", and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(repr(name[:40]) for name in names[:max_count]) + omitted


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return " (did you mean X?)" for the closest of `known_names`, or "" if none is close."""
    import difflib

    matches = difflib.get_close_matches(name, list(known_names), 1)
    return f" (did you mean {matches[0]}?)" if matches else ""
