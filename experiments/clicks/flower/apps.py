"""The Flower apps, which relay messages. Only the processes that Flower starts import this."""

import os
from contextlib import suppress
from multiprocessing.connection import Client

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from experiments.clicks.flower.protocol import (
    RELAY_ADDRESS_VARIABLE,
    ExchangeResult,
    NodeId,
    Payload,
)

server_app = ServerApp()
client_app = ClientApp()


@server_app.main()
def relay_server_messages(grid: Grid, context: Context) -> None:
    """Answer each dictionary of requests by node with an `ExchangeResult`, until `server` ends."""
    pending_ids: dict[NodeId, str] = {}  # The message id of each node's latest request.
    with Client(os.environ[RELAY_ADDRESS_VARIABLE]) as connection, suppress(EOFError):
        while True:
            requests: dict[NodeId, Payload] = connection.recv()
            messages = [
                Message(_encode_payload(payload), node, MessageType.QUERY)
                for node, payload in requests.items()
            ]
            pending_ids.update(zip(requests, grid.push_messages(messages), strict=True))
            # A message that could not be pushed has an empty id.
            replies = dict.fromkeys(node for node in requests if not pending_ids[node])
            nodes = {message_id: node for node, message_id in pending_ids.items() if message_id}
            for reply in grid.pull_messages(list(nodes)) if nodes else ():
                replies[nodes[reply.metadata.reply_to_message_id]] = _decode_payload(reply)
            for node in replies:
                del pending_ids[node]
            connection.send(ExchangeResult(list(grid.get_node_ids()), replies))


@client_app.query()
def relay_client_message(message: Message, context: Context) -> Message:
    """Pass one request to `client`, and return its reply."""
    with Client(os.environ[RELAY_ADDRESS_VARIABLE]) as connection:
        connection.send(_decode_payload(message))
        return Message(_encode_payload(connection.recv()), reply_to=message)


def _encode_payload(payload: Payload) -> RecordDict:
    text, arrays = ConfigRecord({"text": payload.text}), ArrayRecord(list(payload.arrays))
    return RecordDict({"config": text, "arrays": arrays})


def _decode_payload(message: Message) -> Payload | None:
    """Return None if `message` holds an error, or is not from `_encode_payload`."""
    try:
        text = str(message.content.config_records["config"]["text"])
        return Payload(text, message.content.array_records["arrays"].to_numpy_ndarrays())
    except KeyError, TypeError, ValueError:
        return None
