"""`export`: writes a saved model in a format that a service can run without JAX."""

import json
from typing import TYPE_CHECKING

from experiments.console.log import log_info
from experiments.console.options import OptionValues
from experiments.console.parser import Parser

if TYPE_CHECKING:
    from experiments.cli.workbench import Workbench


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("model", metavar="MODEL_FILE")
    parser.add_argument(
        "out",
        metavar="FILE",
        help="FILE.onnx for any model; FILE.txt or FILE.json for lambdamart or gbrank",
    )
    parser.add_argument(
        "--format",
        metavar="NAME",
        help="onnx, lightgbm, lightgbm-json (Vespa), xgboost (Elasticsearch, OpenSearch) or solr "
        "(default: one of the first three, by the suffix)",
    )
    parser.add_common_flags("json", "force")


def run(values: OptionValues, workbench: Workbench) -> None:
    """Export the model, and report the result of its verification."""
    from experiments.serving.export import export

    model, path = workbench.load_model(values["model"]), values["out"]
    summary = export(
        model, path, format=values["format"], inputs=[values["model"]], force=values["force"]
    )
    log_info(
        f"wrote {path}: {summary.format}, for rows of {summary.features:,} raw {summary.dtype} "
        f"features. On {summary.probes:,} probe rows, its scores are within "
        f"{summary.difference:.1e} of the original's"
    )
    if values["json"]:
        print(json.dumps({"file": path} | summary._asdict()))
