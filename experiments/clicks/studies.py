"""Cross-validation of the algorithms that learn from simulated clicks."""

from dataclasses import replace
from typing import Any

import hw3
from experiments.clicks import adapter, synthetic, unbiased
from experiments.clicks.federated import LEARNERS as FEDERATED_LEARNERS
from experiments.clicks.online import LEARNERS as ONLINE_LEARNERS
from experiments.clicks.online import run_fold as run_online_fold
from experiments.clicks.settings import SimulationSettings, UserSettings
from experiments.clicks.users import get_user
from experiments.console.log import log_warning
from experiments.console.options import configured
from experiments.data.folds import create_folds
from experiments.harness.experiment import RunFold
from experiments.harness.results import ExperimentResult
from experiments.harness.synthetic import parse_fold
from experiments.io.sources import DataSource
from experiments.training.registry import Algorithm, LearnerRegistry, select_learners


def learn(data: DataSource = None, algorithm: Algorithm = None, **options: Any) -> ExperimentResult:
    """In each fold: simulate a log, train on it, and test on the labels.

    Args:
        data: Judged data, as for `hw3.cross_validate`. By default, a synthetic set.
        algorithm: Any of "naive", "ips", "dla" and "labels", which are the default; or any ranker,
            such as "lambdamart".
        **options: The options of `hw3 clicks learn`, such as `fold=1` or `user="dbn"`.

    Returns:
        The result, as from `hw3.cross_validate`.
    """
    learners = adapter.create_registry(SimulationSettings(), bool(options.get("zero_based")))
    registry = {**learners, "labels": unbiased.LABEL_RANKER}
    algorithm = "naive,ips,dla,labels" if algorithm in (None, "all") else algorithm
    return _cross_validate(registry, unbiased.run_fold, data, algorithm, **options)


def online(
    data: DataSource = None, algorithm: Algorithm = None, **options: Any
) -> ExperimentResult:
    """Like `learn`, for "pdgd" and the options of `hw3 clicks online`.

    Each run's `curves` has "impressions", "test_ndcg" and "seen_ndcg", the online NDCG@10.
    """
    return _cross_validate(ONLINE_LEARNERS, run_online_fold, data, algorithm, **options)


def federated(
    data: DataSource = None, algorithm: Algorithm = None, **options: Any
) -> ExperimentResult:
    """Like `online`, for "fpdgd" and "foltr-es" and the options of `hw3 clicks federated`."""
    return _cross_validate(FEDERATED_LEARNERS, run_online_fold, data, algorithm, **options)


def _cross_validate(
    registry: LearnerRegistry,
    run_fold: RunFold,
    data: DataSource,
    algorithm: Algorithm,
    command: str | None = None,
    config: str | None = None,
    **options: Any,
) -> ExperimentResult:
    selection = list(registry) if algorithm in (None, "all") else algorithm
    learners = select_learners(registry, selection)
    get_user(configured(UserSettings(), options).user)  # Reject an invalid user before any work.
    if data is None or (isinstance(data, str) and data in ("synthetic", synthetic.NAME)):
        log_warning("no data was given, so this runs on a built-in synthetic set")
        fold = parse_fold(options.get("fold", "all"))
        data = create_folds(synthetic.NAME, synthetic.generate_dataset(), fold, synthetic=True)
    workbench = replace(hw3.WORKBENCH, run_fold=run_fold, command_line=command, config_path=config)
    return workbench.cross_validate(data, learners, **options)
