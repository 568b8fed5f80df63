"""`clicks fit`: fits and tests click models. JAX is imported only to simulate the default logs."""

import json
import os
from pathlib import Path

from experiments.clicks import plots
from experiments.clicks.commands.common import select_given_options, write_with_plot
from experiments.clicks.log_tables import is_page_file, read_log
from experiments.clicks.logs import ClickLog
from experiments.clicks.models import FIT_FUNCTIONS, ClickModelMetrics, fit_rctr, measure
from experiments.clicks.propensity import FIXED_ORDER_MESSAGE
from experiments.clicks.settings import Fitting, LogColumns, SimulationSettings
from experiments.console.log import log_warning
from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser, format_config
from experiments.console.progress import show_progress
from experiments.console.tables import Table
from experiments.errors import InputError
from experiments.io.settings import ReadSettings
from experiments.storage.model_file import Json
from experiments.storage.outputs import OutputDirectory

RESULTS_FILE, CONFIG_FILE, PLOT_FILE = "results.json", "config.toml", "examination.png"
MODELS_WITHOUT_EXAMINATION = ("rctr", "dctr")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("train", nargs="?", metavar="TRAIN_LOG", help="(default: simulated logs)")
    parser.add_argument("test", nargs="?", metavar="TEST_LOG")
    parser.add_argument("--out", metavar="DIR", help="save the results and a plot of examination")
    parser.add_settings(Fitting)
    parser.add_common_flags("json", "force", "config")
    skip = get_option_values(ReadSettings).keys() - {"qid", "docid", "decimal", "encoding"}
    skip.add("propensity")
    parser.add_settings(ReadSettings, LogColumns, skip=skip, title="reading a table")


def run(values: OptionValues) -> None:
    train_path, test_path, out = map(values.pop, ("train", "test", "out"))
    as_json, force, config_path = map(values.pop, ("json", "force", "config"))
    fitting, table_options = pop_settings(Fitting, values), select_given_options(values)
    columns, read_settings = pop_settings(LogColumns, values), pop_settings(ReadSettings, values)
    paths = [path for path in (train_path, test_path) if path is not None]
    if len(paths) == 1:
        raise InputError("expected two logs, TRAIN_LOG and TEST_LOG, got one")
    if table_options and all(map(is_page_file, paths)):
        raise InputError(f"{min(table_options)} is an option for a table, which neither log is")
    outputs = None if out is None else OutputDirectory(Path(out), "click model output")
    if outputs:
        names = (RESULTS_FILE, CONFIG_FILE, PLOT_FILE)
        outputs.validate_replace_all(names, inputs=[*paths, config_path], force=force)

    train, test = [read_log(path, columns, read_settings) for path in paths] or _simulate_logs()
    test, metrics = test.numbered_as(train), {}
    with show_progress(len(fitting.models), "model") as advance:
        for name in fitting.models:
            metrics[name] = measure(FIT_FUNCTIONS[name](train, fitting), test)
            advance(1, name)
    report: Json = _create_report(train, test, metrics) | {"settings": get_option_values(fitting)}
    if len(set(map(os.path.realpath, paths))) == 1:
        report["notes"].append("the two logs are the same file, so the perplexities are optimistic")
    for note in report["notes"]:
        log_warning(note)

    if outputs:
        config = dict(zip(("train", "test"), map(os.path.abspath, paths), strict=False))
        contents = {
            RESULTS_FILE: json.dumps(report, indent=1) + "\n",
            CONFIG_FILE: format_config(config | table_options | report["settings"]),
        }
        curves = {m["name"]: metrics[m["name"]] for m in report["models"] if m["examination"]}
        rctr = measure(fit_rctr(train, fitting), test)
        write_with_plot(outputs, contents, PLOT_FILE, lambda: plots.plot_examination(curves, rctr))
    rows = [(name, item.perplexity, item.conditional_perplexity) for name, item in metrics.items()]
    table = Table(["model", "perplexity", "conditional"], rows).to_text()
    title = f"Perplexity on {test.page_count:,} pages, after fitting {train.page_count:,}"
    print(json.dumps(report) if as_json else f"{title}; 1 is the best\n\n{table}")


def _simulate_logs() -> list[ClickLog]:
    from experiments.clicks import simulation, synthetic

    log_warning("no logs were given, so this runs on simulated clicks on a built-in synthetic set")
    batches = simulation.simulate_dataset_log(synthetic.generate_dataset(), SimulationSettings(), 0)
    pages = [
        ("", list(map(str, rows)), clicks)
        for batch in batches
        for rows, clicks in zip(batch.rows.tolist(), batch.clicks.tolist(), strict=True)
    ]
    return [ClickLog.from_pages(pages[::2]), ClickLog.from_pages(pages[1::2])]


def _create_report(train: ClickLog, test: ClickLog, metrics: dict[str, ClickModelMetrics]) -> Json:
    moved_count, notes = train.count_moved_documents(), []
    if not moved_count:
        notes.append(f"{FIXED_ORDER_MESSAGE}: perplexities are reported, but examination is not")
    unseen = sum(b.impressions[b.documents == train.document_count].sum() for b in test.blocks)
    unseen_fraction = float(unseen / sum(block.impressions.sum() for block in test.blocks))
    if unseen_fraction > 0.5:
        notes.append(f"{unseen_fraction:.0%} of the test results are not in the training log")
    models = [{"name": name, **item._asdict()} for name, item in metrics.items()]
    for model in models:
        if not moved_count or model["name"] in MODELS_WITHOUT_EXAMINATION:
            model["examination"] = None
    data = {
        "train_pages": train.page_count,
        "test_pages": test.page_count,
        "documents": train.document_count,
        "moved_documents": moved_count,
        "unseen_share": unseen_fraction,
    }
    return {"models": models, "data": data, "notes": notes}
