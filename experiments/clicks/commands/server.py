"""`clicks server`: runs federated training on Flower, and saves the model."""

import json

from experiments.clicks.commands.federated import add_training_arguments
from experiments.clicks.settings import ConnectionSettings
from experiments.console.log import log_warning
from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.storage.model_file import validate_model_path

MAX_CLIENTS = 100  # One SuperLink process serves them all, over HTTP.


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--model", required=True, metavar="MODEL_FILE", help="the output file")
    parser.add_argument("--algo", default="fpdgd", metavar="NAME", help="fpdgd or foltr-es")
    clients_help = f"wait for N clients (default 2, at most {MAX_CLIENTS})"
    parser.add_argument("--clients", default=2, metavar="N", help=clients_help)
    parser.add_settings(ConnectionSettings)
    parser.add_common_flags("json", "force", "config")
    add_training_arguments(parser)


def run(values: OptionValues) -> None:
    import hw3
    from experiments.clicks import federated
    from experiments.clicks.flower.runtime import is_loopback, split_address
    from experiments.clicks.flower.server import run_server
    from experiments.training.registry import select_learner

    path, as_json, force, config = map(values.pop, ("model", "json", "force", "config"))
    connection, algorithm = pop_settings(ConnectionSettings, values), values.pop("algo")
    [ranker] = hw3.WORKBENCH.create_learners(select_learner(federated.LEARNERS, algorithm), values)
    assert isinstance(ranker, federated.FederatedRanker)
    if ranker.clients > MAX_CLIENTS:
        raise InputError(
            f"clients must be at most {MAX_CLIENTS} on Flower, got {ranker.clients:,}; "
            "the command federated simulates more"
        )
    ranker.create_scaling(1, None)  # Reject an invalid scale before any client connects.
    validate_model_path(path, "ranking", inputs=[config], force=force)
    if not is_loopback(split_address(connection.address)[0]):
        log_warning(f"anyone who can reach {connection.address} can join, and nothing is encrypted")
    model = run_server(ranker, connection.address, connection.timeout)
    model.save(path, force=force)
    if (completed_count := model.settings["completed_rounds"]) < ranker.rounds:
        raise InputError(
            f"training stopped after {completed_count:,} of {ranker.rounds:,} rounds; "
            f"{path} has the model of that round"
        )
    report = {"model": path, "algo": model.algo, "settings": model.settings}
    summary = f"saved {path}: {model.algo}, {model.settings['impressions']:,} impressions"
    print(json.dumps(report) if as_json else summary)
