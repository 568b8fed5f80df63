"""Jobs on a Dask cluster. Every scheduler and worker runs on the loopback address."""

import json
import os
import socket
import subprocess
import threading

import pytest

from experiments.harness import executors

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def cluster(monkeypatch):
    """A scheduler without workers."""
    monkeypatch.setattr(executors, "WORKER_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT_SECONDS", 1)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with (
        # Closing the cluster connects to the scheduler, even if a test has stopped it.
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        distributed.LocalCluster(n_workers=0, processes=False, silence_logs=50, **options) as local,
    ):
        yield local


@pytest.fixture
def get_error(run_cli, folds):
    def run(address):
        return run_cli("--data", folds, "--epochs", 1, "--scheduler", address, status=2).err

    return run


def test_reports_unreachable_scheduler(get_error, monkeypatch):
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{not_listening.getsockname()[1]}"
        assert "cannot connect to a Dask scheduler" in get_error(address)


def test_reports_cluster_without_workers(get_error, cluster):
    assert "has no workers; start one with" in get_error(cluster.scheduler_address)


def test_rejects_worker_of_another_version(get_error, cluster, monkeypatch):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    versions = executors.get_versions()
    monkeypatch.setattr(executors, "get_versions", lambda: versions | {"hw3": "0.0.1"})
    assert f"has hw3 {versions['hw3']}, expected 0.0.1" in get_error(cluster.scheduler_address)


def test_rejects_worker_with_another_hw3_file(get_error, cluster, monkeypatch):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    monkeypatch.setattr(executors, "compute_homework_digest", lambda: "edited")
    assert "has hw3.py" in get_error(cluster.scheduler_address)


def test_rejects_other_python_before_sending_code(get_error, cluster, monkeypatch):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    [worker] = cluster.workers.values()
    worker.handlers["versions"] = lambda packages: {"packages": {"python": "3.99.1.final.0"}}
    for method in ("run", "submit"):
        monkeypatch.delattr(distributed.Client, method)
    assert "has Python 3.99, expected 3." in get_error(cluster.scheduler_address)


def test_job_error_is_not_reported_as_lost_connection(cluster, tmp_path):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    results = executors.execute_jobs(
        lambda path, on_epoch_end: path.read_text(),
        [tmp_path / "absent"],
        cluster.scheduler_address,
    )
    with pytest.raises(FileNotFoundError, match="absent"):
        list(results)


def test_reports_lost_scheduler(get_error, cluster, monkeypatch):
    monkeypatch.setattr(executors, "WORKER_TIMEOUT_SECONDS", 20)
    wait_for_workers = executors._wait_for_workers
    shutdown = threading.Timer(0.2, cluster.sync, [cluster.scheduler.close])

    def wait_during_shutdown(*args):
        shutdown.start()
        wait_for_workers(*args)

    monkeypatch.setattr(executors, "_wait_for_workers", wait_during_shutdown)
    assert "lost the connection" in get_error(cluster.scheduler_address)
    shutdown.join()


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
def test_results_equal_local_ones_after_a_worker_dies(
    run_cli, start_python, wait_until, folds, tmp_path
):
    def count_finished_runs():
        return len(list(out.glob("*/*/history.json")))

    scheduler_file, out = tmp_path / "scheduler.json", tmp_path / "out"
    flags = ["--host", "127.0.0.1", "--scheduler-file", scheduler_file, "--no-dashboard"]
    flags += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["-m", "dask", "worker", *flags, "--no-nanny", "--nthreads", 1]
    options = ["--data", folds, "--epochs", 20, "--patience", 0, "--seeds", 4, "--json"]
    options += ["--hidden", 8]
    with (
        start_python("-m", "dask", "scheduler", *flags, "--port", 0, output=subprocess.DEVNULL),
        start_python(*worker, output=subprocess.DEVNULL) as first_worker,
    ):
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        with start_python("hw3.py", *options, "--scheduler", address, "--out", out) as client:
            wait_until(lambda: count_finished_runs() or client.poll() is not None)
            # Until now, only the first worker has the data.
            with start_python(*worker, output=subprocess.DEVNULL):
                wait_until(lambda: count_finished_runs() >= 5)
                first_worker.kill()
                assert count_finished_runs() < 20
                stdout, stderr = client.communicate(timeout=120)
    assert client.returncode == 0, stderr
    assert json.loads(stdout)["results"] == json.loads(run_cli(*options).out)["results"]
