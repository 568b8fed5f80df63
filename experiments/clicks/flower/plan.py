"""`Plan`: what the server tells the clients about the training."""

from typing import NamedTuple

from experiments.clicks.federated import LEARNERS, FederatedRanker
from experiments.console.options import configured, get_option_values
from experiments.data.scaling import Scaling
from experiments.data.schema import Schema
from experiments.storage.model_file import Json

CLIENT_OPTIONS = ("user", "top_grade", "seed")  # The server does not send these.


class Plan(NamedTuple):
    """The algorithm's name and options, and the features of all clients. It is sent as JSON."""

    algo: str
    options: Json
    feature_count: int
    schema: Json | None

    @classmethod
    def create(cls, ranker: FederatedRanker, feature_count: int, schema: Json | None) -> Plan:
        """Return the plan of a server that trains `ranker`."""
        options = {n: v for n, v in get_option_values(ranker).items() if n not in CLIENT_OPTIONS}
        return cls(ranker.name, options, feature_count, schema)

    def create_ranker(self) -> FederatedRanker:
        """Return the algorithm with the server's options."""
        return configured(LEARNERS[self.algo], self.options)

    def create_scaling(self) -> Scaling:
        """Return the scaling that the server and every client share."""
        schema = Schema.from_json(self.schema) if self.schema else None
        return self.create_ranker().create_scaling(self.feature_count, schema)
