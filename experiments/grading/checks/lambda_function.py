"""Checks a student's `lambda_function(labels, scores)`, and explains its error."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from experiments.errors import InputError
from experiments.grading.checks.cases import ALGORITHM_TITLES, Case, load_cases
from experiments.grading.checks.diagnosis import diagnose_lambdas
from experiments.grading.checks.known_errors import (
    FLIPPED_SIGN,
    KNOWN_ERRORS,
    NO_ERROR,
    RUBRIC_NAMES,
)
from experiments.grading.checks.trials import (
    Trial,
    call_function,
    find_mismatches,
    format_table,
    is_close,
    run_trials,
)
from experiments.training.course.instances import LambdaFunction

MAX_TABLE_COLUMNS = 12
_ALGORITHM_ALIASES = {"pairwise": "ranknet", "listwise": "lambdarank"}


@dataclass(frozen=True, repr=False)
class Verdict:
    """The result of `check_lambda_function`. It is true if the function passed.

    Attributes:
        passed: Whether the lambdas are correct on all cases with binary labels.
        case_count: The number of cases, up to and including the first that failed.
        labels: (n,), of the smallest case that failed. None if it passed, like the next three.
        scores: (n,).
        expected: (n,): the correct lambdas.
        actual: (n,): the function's lambdas, if it returned valid ones.
        slip: The likely error, if it is a known one, or what the function raised.
        remarks: Differences from the answer key that do not fail the check.
        error_name: The error's name in a rubric, or "" unless exactly one known error matches.
        matches_formula: Whether the lambdas are correct on all cases, up to their sign.
        sigma: The sigma that the function uses.
        factor: The constant factor from the answer key's lambdas to the function's.
        matches_other_algorithm: Whether they are RankNet's instead of LambdaRank's, or vice versa.
    """

    passed: bool
    case_count: int
    labels: np.ndarray | None = None
    scores: np.ndarray | None = None
    expected: np.ndarray | None = None
    actual: np.ndarray | None = None
    slip: str | None = None
    remarks: tuple[str, ...] = ()
    error_name: str = ""
    matches_formula: bool = False
    sigma: float = 1.0
    factor: float = 1.0
    matches_other_algorithm: bool = False

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        count = self.case_count
        lines = [f"passed all {count} cases" if self.passed else f"failed case {count}"]
        lines += self.format_failing_case()
        if self.slip:
            lines.append(f"cause    {self.slip}")
        return "\n".join(lines + [f"remark   {remark}" for remark in self.remarks])

    def format_failing_case(self) -> list[str]:
        """Return the lines of a table with a column for each document, or for some that differ."""
        names = ("labels", "scores", "expected", "actual")
        rows = {name: values for name in names if (values := getattr(self, name)) is not None}
        lines = []
        if (length := len(rows.get("labels", ()))) > MAX_TABLE_COLUMNS:
            indices = np.arange(length)
            if "actual" in rows:
                indices = find_mismatches(
                    rows["actual"] / self.factor, rows["expected"] / self.factor
                )
            indices = indices[: MAX_TABLE_COLUMNS // 2]
            rows = {"index": indices} | {name: values[indices] for name, values in rows.items()}
            lines.append(f"{len(indices)} of its {length:,} documents:")
        return lines + format_table(rows)


class _Match(NamedTuple):
    """In `trial`, the outputs are `factor` times the lambdas of `algorithm` with `error`."""

    trial: Trial
    algorithm: str
    error: str | None  # None if nothing matches.
    factor: float


def check_lambda_function(function: LambdaFunction, algorithm: str = "lambdarank") -> Verdict:
    """Compare a lambda function with the answer key.

    Another sigma, a constant positive factor, or an error on graded labels only, passes with a
    remark.

    Args:
        function: Maps one query's (n,) float32 labels and scores to its (n,) or (n, 1) lambdas.
        algorithm: "ranknet" or "pairwise", or "lambdarank" or "listwise".

    Returns:
        The verdict, with the smallest case that fails if there is one.
    """
    name = str(algorithm).strip().lower()
    if (name := _ALGORITHM_ALIASES.get(name, name)) not in ALGORITHM_TITLES:
        raise InputError(f"only ranknet and lambdarank have lambdas to check, got {algorithm!r}")
    cases = load_cases()
    verdict = check_short_lists(function, name, cases.short)
    for case in cases.long[::2]:
        verdict = verdict and check_long_list(function, name, case, verdict)
    return verdict


def check_short_lists(function: LambdaFunction, algorithm: str, cases: list[Case]) -> Verdict:
    """Return the verdict on `cases` for "ranknet" or "lambdarank", with a failure's diagnosis."""
    match = _find_match(run_trials(function, cases), algorithm)
    trial, factor = match.trial, match.factor
    remarks = _describe_accepted_differences(trial.sigma, abs(factor))
    has_formula = match.algorithm == algorithm and match.error == NO_ERROR
    matches_formula = has_formula and _find_first_failure(trial, algorithm, factor) is None
    if matches_formula:
        remarks += _describe_graded_failure(trial, algorithm, factor)
    verdict = _find_first_failure(trial, algorithm, abs(factor))
    if verdict is None:
        verdict, matches_formula = Verdict(True, len(cases)), True
    else:
        verdict = replace(
            verdict,
            slip=verdict.slip or _describe_error(function, algorithm, match),
            error_name=_get_error_name(algorithm, match),
            matches_other_algorithm=match.algorithm != algorithm,
        )
    return replace(
        verdict, remarks=remarks, matches_formula=matches_formula, sigma=trial.sigma, factor=factor
    )


