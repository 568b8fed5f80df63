"""`clicks federated`: cross-validates the federated algorithms, with simulated clients."""

from typing import TYPE_CHECKING

from experiments.clicks import settings
from experiments.clicks.commands.common import add_experiment_arguments, run_online_experiment
from experiments.console.log import log_warning
from experiments.console.options import OptionValues, configured
from experiments.console.parser import Parser
from experiments.io.settings import ReadSettings
from experiments.storage.model_file import Json

if TYPE_CHECKING:
    from experiments.harness.runs import AlgorithmResult


def add_training_arguments(parser: Parser) -> None:
    """Add the flags that `server` has too."""
    parser.add_settings(settings.FederatedSettings, settings.OnlineSettings, title="training")
    parser.add_settings(settings.FpdgdSettings, settings.FoltrEsSettings, title="algorithms")


def add_arguments(parser: Parser) -> None:
    add_experiment_arguments(parser, "fpdgd,foltr-es")
    parser.add_settings(settings.UserSettings)
    add_training_arguments(parser)
    parser.add_settings(ReadSettings, title="reading the data")


def run(values: OptionValues) -> None:
    from experiments.clicks import federated, studies

    def report_privacy(result: AlgorithmResult) -> Json:
        model = result.folds[0].model
        assert model
        ranker = configured(federated.LEARNERS[result.algo], model.settings)
        guarantee = f"with real clients, {ranker.describe_privacy(model.scaling.output_count)}"
        log_warning(guarantee)
        return {"privacy": guarantee}

    run_online_experiment(studies.federated, values, report_privacy)
