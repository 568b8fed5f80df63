"""Steps 3 and 6: checks the lambdas of a submission's classes, and the update that uses them."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from experiments.grading.checks.cases import ALGORITHM_TITLES, Case, load_cases
from experiments.grading.checks.lambda_function import Verdict, check_long_list, check_short_lists
from experiments.grading.checks.training import (
    FEATURE_COUNT,
    TrainingEffect,
    measure_training_effect,
)
from experiments.grading.errors import Unfinished, describe_exception
from experiments.grading.grades import StepResult
from experiments.training.course.discovery import can_call, find_course_classes
from experiments.training.course.instances import (
    CourseInstance,
    LambdaFunction,
    LambdaSource,
    create_instances,
)

PADDING_ERROR = "the padding counts as documents; leave out the rows where `batch.mask` is False"

# The ratio of the last long list's time to the first's, if DCG is recomputed for each pair.
LONGEST_LIST_COST = 18


class LongListLimits(NamedTuple):
    """What keeps slow code on long lists from failing, and from delaying a class.

    Attributes:
        time_budget: Seconds. The longest list is replaced if it is predicted to take more.
        set_fallback: Before each list, receives the result to use if the list exceeds a limit.
    """

    time_budget: float = math.inf
    set_fallback: Callable[[StepResult], None] = lambda result: None


NO_LIMITS = LongListLimits()


class _LambdaFailure(NamedTuple):
    """An instance with incorrect lambdas."""

    instance: CourseInstance
    verdict: Verdict


class _TrainingResult(NamedTuple):
    """An instance whose lambdas have the correct formula, and the result of training it."""

    instance: CourseInstance
    result: StepResult
    uses_lambdas: bool


def check_lambda_step(
    module: ModuleType,
    source: str,
    algorithm: str,
    seed: int | None = None,
    limits: LongListLimits = NO_LIMITS,
) -> StepResult:
    """Pass the step if some class computes the correct lambdas, and learns from them.

    Args:
        module: The imported submission.
        source: Its source code.
        algorithm: "ranknet" or "lambdarank".
        seed: Selects the cases; None selects the public ones.
        limits: For the long lists.

    Returns:
        The result of the first instance that passes, or else the most informative failure.

    Raises:
        Unfinished: The step's TODO has not been filled.
    """
    cases = load_cases(seed)
    instances, constructor_errors = create_instances(module, source, algorithm, FEATURE_COUNT)
    failures: list[_LambdaFailure] = []
    trained: list[_TrainingResult] = []
    unfinished = None
    for instance in instances:
        if _is_superseded(instance, [entry.instance for entry in trained]):
            continue
        try:
            for lambda_source in instance.iter_lambda_sources():
                function = lambda_source.function
                verdict = check_short_lists(function, algorithm, cases.short)
                if not verdict.matches_formula:
                    failures.append(_LambdaFailure(instance, verdict))
                    continue
                entry = _check_training(instance, lambda_source, verdict)
                result = _apply_loss_check(module, source, instance, verdict, entry.result)
                own_limits = limits
                if lambda_source.is_jitted:  # Compile time dominates, so use one shape.
                    length = len(cases.long[-1].labels)
                    function = partial(instance.compute_padded_lambdas, length=length)
                    own_limits = limits._replace(time_budget=math.inf)
                result = _check_long_lists(
                    function, algorithm, cases.long, verdict, result, own_limits
                )
                if result.passed:
                    return result
                trained.append(entry._replace(result=result))
        except Unfinished as error:
            unfinished = unfinished or error
    if trained:
        return max(trained, key=lambda entry: entry.uses_lambdas).result
    if unfinished and all(failure.verdict.matches_other_algorithm for failure in failures):
        if algorithm == "ranknet" and _has_correct_loss(module, source, instances[0]):
            return StepResult(False, describe_exception(unfinished), parts=["update"])
        raise unfinished
    if failures:
        result = _report_likeliest_failure(failures, algorithm, cases.short)
        has_correct_loss = _has_correct_loss(module, source, failures[0].instance)
        return replace(result, parts=["update"]) if has_correct_loss else result
    if instances:
        return StepResult(None, "its lambda_function takes other arguments than (labels, scores)")
    if constructor_errors:
        reason = describe_exception(constructor_errors[0])
        return StepResult(False, f"its class cannot be constructed: {reason}")
    if find_course_classes(module):
        return StepResult(None, "its class takes other arguments than (feature_count, algorithm)")
    if getattr(vars(module).get(algorithm), "__module__", None) == module.__name__:
        return StepResult(None, f"it defines `{algorithm}`, but not the starter's class to run it")
    return StepResult(
        False, "it is not based on the starter, and has no class with lambda_function"
    )


def _is_superseded(instance: CourseInstance, others: list[CourseInstance]) -> bool:
    """A guessed algorithm name is irrelevant if the class has a result with the student's own."""
    return not instance.has_source_spelling and any(
        other.has_source_spelling and type(other.model) is type(instance.model) for other in others
    )


def _check_training(
    instance: CourseInstance, lambda_source: LambdaSource, verdict: Verdict
) -> _TrainingResult:
    effect, error_message = None, ""
    with instance.track_calls(lambda_source.method_names) as called_names:
        try:
            effect = measure_training_effect(instance)
        except Unfinished as error:
            error_message = str(error)
        except (Exception, SystemExit) as error:
            error_message = f"training fails: {describe_exception(error)}"
    uses_lambdas = not lambda_source.method_names or bool(called_names)
    if error_message:
        reason = f"the lambdas are implemented, but {error_message}"
        result = StepResult(False, reason, parts=["lambdas"] if verdict else [])
    else:
        result = _evaluate_effect(verdict, effect, uses_lambdas)
    return _TrainingResult(instance, result, uses_lambdas)


def _evaluate_effect(
    verdict: Verdict, effect: TrainingEffect | None, uses_lambdas: bool
) -> StepResult:
    remarks = list(verdict.remarks)
    if not verdict.passed and not (effect and uses_lambdas and effect.increases_ndcg):
        reason = str(verdict.slip)
        if effect and uses_lambdas:
            reason += f"; training with them does not raise NDCG ({effect})"
        return _create_failure(replace(verdict, slip=reason))
    if effect is None:
        remark = "only the lambdas were checked: the class has no callable training method"
        return StepResult(True, remarks=[*remarks, remark])
    if not effect.decreases_loss:
        problem = "increases the loss" if effect.increases_loss else "does not follow them"
        hint = "check `lambda_loss`, and the sign of the update"
        reason = f"the lambdas are correct, but the update {problem} ({effect}); {hint}"
        return StepResult(False, reason, error_name="wrong_update", parts=["lambdas"])
    if not uses_lambdas:
        reason = "the lambdas are correct, but training never computes them"
        return StepResult(None, reason, remarks=remarks)
    if verdict.factor < 0:
        remarks.append(f"its lambdas have the opposite sign, and its update compensates ({effect})")
    return StepResult(True, remarks=remarks)


def _apply_loss_check(
    module: ModuleType, source: str, instance: CourseInstance, verdict: Verdict, result: StepResult
) -> StepResult:
    """Return the failure of `lambda_loss` if it is the cause, and otherwise training's `result`."""
    if result.passed:  # The student's `gradients` may use another sign or other shapes.
        loss_result = _check_lambda_loss(module, source, instance, sign=0)
        is_cause = loss_result is not None and loss_result.error_name == "wrong_update"
    else:
        loss_result = _check_lambda_loss(module, source, instance, sign=1)
        is_cause = verdict.passed and result.passed is False
    if is_cause and loss_result and not loss_result.passed:
        return replace(loss_result, parts=["lambdas"])
    return result


def _has_correct_loss(module: ModuleType, source: str, instance: CourseInstance) -> bool:
    result = _check_lambda_loss(module, source, instance, sign=1)
    return bool(result and result.passed)