def check_long_list(
    function: LambdaFunction, algorithm: str, case: Case, verdict: Verdict
) -> Verdict:
    """Extend a `verdict` whose `matches_formula` is true by one long `case`."""
    scores, expected = case.scores / verdict.sigma, case.get_lambdas(algorithm, NO_ERROR)
    output = call_function(function, case.labels, scores)
    verdict = replace(verdict, case_count=verdict.case_count + 1)
    if not isinstance(output, str) and is_close(output / verdict.factor, expected):
        return verdict
    if isinstance(output, str):
        reason = output
    elif not output[-len(output) // 20 :].any():
        reason = f"the lambdas are 0 after the first {len(np.trim_zeros(output, 'b'))} documents"
    elif algorithm == "lambdarank":
        reason = "likely NDCG has a cutoff, but the swap must be measured over the whole list"
    else:
        reason = "likely some pairs are left out"
    return replace(
        verdict,
        passed=False,
        labels=case.labels,
        scores=scores,
        expected=expected * verdict.factor,
        actual=None if isinstance(output, str) else output,
        slip=f"it is correct on short lists, but not on {len(scores):,} documents, and the "
        f"course's lists have 1,000: {reason}",
        error_name="short_lists_only",
        matches_formula=False,
    )


def _get_error_name(algorithm: str, match: _Match) -> str:
    """Return the rubric's name for the error of a function that failed, or "" if it has several."""
    if match.algorithm != algorithm or match.error is None:
        return ""
    has_invalid_output = any(isinstance(output, str) for _, output in match.trial.select_outputs())
    names = [
        *([RUBRIC_NAMES[match.error]] if match.error != NO_ERROR else []),
        *(["flipped_sign"] if match.factor < 0 else []),
        *(["fails_on_edge_case"] if has_invalid_output else []),
    ]
    return names[0] if len(names) == 1 else ""


def _find_match(trials: list[Trial], algorithm: str) -> _Match:
    """Try the correct lambdas of both algorithms, and then each known error."""
    [other_algorithm] = ALGORITHM_TITLES.keys() - {algorithm}
    hypotheses = [(algorithm, NO_ERROR), (other_algorithm, NO_ERROR)]
    hypotheses += [(name, error) for name in (algorithm, other_algorithm) for error in KNOWN_ERRORS]
    for name, error in hypotheses:
        for trial in trials:
            if factor := trial.match_error(name, error):
                is_unit = abs(abs(factor) - 1) < 1e-3
                return _Match(trial, name, error, float(np.sign(factor)) if is_unit else factor)
    return _Match(trials[0], algorithm, None, 1.0)


def _find_first_failure(
    trial: Trial, algorithm: str, factor: float, is_binary: bool = True
) -> Verdict | None:
    for number, (case, output) in enumerate(zip(trial.cases, trial.outputs, strict=True), 1):
        if case.is_binary != is_binary:
            continue
        expected = case.get_lambdas(algorithm, NO_ERROR)
        failure = Verdict(False, number, case.labels, case.scores / trial.sigma, expected * factor)
        if isinstance(output, str):
            return replace(failure, slip=output)
        if not is_close(output / factor, expected):
            return replace(failure, actual=output)
    return None


def _describe_error(function: LambdaFunction, algorithm: str, match: _Match) -> str | None:
    messages = [KNOWN_ERRORS[match.error]] if match.error in KNOWN_ERRORS else []
    if match.algorithm != algorithm:
        messages.insert(
            0,
            f"these are the other algorithm's lambdas, {ALGORITHM_TITLES[match.algorithm]}'s: "
            "only LambdaRank weights each pair by |delta NDCG|",
        )
    elif match.factor < 0:
        messages.append(FLIPPED_SIGN)
    if messages:
        return "; also, ".join(messages)
    if any(isinstance(output, str) for _, output in match.trial.select_outputs()):
        return None
    return diagnose_lambdas(function, algorithm, match.trial)


def _describe_accepted_differences(sigma: float, factor: float) -> tuple[str, ...]:
    remarks = []
    if sigma != 1:
        remarks.append(f"it uses sigma = {sigma:.4g}, and the answer key 1; any sigma is accepted")
    if not np.isclose(factor, [1, sigma], rtol=1e-3).any():  # The derivative has a factor sigma.
        remarks.append(
            f"its lambdas are {factor:.4g} times the answer key's; a constant factor is accepted"
        )
    return tuple(remarks)


def _describe_graded_failure(trial: Trial, algorithm: str, factor: float) -> tuple[str, ...]:
    failure = _find_first_failure(trial, algorithm, factor, is_binary=False)
    if failure is None:
        return ()
    matching_messages = (
        message
        for error, message in KNOWN_ERRORS.items()
        if trial.match_error(algorithm, error, is_binary=False)
    )
    reason = failure.slip or next(matching_messages, None)
    remark = (
        "it is correct on binary labels, which the course has, but not on graded ones: "
        f"{np.asarray(failure.labels, int).tolist()}"
    )
    return (f"{remark} ({reason})" if reason else remark,)
