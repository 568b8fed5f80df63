"""`predict`: a saved model's scores for a file."""

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from experiments.console.log import log_info
from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.io.settings import ReadSettings
from experiments.io.trec import format_scores

if TYPE_CHECKING:
    from experiments.cli.workbench import Workbench


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("model", metavar="MODEL_FILE")
    parser.add_argument(
        "data", metavar="DATA_FILE", help="LETOR rows or a table; no labels are needed"
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="write the scores here, one a line; or, to a .csv, .tsv, .jsonl, .parquet or "
        ".feather file, the table with a score and a rank",
    )
    parser.add_argument("--trec", metavar="RUN_FILE", help="also write a TREC run")
    parser.add_common_flags("json", "force")
    title = "reading the data (a model stores its column names)"
    parser.add_settings(ReadSettings, skip=("categories", "negative_labels"), title=title)


def run(values: OptionValues, workbench: Workbench) -> None:
    """Print the scores, unless `--out` receives them."""
    as_json = values.pop("json")
    with redirect_stdout(sys.stderr):  # A student's network may print.
        scores = workbench.predict(**values)
    if values["out"] is not None:
        log_info(f"wrote {values['out']}: {len(scores):,} row{'s' * (len(scores) > 1)}")
    if as_json:
        print(json.dumps({"scores": list(map(float, format_scores(scores).split()))}))
    elif values["out"] is None:
        sys.stdout.write(format_scores(scores))