def _check_lambda_loss(
    module: ModuleType, source: str, instance: CourseInstance, sign: int
) -> StepResult | None:
    """Check the starter's `lambda_loss` with `check_lambda_loss`. Return None if it is unused."""
    lambda_loss = vars(module).get("lambda_loss")
    is_called = instance.ranker is not None and source.count("lambda_loss(") > 1
    if not is_called or not can_call(lambda_loss, 2):
        return None
    from experiments.grading.checks.lambda_loss import check_lambda_loss  # It imports JAX.

    return check_lambda_loss(module.lambda_loss, sign)


def _check_long_lists(
    function: LambdaFunction,
    algorithm: str,
    cases: list[Case],
    verdict: Verdict,
    result: StepResult,
    limits: LongListLimits,
) -> StepResult:
    """Return `result`, which is that of the short lists, unless `function` fails on a long one."""
    first_case, shorter_case, longest_case = cases
    pending = [longest_case, first_case]
    while pending:
        case, start_time = pending.pop(), time.process_time()
        remark = (
            f"it exceeds the grader's limits on {len(case.labels):,} documents, so only shorter "
            "lists were checked"
        )
        limits.set_fallback(fallback := replace(result, remarks=[*result.remarks, remark]))
        try:
            verdict = check_long_list(function, algorithm, case, verdict)
        except MemoryError:
            return fallback
        if not verdict.matches_formula:
            failure = _create_failure(verdict)
            if result.passed:
                return replace(failure, parts=["update"])
            return replace(failure, error_name="")  # It has another error too.
        predicted_time = (time.process_time() - start_time) * LONGEST_LIST_COST
        if case is first_case and predicted_time > limits.time_budget:
            pending = [shorter_case]
    if case is shorter_case:
        remark = f"it is slow, so it was checked on {len(case.labels)} documents instead of 1,000"
        return replace(result, remarks=[*result.remarks, remark])
    return result


def _create_failure(verdict: Verdict) -> StepResult:
    return StepResult(
        False,
        str(verdict.slip),
        verdict.format_failing_case(),
        list(verdict.remarks),
        error_name=verdict.error_name,
    )


def _report_likeliest_failure(
    failures: list[_LambdaFailure], algorithm: str, cases: list[Case]
) -> StepResult:
    """Report the instance that the student most likely intended for `algorithm`."""
    instances = [failure.instance for failure in failures]
    instance, verdict = min(
        (failure for failure in failures if not _is_superseded(failure.instance, instances)),
        key=lambda failure: (
            failure.verdict.matches_other_algorithm,
            not failure.instance.has_source_spelling,
            -failure.verdict.case_count,
        ),
    )
    has_only_ranknet = verdict.matches_other_algorithm and not instance.has_source_spelling
    if algorithm == "lambdarank" and has_only_ranknet:
        return StepResult(False, "the file has only RankNet's lambdas", attempted=False)
    if _depends_on_padding(instance, verdict):
        unpadded = check_short_lists(instance.compute_unpadded_lambdas, algorithm, cases)
        if unpadded:
            verdict = replace(verdict, slip=PADDING_ERROR, error_name="ignores_mask")
        else:
            reason = "; also, ".join(filter(None, [unpadded.slip, PADDING_ERROR]))
            verdict = replace(unpadded, slip=reason, error_name="")
    reason = verdict.slip or f"the lambdas differ from {ALGORITHM_TITLES[algorithm]}'s"
    return _create_failure(replace(verdict, slip=reason))


def _depends_on_padding(instance: CourseInstance, verdict: Verdict) -> bool:
    """A jitted function whose output changes with the padding's scores has ignored the mask."""
    if verdict.actual is None or not instance.uses_jitted_lambdas:
        return False
    labels, scores = (np.asarray(values, np.float32) for values in (verdict.labels, verdict.scores))
    low, high = (instance.compute_padded_lambdas(labels, scores, value) for value in (-40, 40))
    return not np.allclose(low, high, rtol=1e-3, atol=1e-6)
