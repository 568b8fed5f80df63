"""`clicks client`: joins a server with one file of judged queries."""

import json

from experiments.clicks.commands.common import read_judged_dataset, select_given_options
from experiments.clicks.settings import (
    ConnectionSettings,
    FoltrEsSettings,
    PageLimitSettings,
    UserSettings,
)
from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.io.settings import ReadSettings


def add_arguments(parser: Parser) -> None:
    seed_help = "make the queries, pages and clicks repeatable; privacy noise is never seeded"
    number_help = "with --seed: make the draws of simulated client K, counted from 0"
    parser.add_argument("--data", required=True, metavar="FILE", help="its judged queries")
    parser.add_argument("--seed", type=int, metavar="N", help=seed_help)
    parser.add_argument("--number", type=int, metavar="K", help=number_help)
    parser.add_settings(ConnectionSettings, UserSettings)
    parser.add_common_flags("json", "config")
    parser.add_settings(
        FoltrEsSettings, PageLimitSettings, skip=["spread"], title="privacy, overriding the server"
    )
    parser.add_settings(ReadSettings, title="reading the data")


def run(values: OptionValues) -> None:
    data, seed, number, as_json, _ = map(values.pop, ("data", "seed", "number", "json", "config"))
    if (seed is None) != (number is None) or (seed or 0) < 0 or not 0 <= (number or 0) < 2**31:
        raise InputError("--seed and --number must be given together, as integers from 0")
    from experiments.clicks import users
    from experiments.clicks.flower.client import Client

    connection = pop_settings(ConnectionSettings, values)
    max_pages = pop_settings(PageLimitSettings, values).max_pages
    read_settings, options = pop_settings(ReadSettings, values), select_given_options(values)
    users.get_user(pop_settings(UserSettings, values).user)  # Validate both before connecting.
    pop_settings(FoltrEsSettings, values)
    dataset = read_judged_dataset(data, read_settings)
    client = Client(dataset, options, number or 0, seed, max_pages)
    client.run(connection.address, connection.timeout)
    rounds = client.round_count
    print(json.dumps({"rounds": rounds}) if as_json else f"took part in {rounds:,} rounds")
