"""`server` and `client`: on a transport in memory, and once on Flower, on the loopback address."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import hw3
from experiments.clicks import federated, settings, studies
from experiments.clicks.flower import runtime, server
from experiments.clicks.flower.client import Client
from experiments.clicks.flower.protocol import ExchangeResult, Payload, create_request
from experiments.errors import InputError
from query import Queries, load_queries

needs_flower = pytest.mark.skipif(not importlib.util.find_spec("flwr"), reason="needs flwr")

CLIENT_KILLED_IN_ROUND_2 = """
import os, signal
from experiments import cli
from experiments.clicks.flower.client import Client
respond = Client.respond
Client.respond = lambda self, request: (
    os.kill(os.getpid(), signal.SIGKILL) if self.round_count else respond(self, request)
)
cli.run_system("clicks")
"""


class FakeTransport:
    """Calls clients directly. `before_round` maps a round to a function that runs at its start."""

    def __init__(self):
        self.clients, self.before_round, self.errors, self.stopped = {}, {}, [], []
        self.lost_replies = set()  # Of (node, round); each is lost once.

    def __call__(self, requests):
        replies = {}
        for node, request in requests.items():
            round_number = json.loads(request.text).get("round")
            self.before_round.pop(round_number, lambda: None)()
            with suppress(KeyError):
                try:
                    replies[node] = self.clients[node].respond(request)
                except InputError as error:
                    self.errors.append(str(error))
                    del self.clients[node]
                if replies[node] is None:
                    self.stopped.append(self.clients.pop(node))
                if (node, round_number) in self.lost_replies:
                    self.lost_replies.remove((node, round_number))
                    del replies[node]
        return ExchangeResult(list(self.clients), replies)


@pytest.fixture
def transport(monkeypatch):
    def run_server(ranker, address, timeout):
        return server.Server(ranker, fake, timeout).train_model()

    fake = FakeTransport()
    monkeypatch.setattr(server, "POLL_INTERVAL", 0)
    monkeypatch.setattr(server, "run_server", run_server)
    return fake


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def run_server(run_clicks, model_path):
    def run(*flags, status=0):
        defaults = ["--model", model_path, "--rounds", 20, "--timeout", 0.2, "--json"]
        return run_clicks("server", *defaults, *flags, status=status)

    return run


@pytest.fixture(scope="module")
def partitions(folds):
    """The training queries of each of two simulated clients."""
    queries = load_queries(folds / "Fold1/train.txt").values()
    return [Queries.of(queries[number::2]) for number in range(2)]


@pytest.fixture
def create_client(partitions):
    def create(number, max_pages=None, **options):
        return Client(partitions[number].to_dataset(), options, number, 0, max_pages)

    return create


def assert_matches_simulation(model_path, folds, algorithm="fpdgd", **options):
    options = {"clients": 2, "rounds": 20} | options
    [run] = studies.federated(folds, algorithm, fold=1, **options).folds
    weights = hw3.load_model(model_path).params["W1"]
    np.testing.assert_allclose(weights, run.model.params["W1"], rtol=1e-3, atol=1e-6)
    assert weights.all()


def create_train_request(round_number, algorithm="fpdgd", **options):
    plan = {"algo": algorithm, "options": options, "feature_count": 5, "schema": None}
    return create_request("train", np.zeros(6, np.float32), round=round_number, plan=plan)


def test_clients_match_simulation(run_server, transport, create_client, folds, model_path):
    transport.clients = {7: create_client(1), 8: create_client(0), 9: create_client(0)}
    run_server("--clip", 0.2)
    assert [client.round_count for client in transport.stopped] == [20, 20, 0]
    assert_matches_simulation(model_path, folds, clip=0.2)
    assert 0.15 < np.linalg.norm(hw3.load_model(model_path).params["W1"]) <= 0.2


def test_client_privacy_option_overrides_server(
    run_server, transport, create_client, folds, model_path, monkeypatch
):
    monkeypatch.setattr(federated.Clients, "refresh_privacy_entropy", lambda clients: clients)
    transport.clients = {number: create_client(number, truth=0.5) for number in range(2)}
    run_server("--algo", "foltr-es")
    assert_matches_simulation(model_path, folds, "foltr-es", truth=0.5)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("fpdgd", {"clip": 0.2, "noise": 1}), ("foltr-es", {"truth": 0.5, "interactions": 100})],
)
def test_seed_does_not_determine_privacy_noise(create_client, algorithm, options):
    request = create_train_request(1, algorithm, **options)
    *first_seeds, first = create_client(0).respond(request).arrays
    *second_seeds, second = create_client(0).respond(request).arrays
    assert first_seeds == second_seeds  # The perturbation of foltr-es is public, and stays seeded.
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"truth": 0.5}, "truth is not a setting of fpdgd"), ({"max_pages": 79}, "plans 80 pages")],
)
def test_client_rejects_plan(run_server, transport, create_client, model_path, options, message):
    transport.clients = {0: create_client(0, **options)}
    assert "no client sent a valid update in round 1" in run_server("--clients", 1, status=2).err
    assert message in transport.errors[0]
    assert not model_path.exists()


def test_client_runs_each_planned_round_once(create_client):
    client, options = create_client(0), {"clip": 0.2, "noise": 1}
    first = client.respond(create_train_request(2, rounds=3, **options))
    repeated = client.respond(create_train_request(2, rounds=3, **options))
    np.testing.assert_array_equal(first.arrays, repeated.arrays)  # It has no new noise to average.
    for round_number in (1, 4):
        with pytest.raises(InputError, match="covers each of 3 rounds once"):
            client.respond(create_train_request(round_number, rounds=100, **options))
    assert client.round_count == 1


@pytest.mark.parametrize(
    "request_", [None, Payload("{"), create_request("train", round=1, plan={"algo": "other"})]
)
def test_client_rejects_invalid_request(create_client, request_):
    with pytest.raises(InputError, match="the server sent an"):
        create_client(0).respond(request_)


def test_training_continues_until_client_rejoins(run_server, transport, create_client):
    transport.clients = {number: create_client(number) for number in range(2)}
    transport.before_round[4] = lambda: transport.clients.pop(1)
    transport.before_round[9] = lambda: transport.clients.update({2: create_client(1)})
    result = run_server("--clip", 0.2)
    assert "round 4 continues with 1 of 2 clients" in result.err
    assert "round 11 continues with 2 of 2 clients" in result.err
    assert result.json["settings"]["impressions"] == 4 * (20 + 3 + 10)


def test_round_is_repeated_if_every_reply_is_late(
    run_server, transport, create_client, folds, model_path
):
    transport.clients = {number: create_client(number) for number in range(2)}
    transport.lost_replies = {(0, 5), (1, 5)}
    assert "round 5 has no client" in run_server("--clip", 0.2).err
    assert_matches_simulation(model_path, folds, clip=0.2)


@pytest.mark.parametrize("weights", [np.full((1, 6), np.nan), np.zeros((2, 6))])
def test_invalid_update_drops_client(run_server, transport, create_client, weights):
    transport.clients = {number: create_client(number) for number in range(2)}
    invalid_reply = Payload("{}", [np.float32(weights)])
    transport.before_round[2] = lambda: setattr(
        transport.clients[1], "respond", lambda request: invalid_reply
    )
    assert run_server("--clip", 0.2).json["settings"]["impressions"] == 4 * (20 + 1)


def test_server_saves_model_after_losing_last_client(
    run_server, transport, create_client, folds, model_path
):
    transport.clients = {number: create_client(number) for number in range(2)}
    transport.before_round[21] = transport.clients.clear
    result = run_server("--clip", 0.2, "--rounds", 30, status=2)
    assert "training stopped after 20 of 30 rounds" in result.err
    assert hw3.load_model(model_path).settings["completed_rounds"] == 20
    assert_matches_simulation(model_path, folds, clip=0.2)


def test_server_limits_clients(run_server):
    assert "at most 100 on Flower" in run_server("--clients", 101, status=2).err


def test_defaults_are_local(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.setenv("no_proxy", "example.test")
    environment = runtime.create_environment(tmp_path, "relay", is_local=False)
    assert environment["FLWR_TELEMETRY_ENABLED"] == "0"
    assert environment["FLWR_DISABLE_UPDATE_CHECK"] == "1"
    assert environment["no_proxy"] == "127.0.0.1,example.test"
    assert settings.ConnectionSettings().address.startswith("127.0.0.1:")


def test_frozen_import_path_ignores_new_directory(run_python, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/module.py").touch()
    (tmp_path / "json.py").touch()
    code = f"""
