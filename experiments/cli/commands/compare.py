"""`compare`: compares saved experiments without training again."""

import json
from pathlib import Path

from experiments.analysis import report
from experiments.analysis.merging import merge_saved_experiments, read_experiment_groups
from experiments.analysis.side_by_side import SideBySide
from experiments.console.log import log_info
from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.harness.result_files import IDENTITY_FILE, RESULTS_FILE, format_results
from experiments.harness.results import ExperimentResult
from experiments.storage.outputs import OutputDirectory


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN_DIR",
        help="a directory that --out wrote; different data sets are shown side by side",
    )
    parser.add_argument("--out", metavar="DIR", help="save the results and the report")
    parser.add_common_flags("json", "force")


def run(values: OptionValues) -> None:
    """Print the comparison, and save it if `--out` is given."""
    groups = read_experiment_groups([Path(path) for path in values["runs"]])
    result = SideBySide.from_groups(groups) if len(groups) > 1 else merge_saved_experiments(*groups)
    if values["out"] is not None:
        _save_comparison(result, Path(values["out"]), values["force"])
    print(json.dumps(result.to_dict()) if values["json"] else result)


def _save_comparison(result: ExperimentResult | SideBySide, directory: Path, force: bool) -> None:
    if (directory / IDENTITY_FILE).exists():
        raise InputError(
            f"{directory}: contains an experiment, so it is not overwritten; name another directory"
        )
    outputs = OutputDirectory(directory, "comparison output")
    with outputs.lock():
        files = (
            result.render_report()
            if isinstance(result, SideBySide)
            else report.render_report(result)
        )
        files = {**files, RESULTS_FILE: format_results(result.to_dict())}
        outputs.validate_replace_all(files, force=force)
        outputs.replace_all(files)
    log_info(f"wrote {directory / report.PAGE_FILE}")
