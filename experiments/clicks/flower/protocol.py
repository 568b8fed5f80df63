"""The messages between `server` and `client`."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

RELAY_ADDRESS_VARIABLE = "HW3_FLOWER_RELAY"  # Where an app connects to its command's process.

type NodeId = int  # Flower assigns a new one each time that a client starts.


class Payload(NamedTuple):
    """The content of a message: a JSON object, and arrays."""

    text: str
    arrays: Sequence[np.ndarray] = ()


class ExchangeResult(NamedTuple):
    """What the server learns each time that it sends requests or polls.

    Attributes:
        online_nodes: The nodes that are connected.
        replies: The new replies to each node's latest request. None if that request failed.
    """

    online_nodes: list[NodeId]
    replies: dict[NodeId, Payload | None]


def create_request(
    action: Literal["describe", "train", "stop"], *arrays: np.ndarray, **fields: Any
) -> Payload:
    """Return a request of the server. "train" has the weights, a "round" and a "plan"."""
    return Payload(json.dumps({"action": action, **fields}), arrays)