import importlib.util, sys
from experiments.clicks.flower.guards import freeze_import_path
freeze_import_path()
sys.path.insert(0, {str(tmp_path)!r})
import json.decoder
print(importlib.util.find_spec("package"))
"""
    assert run_python("-c", code).stdout == "None\n"


def test_guards_end_process_whose_main_thread_returned(root, tmp_path):
    code = f"""
import threading
from experiments.clicks.flower import guards
guards.SHUTDOWN_TIMEOUT = 0
guards.install_guards({str(tmp_path)!r})
threading.Thread(target=threading.Event().wait).start()
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=root, stdin=subprocess.PIPE) as process:
        assert process.wait(timeout=60) == 1


@pytest.fixture
def reserved_socket():
    """Hold a free port, without listening on it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved


@pytest.fixture
def address(reserved_socket):
    return f"127.0.0.1:{reserved_socket.getsockname()[1]}"


def test_server_reports_port_in_use(run_server, reserved_socket, address):
    reserved_socket.listen()
    assert "in use" in run_server("--address", address, status=2).err


@needs_flower
def test_client_reports_connection_timeout(run_clicks, address, folds):
    flags = ["--data", folds / "Fold1/test.txt", "--address", address, "--timeout", 0.1]
    assert "no server responded" in run_clicks("client", *flags, status=2).err


def find_marked_processes(marker):
    """Return the ids of the processes that were started with `marker` in their environment."""
    process_ids = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            process_ids += [path.parent.name] * (marker.encode() in path.read_bytes())
    return process_ids


@needs_flower
@pytest.mark.skipif(sys.platform != "linux", reason="lists processes in /proc")
def test_killed_client_rejoins_on_flower(
    run_server, reserved_socket, address, root, folds, model_path, monkeypatch
):
    data = folds / "Fold1/train.txt"

    def kill_and_restart_client():
        flags = ["--data", data, "--address", address, "--seed", 0, "--number", 0, "--timeout", 300]
        command = [sys.executable, "-c", CLIENT_KILLED_IN_ROUND_2, "client", *map(str, flags)]
        killed = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
        client = Client(load_queries(data).to_dataset(), {}, number=0, seed=0)
        client.run(address, timeout=300)
        return killed, client.round_count

    marker = f"{os.getpid()}-{time.time_ns()}"
    monkeypatch.setenv("HW3_TEST_MARKER", marker)
    with socket.socket() as proxy, ThreadPoolExecutor(1) as pool:
        proxy.bind(("127.0.0.1", 0))  # It does not listen, so a request through it would fail.
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        reserved_socket.close()
        clients = pool.submit(kill_and_restart_client)
        flags = ["--address", address, "--clients", 1, "--rounds", 2, "--timeout", 300]
        result = run_server(*flags, "--clip", 0.2)
        killed, round_count = clients.result()
    assert (killed.returncode, round_count) == (-9, 1)
    assert "round 2 has no client" in result.err
    assert "deprecated" not in (result.err + killed.stderr).lower()
    assert_matches_simulation(model_path, folds, clients=1, rounds=2, clip=0.2)
    assert not find_marked_processes(marker)
