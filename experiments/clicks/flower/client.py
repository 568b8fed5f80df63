"""A client's side: it answers the server's requests, within its privacy statement."""

import json
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict

import numpy as np

from experiments.clicks.federated import Clients, unflatten_params
from experiments.clicks.flower.plan import Plan
from experiments.clicks.flower.protocol import Payload
from experiments.clicks.flower.runtime import start_supernode
from experiments.console.log import log_warning
from experiments.console.options import configured, reject_unused_options
from experiments.data.dataset import QueryDataset
from experiments.errors import InputError
from experiments.storage.model_file import Json
from experiments.training import Part


class Client:
    """One client. Of its data, only the feature count and the schema are sent to the server.

    The first round fixes the plan, and with it the privacy statement. Each of the plan's rounds
    then runs at most once, so the server cannot get more pages than the statement counts.

    Args:
        dataset: Its judged queries.
        options: The user, and settings that take precedence over the server's.
        number: Orders its updates among the other clients'.
        seed: With `number`, it reproduces a simulated client's queries, pages and clicks. Privacy
            noise always comes from OS entropy.
        max_pages: If given, a plan with more pages for a client is rejected.

    Attributes:
        round_count: The number of rounds that it took part in.
    """

    def __init__(
        self,
        dataset: QueryDataset,
        options: Json,
        number: int,
        seed: int | None,
        max_pages: int | None = None,
    ) -> None:
        self.dataset, self.options, self.number, self.seed = dataset, options, number, seed
        self.max_pages, self.round_count, self._latest_round = max_pages, 0, 0
        # The round trip turns tuples into lists, as in the server's copy.
        self._schema = dataset.schema and json.loads(json.dumps(asdict(dataset.schema)))

    def run(self, address: str, timeout: float) -> None:
        """Wait up to `timeout` seconds for the server at `address`, and respond until it ends."""
        has_connected = False
        # An unanswered app's connection closes after Flower has ended, so that it logs no error.
        with ExitStack() as app_connection, closing(start_supernode(address, timeout)) as supernode:
            while not supernode.has_exited:
                connection = app_connection.enter_context(supernode.accept_app())
                with suppress(EOFError, ConnectionError):
                    request, has_connected = connection.recv(), True
                    if (reply := self.respond(request)) is None:
                        return
                    connection.send(reply)
                app_connection.close()
        if has_connected:
            raise InputError(f"lost the server {address} after {self.round_count} rounds")
        raise InputError(f"no server responded at {address} within {timeout:g} s")

    def respond(self, request: Payload | None) -> Payload | None:
        """Return the reply to a request of `protocol.create_request`, or None if it is "stop"."""
        try:
            match json.loads(request.text) if request else None:
                case {"action": "describe"}:
                    description: Json = {"feature_count": self.dataset.feature_count}
                    description |= {"number": self.number, "schema": self._schema}
                    return Payload(json.dumps(description))
                case {"action": "train", "round": int(round_number), "plan": dict(plan)} if request:
                    if not self.round_count:
                        self._initialize_state(Plan(**plan))
                    return self._run_round(round_number, *request.arrays)
                case {"action": "stop"}:
                    return None
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"the server sent an invalid request: {error!r}") from None
        raise InputError("the server sent an unknown request; does it run this version of hw3?")

    def _initialize_state(self, plan: Plan) -> None:
        if plan.schema != self._schema or plan.feature_count < self.dataset.feature_count:
            raise InputError(
                f"this client's {self.dataset.feature_count} features differ in their number, "
                f"names or categories from the {plan.feature_count} that the server trains on"
            )
        ranker = plan.create_ranker()
        reject_unused_options(self.options, {ranker.name: ranker})
        page_count = ranker.rounds * ranker.interactions
        if self.max_pages is not None and page_count > self.max_pages:
            raise InputError(
                f"the server plans {page_count:,} pages for each client, but max_pages is "
                f"{self.max_pages:,}"
            )
        part = Part.of(self.dataset, plan.create_scaling())
        self._ranker = configured(ranker, self.options).bind_user(part)
        self._clients = Clients.from_part(part, [self.number], self.seed)
        self._state = self._ranker.init_state(np.random.RandomState(0), part.scaling.output_count)
        log_warning(self._ranker.describe_privacy(part.scaling.output_count))

    def _run_round(self, round_number: int, weights: np.ndarray) -> Payload:
        if self.round_count and round_number == self._latest_round:
            return self._latest_reply  # It arrived too late. Sending it again reveals nothing new.
        if not self._latest_round < round_number <= self._ranker.rounds:
            raise InputError(
                f"the server asked for round {round_number:,} after round {self._latest_round:,}; "
                f"the privacy statement covers each of {self._ranker.rounds:,} rounds once"
            )
        state = self._state._replace(params=unflatten_params(self._state.params, weights))
        clients = self._clients.refresh_privacy_entropy()
        updates, _ = self._ranker.run_clients(clients, state, round_number)
        self.round_count, self._latest_round = self.round_count + 1, round_number
        self._latest_reply: Payload = Payload("{}", updates)
        return self._latest_reply
