"""`train --coordinator`, with real processes on the loopback address."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

import hw3
from experiments.data.scaling import Scaling
from experiments.training import Part
from experiments.training.sharding import Shard

TIMEOUT_SECONDS = 200

# This hw3 checkpoints after every epoch. With HW3_TEST_PAUSE, it stops responding in epoch 5.
SCRIPT = """
import os, time
from dataclasses import replace
import hw3
from experiments.training import checkpoint

checkpoint.INITIAL_DELAY_SECONDS = checkpoint.MIN_INTERVAL_SECONDS = 0
checkpoint.INTERVAL_FRACTION = 0

def train_and_choose(ranker, train, vali):
    epochs = iter(range(1, 100))
    def pause():
        if next(epochs) == 5 and "HW3_TEST_PAUSE" in os.environ:
            time.sleep(600)
    return hw3.train_and_choose(ranker, replace(train, on_epoch_end=pause), vali)

replace(hw3.WORKBENCH, train_and_choose=train_and_choose).main()
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def start_processes(root, monkeypatch):
    """Start one process for each argument list. The last one may pause."""
    with ExitStack() as stack:

        def start(*argument_lists, pauses=False):
            processes, address = [], f"127.0.0.1:{find_free_port()}"
            for index, arguments in enumerate(argument_lists):
                with monkeypatch.context() as patch:
                    if pauses and index == len(argument_lists) - 1:
                        patch.setenv("HW3_TEST_PAUSE", "1")
                    group = ["--coordinator", address, "--process-count", 2, "--process-id", index]
                    command = [sys.executable, "-c", SCRIPT, *map(str, [*arguments, *group])]
                    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
                    process = subprocess.Popen(command, cwd=root, text=True, **streams)
                stack.enter_context(process)
                stack.callback(process.kill)
                processes.append(process)
            return processes

        yield start


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_two_processes_resume_after_kill_and_match_one_process(
    start_processes, run_cli, folds, tmp_path
):
    data = [folds / "Fold1/train.txt", "--vali", folds / "Fold1/vali.txt"]
    options = ["--algo", "hard-negatives", "--batch-queries", 4, "--epochs", 8]  # It draws noise.
    command = ["train", *data, *options, "--json", "--model", tmp_path / "actual.npz"]
    main, worker = start_processes(command, command, pauses=True)
    wait_until(lambda: list(tmp_path.glob(".*/*-5.checkpoint")) or main.poll() is not None)
    worker.kill()
    _, error = main.communicate(timeout=TIMEOUT_SECONDS)
    assert main.returncode == 2 and "lost the connection" in error and "Traceback" not in error

    processes = start_processes(command, command)
    outputs = [process.communicate(timeout=TIMEOUT_SECONDS) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert all("resuming" in error for _, error in outputs)
    assert outputs[1][0] == ""

    expected_output = run_cli(*command[:-1], tmp_path / "expected.npz").out
    assert json.loads(outputs[0][0])["settings"] == json.loads(expected_output)["settings"]
    actual, expected = (hw3.load_model(tmp_path / f"{name}.npz") for name in ("actual", "expected"))
    for name in ("W1", "b1", "W2"):  # A pairwise loss leaves only rounding noise in b2's gradient.
        np.testing.assert_allclose(actual.params[name], expected.params[name], atol=1e-5)


def test_processes_with_different_options_both_exit(start_processes, folds, tmp_path):
    command = ["train", folds / "Fold1/train.txt", "--model", tmp_path / "model.npz", "--seed"]
    for process in start_processes([*command, 1], [*command, 2]):
        _, error = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == 2
        assert "process 1 and process 0 differ in their options" in error


def test_shards_partition_the_queries_and_share_no_features(make_queries):
    part = Part.of(make_queries(), Scaling(5)).select(np.random.default_rng(0).permutation(30)[:20])
    shards = [Shard(part, type("Group", (), {"count": 3, "index": k})) for k in range(3)]
    assert sorted(qid for shard in shards for qid in shard.part.qids) == sorted(part.qids)
    first, second, third = (shard.part.dataset.features for shard in shards)
    assert np.shares_memory(first, part.dataset.features)
    assert not np.shares_memory(first, second) and not np.shares_memory(second, third)


def test_large_shard_is_aligned_view(make_queries, monkeypatch):
    monkeypatch.setattr("experiments.training.sharding.MAX_PADDED_CELLS", 0)
    part = Part.of(make_queries(), Scaling(5))
    for index in range(3):
        shard = Shard(part, type("Group", (), {"count": 3, "index": index}))
        assert shard.part.qids == part.qids[10 * index : 10 * index + 10]
        assert shard.part.dataset.features.ctypes.data % 64 == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--coordinator 127.0.0.1:1", "pass all of"),
        ("--coordinator 127.0.0.1 --process-count 2 --process-id 0", "must be HOST:PORT"),
        ("--coordinator 127.0.0.1:{port} --process-count 2 --process-id 2", "must be below"),
        ("--coordinator 127.0.0.1:{port} --process-count 2 --process-id 0", "cannot listen on"),
    ],
)
def test_invalid_process_options_are_rejected(options, message, run_cli, folds, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = options.format(port=server.getsockname()[1]).split()
        command = ["train", folds / "Fold1/train.txt", "--model", tmp_path / "model.npz"]
        assert message in run_cli(*command, *arguments, status=2).err
