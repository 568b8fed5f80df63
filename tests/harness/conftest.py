import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from experiments.analysis import plots


@pytest.fixture(autouse=True)
def stub_plots(monkeypatch):
    """Rendering takes most of a small experiment's time, and has its own tests."""

    def render_plots(result):
        names = [f"figures/curves-{algo}.png" for algo in result.algorithms]
        return [plots.Plot("training", name, "", b"png") for name in names]

    monkeypatch.setattr(plots, "render_plots", render_plots)


@pytest.fixture(scope="session")
def start_python(root):
    """Start `python ARGS...` in the project's root, and kill it at the end of the block."""

    @contextmanager
    def start(*args, output=subprocess.PIPE):
        command = [sys.executable, *map(str, args)]
        with subprocess.Popen(
            command, cwd=root, stdout=output, stderr=output, text=True
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition, timeout_seconds=120):
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait
