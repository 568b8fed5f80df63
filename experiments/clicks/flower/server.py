"""The server's side: it tracks which clients take part, and runs the rounds."""

import json
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
from jax.flatten_util import ravel_pytree

from experiments.clicks.federated import FederatedRanker, Updates
from experiments.clicks.flower.plan import Plan
from experiments.clicks.flower.protocol import ExchangeResult, NodeId, Payload, create_request
from experiments.clicks.flower.runtime import start_superlink
from experiments.console.log import log_warning
from experiments.console.progress import show_progress
from experiments.errors import InputError
from experiments.storage.model_file import Json
from experiments.training import Model
from experiments.training.early_stopping import raise_if_diverged
from experiments.training.step import TrainState

POLL_INTERVAL = 0.2  # Seconds.
MAX_ROUND_ATTEMPTS = 3  # A round in which no client responds is repeated with those that rejoin.

# Sends requests by node, without waiting for their replies.
type Exchange = Callable[[Mapping[NodeId, Payload]], ExchangeResult]


class ClientDescription(NamedTuple):
    """A client's reply to "describe"."""

    number: int
    feature_count: int
    schema: Json | None


class NoClientsError(InputError):
    """No client is left to train with."""


def run_server(ranker: FederatedRanker, address: str, timeout: float) -> Model:
    """Listen on `address`, HOST:PORT, and return the model of `Server.train_model`."""
    with start_superlink(address) as connection:
        log_warning(f"listening on {address} for {ranker.clients} clients")
        return Server(ranker, partial(_exchange_messages, connection), timeout).train_model()


def _exchange_messages(
    connection: Connection, requests: Mapping[NodeId, Payload]
) -> ExchangeResult:
    try:
        connection.send(requests)
        return connection.recv()
    except EOFError, OSError:
        raise NoClientsError("Flower's SuperLink or its ServerApp has stopped") from None


class Server:
    """Trains with up to `ranker.clients` clients at a time. Any others wait for a vacancy.

    Args:
        ranker: The algorithm and its settings.
        exchange: The transport.
        timeout: The seconds to wait for a client's update, or for a client when none is left.
    """

    def __init__(self, ranker: FederatedRanker, exchange: Exchange, timeout: float) -> None:
        self.ranker, self.exchange, self.timeout = ranker, exchange, timeout
        self._online: list[NodeId] = []
        self._joining: set[NodeId] = set()  # Their reply to "describe" is pending.
        self._joined: dict[NodeId, ClientDescription] = {}  # From the earliest to the latest.
        self._rejected: set[NodeId] = set()  # They sent an invalid reply.
        self._participants: list[NodeId] = []  # Those that sent an update in the latest round.

    def train_model(self) -> Model:
        """Wait for `ranker.clients` clients, train, and tell the clients to stop.

        Returns:
            The model. If every client was lost, its "completed_rounds" is below its "rounds".
        """
        try:
            model = self._run_rounds(self._wait_for_plan())
        except InputError, FloatingPointError:
            self._stop_clients()
            raise
        self._stop_clients()
        return model

    def _wait_for_plan(self) -> Plan:
        self._wait_until(lambda: len(self._joined) >= self.ranker.clients, np.inf)
        clients = list(self._joined.values())[: self.ranker.clients]
        if any(client.schema != clients[0].schema for client in clients):
            raise InputError("the clients' tables differ in their columns or categories")
        feature_count = max(client.feature_count for client in clients)
        return Plan.create(self.ranker, feature_count, clients[0].schema)

    def _run_rounds(self, plan: Plan) -> Model:
        ranker, scaling, completed_count = self.ranker, plan.create_scaling(), 0
        log_warning(ranker.describe_privacy(scaling.output_count))
        rng, run_clients = np.random.RandomState(ranker.seed), partial(self._run_clients, plan)
        try:
            with show_progress(ranker.rounds, "round") as advance:
                for stage in ranker.iter_rounds(run_clients, rng, scaling.output_count):  # noqa: B007
                    completed_count += 1
                    advance(1, ranker.name)
        except NoClientsError as error:
            if not completed_count:
                raise
            log_warning(str(error))
        params = {name: np.asarray(weights) for name, weights in stage.params.items()}
        raise_if_diverged(ranker.name, *params.values())
        metadata = {
            "impressions": stage.metrics["impressions"],
            "clients_left": len(self._participants),
            "completed_rounds": completed_count,
        }
        return Model(ranker.name, ranker.scorer, params, scaling, plan.options | metadata)

    def _run_clients(
        self, plan: Plan, state: TrainState, round_number: int
    ) -> tuple[Updates, float]:
        weights = np.asarray(ravel_pytree(state.params)[0])
        request = create_request("train", weights, round=round_number, plan=plan._asdict())
        previous_count = len(self._participants) or self.ranker.clients
        self._participants = []
        for _ in range(MAX_ROUND_ATTEMPTS):
            if not self._wait_until(lambda: bool(self._joined), self.timeout):
                break
            if updates := self._collect_updates(request, len(weights)):
                self._participants = list(updates)
                if len(updates) != previous_count:
                    counts = f"{len(updates)} of {self.ranker.clients}"
                    log_warning(f"round {round_number} continues with {counts} clients")
                # Clients do not report their online NDCG.
                return [np.concatenate(a) for a in zip(*updates.values(), strict=True)], 0.0
            log_warning(f"round {round_number} has no client; waiting {self.timeout:g} s for one")
        raise NoClientsError(f"no client sent a valid update in round {round_number}")

    def _collect_updates(self, request: Payload, weight_count: int) -> dict[NodeId, Updates]:
        """Return the valid updates in the order of the clients' numbers, and drop the others."""
        nodes = list(self._joined)[: self.ranker.clients]
        nodes.sort(key=lambda node: self._joined[node].number)
        replies, updates = self._broadcast_request(request, nodes), {}
        for node in nodes:
            reply = replies.get(node)
            if reply and self.ranker.is_valid_update(reply.arrays, weight_count):
                updates[node] = reply.arrays
                continue
            self._joined.pop(node, None)  # If it was only slow, it joins again.
            if reply:
                self._rejected.add(node)
        return updates

    def _stop_clients(self) -> None:
        with suppress(NoClientsError):
            self._poll({})
            self._rejected.update(self._online)  # So that none is asked to join.
            self._joining.clear()
            self._broadcast_request(create_request("stop"), self._online)

    def _broadcast_request(
        self, request: Payload, nodes: Collection[NodeId]
    ) -> dict[NodeId, Payload | None]:
        """Return the replies once all `nodes` have replied or left, or after the timeout."""
        deadline, replies = (
            time.monotonic() + self.timeout,
            self._poll(dict.fromkeys(nodes, request)),
        )
        while set(nodes).intersection(self._online) - set(replies) and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
            replies |= self._poll({})
        return replies

    def _wait_until(self, is_ready: Callable[[], bool], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while not is_ready() and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
            self._poll({})
        return is_ready()

    def _poll(self, requests: Mapping[NodeId, Payload]) -> dict[NodeId, Payload | None]:
        """Send `requests`, let new nodes join, and return the other replies that have arrived."""
        known_nodes = {*self._joined, *self._joining, *self._rejected}
        new_nodes = [node for node in self._online if node not in known_nodes]
        self._joining.update(new_nodes)
        greetings = dict.fromkeys(new_nodes, create_request("describe"))
        self._online, replies = self.exchange({**greetings, **requests})
        for node in [node for node in replies if node in self._joining]:
            self._joining.remove(node)
            if reply := replies.pop(node):
                self._admit_client(node, reply)
        self._joined = {node: self._joined[node] for node in self._joined if node in self._online}
        return replies

    def _admit_client(self, node: NodeId, reply: Payload) -> None:
        try:
            number, feature_count, schema = ClientDescription(**json.loads(reply.text))
            self._joined[node] = ClientDescription(int(number), int(feature_count), schema)
        except TypeError, ValueError, OverflowError:
            self._rejected.add(node)
        else:
            log_warning(f"a client joined; {len(self._joined)} connected")
