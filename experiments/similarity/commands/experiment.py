"""What the three training commands share: their flags, their report and their output directory."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.console.log import log_info, log_warning
from experiments.console.options import OptionValues, get_option_values
from experiments.console.parser import Parser, format_config
from experiments.console.tables import Table, format_plain_text
from experiments.errors import InputError
from experiments.similarity.settings import PairTableSettings, TrainingSettings
from experiments.storage.model_file import Json
from experiments.storage.outputs import OutputDirectory
from experiments.version import get_versions

if TYPE_CHECKING:
    from experiments.similarity.model_file import SerializableModel

MODEL_NAME, RESULTS_NAME, CONFIG_NAME = "model.npz", "results.json", "config.toml"
INPUT_ARGUMENTS = ("data", "train", "test", "word_vectors", "backbone")


def add_output_arguments(parser: Parser) -> None:
    """Add `--out`, `--json`, `--force` and `--config`."""
    parser.add_argument("--out", type=Path, metavar="DIR", help="save the model and results here")
    parser.add_common_flags("json", "force", "config")


def format_defaults(defaults: OptionValues) -> str:
    """Return `defaults` as flags, for `--help`."""
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in defaults.items())


def create_settings[T: TrainingSettings](
    settings_class: type[T], values: OptionValues, defaults: OptionValues
) -> T:
    """Return the settings from `values`, and then `defaults`. Reject an option without effect."""
    names = get_option_values(settings_class)
    given = {name: values[name] for name in names if values[name] is not None}
    settings = settings_class(**defaults | given)
    for name, requirement in settings.get_inactive_options().items():
        if name in given:
            raise InputError(f"{name} would not be used; it needs {requirement}")
    return settings


def reject_flags(values: OptionValues, names: Iterable[str], reason: str) -> None:
    """Raise an `InputError` that ends with `reason` if one of the options `names` is given."""
    for name in names:
        if values[name] is not None:
            raise InputError(f"--{name.replace('_', '-')} {reason}")


def format_report(report: Json, summary_template: str, columns: Mapping[str, str]) -> str:
    """Return a report as a text table, with a row for each method.

    Args:
        report: An experiment's report.
        summary_template: The first line, with fields from the report's "data".
        columns: Headings by the key of a result, or by a path such as "random.auc".
    """
    data, results = report["data"], report["results"]
    paths = [key.rpartition(".") for key in columns]
    rows = []
    for result in results:
        cells = [float((result[group] if group else result)[key]) for group, _, key in paths]
        rows.append([result["method"], *cells, result.get("best_epoch")])
    name = "SYNTHETIC data" if data["synthetic"] else format_plain_text(data["name"])
    lines = [f"{name}: {summary_template.format_map(data)}"]
    lines.append(Table(["method", *columns.values(), "epoch"], rows).to_text())
    if sum("best_epoch" in result for result in results) > 1:
        lines.append(f"chosen on held-out data: {report['chosen']}")
    return "\n".join(lines)


@dataclass(frozen=True)
class ExperimentOutput:
    """What a training command prints, and what it writes to `--out`.

    Attributes:
        command: "text", "images" or "image-text".
        values: The command's arguments.
        settings: The settings in use.
        plot_name: The name of the experiment's PNG file, if it has one.
    """

    command: str
    values: OptionValues
    settings: TrainingSettings
    plot_name: str | None = None

    @property
    def directory(self) -> OutputDirectory | None:
        """The directory that `--out` names, if any."""
        path = self.values["out"]
        return None if path is None else OutputDirectory(path, "similarity output")

    def validate_paths(self, inputs: Iterable[object]) -> None:
        """Raise unless the output files may be written. Call it before training."""
        if self.directory is None:
            log_warning("nothing will be saved; add --out DIR to keep the model")
            return
        names = filter(None, [MODEL_NAME, RESULTS_NAME, CONFIG_NAME, self.plot_name])
        self.directory.validate_replace_all(names, inputs=inputs, force=self.values["force"])

    def write_results(
        self,
        model: SerializableModel,
        report: Json,
        text: str,
        render_plot: Callable[[], bytes] = bytes,
    ) -> None:
        """Write the output files, and print `text` or, with `--json`, the `report`."""
        from experiments.similarity.model_file import serialize_model

        report = report | {"versions": get_versions()}
        if self.directory:
            contents: dict[str, str | bytes] = {
                MODEL_NAME: serialize_model(model, self.command, report["data"]["synthetic"]),
                RESULTS_NAME: json.dumps(report, indent=1) + "\n",
                CONFIG_NAME: self._format_config(),
            }
            self.directory.replace_all(contents)
            if self.plot_name:  # Last, so that a failure to plot does not lose the model.
                self.directory.write(self.plot_name, render_plot())
            names = ", ".join(filter(None, [*contents, self.plot_name]))
            log_info(f"saved in {self.directory.path}: {names}")
        print(json.dumps(report) if self.values["json"] else text)

    def _format_config(self) -> str:
        """Return the config that repeats the run: absolute input paths, and every active option."""
        names = *INPUT_ARGUMENTS, *get_option_values(PairTableSettings)
        config = {name: self.values.get(name) for name in names}
        for name in INPUT_ARGUMENTS:
            if (path := config[name]) and Path(path).exists():
                config[name] = Path(path).resolve()
        config |= get_option_values(self.settings)
        config |= dict.fromkeys(self.settings.get_inactive_options())
        return format_config(config, f"For: hw3 similarity {self.command}")
