"""Times hw3 against baselines, and prints one Markdown table for each suite."""

import pkgutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import HEADER, Row, format_row
from experiments.benchmarks.runner import create_error_row
from experiments.console.parser import Parser
from experiments.console.runner import run_command

# Suite -> case -> "module:function". The function takes `Inputs` and yields rows. It is imported
# only when its case runs, so a missing library skips only that case.
SUITES = {
    "targets": {
        "read": "targets:measure_reading",
        "epoch": "targets:measure_batched_epoch",
        "memory": "targets:measure_peak_memory",
        "recommended": "targets:measure_recommended",
        "homework-long": "targets:measure_long_homework",
        "homework-short": "targets:measure_short_homework",
        "defaults-short": "targets:measure_short_defaults",
    },
    "gpu": {"gpu-seeds": "targets:measure_gpu_seeds", "gpu-epoch": "targets:measure_gpu_epoch"},
    "wide": {
        "whole": "studies:measure_studies",
        "release": "studies:measure_release",
        "objectives": "studies:measure_objectives",
        "growth": "studies:measure_growth",
        "entries": "entries:measure_ranking_entries",
        "systems": "entries:measure_system_entries",
        "step": "calls:measure_step",
        "interfaces": "calls:measure_interfaces",
        "loading": "tables:measure_letor",
        "tables": "tables:measure_tables",
        "evaluate": "evaluate:measure_evaluation",
        "serving": "serving:measure_serving",
        "features": "retrieval:measure_features",
        "grading": "grading:measure_grading",
        "rankers": "rankers:measure_rankers",
        "clicks": "clicks:measure_clicks",
        "click-log": "clicks:measure_large_log",
        "diversity": "diversity:measure_diversity",
        "multilabel": "diversity:measure_multilabel",
        "similarity": "similarity:measure_similarity",
        "pamir": "pamir:measure_pamir",
    },
}


def create_parser(default_names: Sequence[str]) -> Parser:
    """Return the parser of every benchmark command. `default_names` is the default of --only."""
    listing = "\n".join(f"  {suite}: {' '.join(cases)}" for suite, cases in SUITES.items())
    parser = Parser(description=__doc__, epilog=f"suites and their cases:\n{listing}")
    add = parser.add_argument
    names = [*SUITES, *(case for cases in SUITES.values() for case in cases)]
    only_help = f"suites or cases (default: {' '.join(default_names)})"
    add("--only", nargs="+", choices=names, default=default_names, metavar="NAME", help=only_help)
    add("--repeats", type=int, default=3, metavar="N", help="report the median of N (default 3)")
    add("--size", type=float, default=1.0, metavar="X", help="multiply generated data's size by X")
    add("--all", action="store_true", help="include the rows that take minutes each")
    add("--peers", metavar="PYTHON", help="an interpreter with PyClick and clax-models")
    add("--release-python", default=sys.executable, metavar="PYTHON", help="runs --release")
    for flag, help_text in {
        "--data": "the public data sets of data/README.md (default: HW3_DATA)",
        "--generated": "store generated data here, and reuse it (default: a temporary directory)",
        "--long": "dense folds with about 1,000 documents a query (default: hp-shape)",
        "--short": "dense folds with short queries (default: mq2008)",
        "--large": "folds like --long, with ten times the queries",
        "--theano": "a Python 2.7 environment with Theano and Lasagne",
        "--release": "a checkout of an earlier release",
        "--libraries": "a directory with the packages allrank and ptranking",
    }.items():
        add(flag, type=lambda text: Path(text).resolve(), metavar="DIR", help=help_text)
    return parser


def run_case(function_name: str, inputs: Inputs) -> Iterator[Row]:
    """Yield a case's rows. An exception ends the case with a skipped or failed row."""
    job = ""
    try:
        for row in pkgutil.resolve_name(f"experiments.benchmarks.{function_name}")(inputs):
            job = "The remaining rows"
            yield row
    except Exception as error:
        yield create_error_row(job or "All rows", error)


def run_benchmarks(argv: Sequence[str], default_names: Sequence[str] = tuple(SUITES)) -> int:
    """Print each selected row as soon as it is measured, and return the number of failed rows."""
    options, failure_count = vars(create_parser(default_names).parse_args(argv)), 0
    selected_names = set(options.pop("only"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = Inputs(temporary_directory=Path(temporary_directory), **options)
        for suite, cases in SUITES.items():
            if selected_cases := [case for case in cases if {suite, case} & selected_names]:
                print(f"\n### {suite}\n\n{HEADER}", flush=True)
            for case in selected_cases:
                for row in run_case(cases[case], inputs):
                    print(format_row(case, row), flush=True)
                    failure_count += row.status == "failed"
    return failure_count


def main(*default_names: str) -> None:
    """Run the command line, by default with all suites. The exit status is 1 if a row failed."""
    command = partial(run_benchmarks, sys.argv[1:], default_names or tuple(SUITES))
    sys.exit(1 if run_command(command, in_main_thread=True) else 0)
