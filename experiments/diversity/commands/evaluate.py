"""`diversity evaluate`: the diversity metrics of any system's TREC run."""

import json

from experiments.console.log import log_warning
from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser
from experiments.console.tables import Table
from experiments.diversity.judgments import describe_topic_mismatches, read_judgments
from experiments.diversity.metrics import MetricSettings, compute_mean_metrics
from experiments.diversity.runs import evaluate_run, read_ranked_run
from experiments.io.trec import RUN_LAYOUT, SUBTOPIC_QRELS_LAYOUT


def add_metric_arguments(parser: Parser) -> None:
    """Add the flags of `MetricSettings`."""
    parser.add_argument("-k", "--k", metavar="N", help="the cutoff of the metrics (default 10)")
    parser.add_settings(MetricSettings)


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("qrels", metavar="QRELS", help=f"lines of {SUBTOPIC_QRELS_LAYOUT}")
    parser.add_argument("run", metavar="RUN", help=f"lines of {RUN_LAYOUT}")
    add_metric_arguments(parser)
    parser.add_argument("--per-topic", action="store_true", help="also print each topic's metrics")
    parser.add_common_flags("json")


def run(values: OptionValues) -> None:
    """Print the mean metrics of the run."""
    settings = pop_settings(MetricSettings, values)
    judgments = read_judgments(values["qrels"])
    scores = read_ranked_run(values["run"], judgments)
    warnings = describe_topic_mismatches(judgments, scores)
    metrics = evaluate_run(judgments, scores, settings)
    if all(scores[topic].keys().isdisjoint(judgments[topic]) for topic in metrics):
        warnings.append("no ranked document is relevant; do both files use the same document ids?")
    for warning in warnings:
        log_warning(warning)

    means, per_topic = compute_mean_metrics(metrics), metrics if values["per_topic"] else {}
    if values["json"]:
        output = means._asdict() | get_option_values(settings)
        output |= {"topics": len(metrics), "notes": warnings}
        if per_topic:
            output["per_topic"] = {topic: row._asdict() for topic, row in per_topic.items()}
        print(json.dumps(output))
        return
    rows = [
        (name, *row) for name, row in [*per_topic.items(), (f"mean of {len(metrics):,}", means)]
    ]
    print(Table(["topic", *settings.metric_names], rows).to_text())
