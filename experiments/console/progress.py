"""Progress bars."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(total: int, unit: str) -> Iterator[Callable[[int, str], None]]:
    """Draw a progress bar if stderr is a terminal and tqdm is installed.

    Args:
        total: The number of steps.
        unit: The name of one step, such as "epoch".

    Yields:
        A function `advance(step_count, status)`.
    """
    if not sys.stderr.isatty() or not importlib.util.find_spec("tqdm"):
        yield lambda step_count, status: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=unit, leave=False, dynamic_ncols=True) as bar:

        def advance(step_count: int, status: str) -> None:
            bar.set_postfix_str(status, refresh=False)
            bar.update(step_count)

        yield advance
