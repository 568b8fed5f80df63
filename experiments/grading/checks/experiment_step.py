"""Step 5: checks a submission's cross-validation by running it with a stub ranker.

The mean NDCG@10 that it reports for several data sets identifies the epoch that was kept and the
way of averaging, however the student's loops are written.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from experiments.data.folds import ROLES
from experiments.grading.checks.fixture_folds import (
    FOLD_COUNT,
    TRAINING_QUERY_COUNT,
    Fixture,
    FoldFile,
    create_fixtures,
)
from experiments.grading.checks.stub_ranker import EpochLimitError, StubRanker, TrainingLog
from experiments.grading.errors import create_exception_result
from experiments.grading.grades import StepResult
from experiments.training.early_stopping import BestSoFar

TOLERANCE = 6e-5  # The reported value may be rounded to four decimals.
IGNORES_EPOCHS = "it ignores `ranker.epochs`, the maximum number of epochs that --epochs sets"


class Explanation(NamedTuple):
    """One way to select the epoch, or to average. The correct way has no name and no message.

    Attributes:
        error_name: Its name in a rubric, or "" if it is accepted.
        message: The reason for the failure, or a remark if it is accepted.
    """

    error_name: str = ""
    message: str = ""


class Observation(NamedTuple):
    """What the experiment did on one data set, and the mean NDCG@10 that it reported."""

    fixture: Fixture
    log: TrainingLog
    value: Any


def check_experiment_step(module: ModuleType, directory: Path, seed: int | None) -> StepResult:
    """Run the submission's `cross_validate(data, "pointwise")` on each fixture.

    Args:
        module: The imported submission. It has the starter's `RANKERS`.
        directory: Where `write_fixtures` has written the data sets.
        seed: The seed that they were written with.

    Returns:
        The step's result. If it failed, its `parts` are checked separately.
    """
    cross_validate = vars(module).get("cross_validate") or module.WORKBENCH.cross_validate
    result = _check_cross_validation(cross_validate, module, directory, seed)
    if result.passed is not False:
        return result
    parts = []
    with suppress(Exception):  # A part that raises an exception earns nothing.
        folds = [np.random.RandomState([seed or 0, size]).rand(size) for size in (2, 3, 5, 7, 11)]
        expected = fmean(map(fmean, folds))
        if abs(module.mean_over_folds(folds) - expected) < TOLERANCE:
            parts.append("averaging")
    with suppress(Exception):
        workbench = replace(
            module.WORKBENCH, mean_over_folds=lambda folds: fmean(map(fmean, folds))
        )
        if not parts:  # Otherwise the selection is what failed.
            selection = _check_cross_validation(workbench.cross_validate, module, directory, seed)
            if selection.passed:
                parts.append("selection")
            elif selection.error_name and selection.error_name != result.error_name:
                reason = f"{result.reason}. Also, {selection.reason}"
                result = replace(result, reason=reason, error_name="")
    return replace(result, parts=parts)


def _check_cross_validation(
    cross_validate: Callable[[str, str], Any], module: ModuleType, directory: Path, seed: int | None
) -> StepResult:
    original_ranker, observations = module.RANKERS["pointwise"], []
    try:
        for fixture in create_fixtures(seed):
            stub = StubRanker.from_ranker(original_ranker, fixture.epoch_limit)
            module.RANKERS["pointwise"] = stub
            result = cross_validate(str(directory / fixture.name), "pointwise")
            if not stub.log.training_sets:
                return StepResult(None, "its experiment does not train the ranker that it is given")
            if failure := _find_training_error(stub.log):
                return StepResult(False, failure.message, error_name=failure.error_name)
            observations.append(
                Observation(fixture, stub.log, getattr(result, "mean_ndcg", result))
            )
    except EpochLimitError:
        return StepResult(False, IGNORES_EPOCHS, error_name="ignores_epochs")
    except (Exception, SystemExit) as error:
        return create_exception_result(error)
    finally:
        module.RANKERS["pointwise"] = original_ranker
    if not all(isinstance(item.value, float | np.floating) for item in observations):
        reason = "its cross_validate returns neither an experiment's result nor the mean NDCG@10"
        return StepResult(None, reason)
    return evaluate_observations(observations)


def evaluate_observations(observations: Sequence[Observation]) -> StepResult:
    """Find the epoch selection and the averaging that give the value of every observation."""
    candidates = [dict(iter_explained_values(item.fixture, item.log)) for item in observations]
    is_match = {
        key: [
            abs(values.get(key, np.inf) - item.value) < TOLERANCE
            for values, item in zip(candidates, observations, strict=True)
        ]
        for key in candidates[0]
    }
    match = next((key for key, matches in is_match.items() if all(matches)), None)
    errors = [explanation for explanation in match or () if explanation.error_name]
    if match and not errors:
        return StepResult(True, remarks=[item.message for item in match if item.message])
    if errors:
        reason = "; also, ".join(error.message for error in errors)
    elif np.ptp([item.value for item in observations]) < TOLERANCE:
        reason = "it reports the same value for different data"
    else:
        reason = (
            "its result is not the mean of the folds' test NDCG@10 at the best epoch on vali.txt"
        )
    correct = (Explanation(), Explanation())
    index = is_match[correct].index(False)
    comparison = f"it reports {observations[index].value:.4f}, not {candidates[index][correct]:.4f}"
    return StepResult(
        False,
        f"{reason}; on the grader's folds {comparison}",
        error_name=errors[0].error_name if len(errors) == 1 else "",
    )


def iter_explained_values(
    fixture: Fixture, log: TrainingLog
) -> Iterator[tuple[tuple[Explanation, Explanation], float]]:
    """Yield ((selection, averaging), value) for each known combination. The first is correct."""
    ndcg = {
        role: [fixture.compute_ndcg(FoldFile(index, role)) for index in range(FOLD_COUNT)]
        for role in ROLES
    }
    curves = {role: folds[0].mean(axis=0) for role, folds in ndcg.items()}  # Folds share the peaks.
    for selection, epoch in _iter_selections(curves, log):
        query_values = {role: [fold[:, epoch] for fold in folds] for role, folds in ndcg.items()}
        for averaging, value in _iter_averages(query_values):
            yield (selection, averaging), value


def _iter_selections(
    curves: dict[str, np.ndarray], log: TrainingLog
) -> Iterator[tuple[Explanation, int]]:
    """Yield each way to select an epoch, with that epoch. A curve has the NDCG from epoch 0 on."""
    last_epoch = max(log.epochs)
    limit = log.epoch_limit if log.uses_stages else last_epoch

    def select_epoch(curve: np.ndarray, limit: int = limit, smoothing: int = 0) -> int:
        tracker = BestSoFar[None](smoothing=smoothing)
        for value in curve[1 : limit + 1]:
            tracker.offer(None, value)
        return tracker.epoch

    best_epoch = select_epoch(curves["vali"])
    yield Explanation(), best_epoch
    for width in (1, 2, 3):
        remark = f"it smooths the validation curve over {2 * width + 1} epochs, which is accepted"
        yield Explanation("", remark), select_epoch(curves["vali"], smoothing=width)
    if last_epoch >= best_epoch:
        remark = "it keeps the last epoch; choosing the best on vali.txt is optional"
        yield Explanation("", remark), min(last_epoch, limit)
    for role, queries in (("test", "test"), ("train", "training")):
        message = f"it chooses the epoch on the {queries} queries, not on vali.txt"
        yield Explanation(f"selects_on_{role}", message), select_epoch(curves[role])
    message = "it trains for one epoch more than `ranker.epochs`"
    yield Explanation("ignores_epochs", message), select_epoch(curves["vali"], limit + 1)
    message = "it stops before `ranker.epochs`, although NDCG@10 on vali.txt is still improving"
    if last_epoch > 1:
        yield Explanation("ignores_epochs", message), select_epoch(curves["vali"], last_epoch)
    message = "it keeps the epoch that is worst on vali.txt, not the best"
    yield Explanation("wrong_epoch", message), select_epoch(-curves["vali"])
    for epoch in range(len(curves["vali"])):
        message = f"it always keeps epoch {epoch}, not the one that is best on vali.txt"
        yield Explanation("wrong_epoch", message), epoch


def _iter_averages(
    query_values: dict[str, list[np.ndarray]],
) -> Iterator[tuple[Explanation, float]]:
    """Yield each way to average, with its value, from each role's (queries,) NDCG@10 by fold."""
    fold_means = {role: list(map(fmean, folds)) for role, folds in query_values.items()}
    yield Explanation(), fmean(fold_means["test"])
    message = "it pools all test queries into one mean, instead of averaging the folds' means"
    yield Explanation("pools_queries", message), fmean(np.concatenate(query_values["test"]))
    for role in ("vali", "train"):
        message = f"it reports NDCG@10 on {role}.txt, not on test.txt"
        yield Explanation("reports_wrong_file", message), fmean(fold_means[role])
    for count in range(FOLD_COUNT - 1, 0, -1):
        for included in combinations(range(FOLD_COUNT), count):
            message = (
                f"it skips {_format_folds(set(range(FOLD_COUNT)) - set(included))} in the mean"
            )
            value = fmean(fold_means["test"][index] for index in included)
            yield Explanation("skips_folds", message), value


def _find_training_error(log: TrainingLog) -> Explanation | None:
    files = {file for file, _ in log.queries}
    skipped = [index for index in range(FOLD_COUNT) if FoldFile(index, "train") not in files]
    training_query_count = sum(file.role == "train" for file, _ in log.queries)
    if any(file.role == "test" for file in files):
        message = "it trains on the test queries, which must stay unseen until the model is chosen"
    elif any(len({file.fold_index for file in item}) > 1 for item in log.training_sets):
        message = (
            "one model trains on several folds, whose training files hold each other's test queries"
        )
    elif all(file.role == "vali" for file in files):
        message = "it trains on vali.txt, not on train.txt"
    elif skipped:
        message = f"it skips {_format_folds(skipped)}: all five must be trained and tested"
        return Explanation("skips_folds", message)
    elif training_query_count < FOLD_COUNT * TRAINING_QUERY_COUNT:
        message = "it trains on only some of the queries in train.txt"
    else:
        return None
    return Explanation("trains_on_wrong_queries", message)


def _format_folds(fold_indices: Collection[int]) -> str:
    numbers = ", ".join(str(index + 1) for index in sorted(fold_indices))
    return f"fold {numbers}" if len(fold_indices) == 1 else f"folds {numbers}"
