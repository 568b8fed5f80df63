"""`clicks online`: cross-validates PDGD."""

from experiments.clicks.commands.common import add_experiment_arguments, run_online_experiment
from experiments.clicks.settings import OnlineSettings, PdgdSettings, UserSettings
from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.io.settings import ReadSettings


def add_arguments(parser: Parser) -> None:
    add_experiment_arguments(parser, "pdgd")
    parser.add_settings(UserSettings, PdgdSettings, OnlineSettings, title="training")
    parser.add_settings(ReadSettings, title="reading the data")


def run(values: OptionValues) -> None:
    from experiments.clicks import studies

    run_online_experiment(studies.online, values)
