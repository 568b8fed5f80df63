"""The paper's experiment: PAMIR and its baselines on the test queries of one corpus."""

from collections.abc import Sequence
from dataclasses import replace

from experiments.console.log import log_info, log_warning
from experiments.console.tables import Table, format_plain_text
from experiments.errors import MissingExtraError
from experiments.extras import import_extra
from experiments.pamir.baselines import fit_baseline
from experiments.pamir.corpus import Corpus, drop_test_images
from experiments.pamir.measures import METRIC_LABELS, measure
from experiments.pamir.model import PamirModel
from experiments.pamir.selection import select_best_model, tune_kernels
from experiments.pamir.task import RetrievalTask
from experiments.storage.model_file import Json
from experiments.version import get_versions


def compare_methods(
    corpus: Corpus, kernels: Sequence[str], baselines: Sequence[str], seed: int
) -> tuple[PamirModel, Json]:
    """Tune every method on validation images, and evaluate it on the test images.

    Args:
        corpus: The images.
        kernels: The variants of PAMIR, from `KERNELS`.
        baselines: Names from `BASELINES`.
        seed: The seed of the validation split and of training.

    Returns:
        The PAMIR model with the best validation AvgP, and the report that `corel --json` prints.
        The report's top-level metrics are that model's.
    """
    corpus = drop_test_images(corpus)
    test = RetrievalTask.from_collection(corpus.test, "the test set")
    tuned_models = tune_kernels(corpus.train, seed, kernels)
    results: dict[str, Json] = {
        f"pamir-{model.settings.kernel}": test.evaluate_model(model)
        | {"validation_avgp": avgp, "settings": str(model.settings)}
        for model, avgp in tuned_models
    }
    for name in _select_installed_baselines(baselines):
        log_info(f"{name}: tuning")
        score, settings, avgp = fit_baseline(name, corpus.train, test.images, seed)
        metrics = measure(score, test.queries, test.relevance)
        results[name] = metrics | {"validation_avgp": avgp, "settings": settings}
    best_model = select_best_model(tuned_models).model
    best_method = f"pamir-{best_model.settings.kernel}"
    report = {key: results[best_method][key] for key in (*METRIC_LABELS, "queries")} | {
        "chosen": best_method,
        "data": corpus.describe(),
        "seed": seed,
        "results": [{"method": name} | result for name, result in results.items()],
        "versions": get_versions(),
    }
    return replace(best_model, words=corpus.words, synthetic=corpus.synthetic), report


def _select_installed_baselines(baselines: Sequence[str]) -> Sequence[str]:
    sklearn_baselines = [name for name in baselines if name != "plsa"]
    try:
        if sklearn_baselines:
            import_extra("sklearn.svm", "pamir")
    except MissingExtraError as error:
        log_warning(f"skipping {' and '.join(sklearn_baselines)}: {error}")
        return [name for name in baselines if name not in sklearn_baselines]
    return baselines


def format_report(report: Json) -> str:
    """Return the report of `compare_methods` as a text table."""
    data = report["data"]
    name = "SYNTHETIC data" if data["synthetic"] else format_plain_text(data["name"])
    title = (
        f"{name}: {data['train']:,} training and {data['test']:,} test images, "
        f"{data['words']} words, {report['queries']:,} test queries"
    )
    columns = METRIC_LABELS | {"validation_avgp": "valid. AvgP", "settings": "settings"}
    rows = [
        [result["method"] + " *" * (result["method"] == report["chosen"])]
        + [result[key] for key in columns]
        for result in report["results"]
    ]
    table = Table(["method", *columns.values()], rows).to_text()
    return f"{title}\n{table}\n* the variant of PAMIR chosen on validation"
