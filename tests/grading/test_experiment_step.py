"""The check of step 5, in this process, on different ways to write the experiment."""

# ruff: noqa: E501

import numpy as np
import pytest

from experiments.grading.checks.experiment_step import (
    TOLERANCE,
    Observation,
    evaluate_observations,
    iter_explained_values,
)
from experiments.grading.checks.fixture_folds import create_fixtures
from experiments.grading.checks.stub_ranker import TrainingLog

SELECTION = "train_and_choose(ranker, fold.train, fold.vali)"
MEAN = "sum(sum(fold) / len(fold) for fold in folds) / len(folds)"
OFFER = "tracker.offer(model, vali.measure(model))"
MAIN = 'if __name__ == "__main__":\n    main()'
CUSTOM_LOOPS = """
def cross_validate(data, algorithm):
    from query import load_queries
    values = []
    for k in range(1, 6):
        train, vali, test = (load_queries(f"{data}/Fold{k}/{r}.txt", 64) for r in ("train", "vali", "test"))
        model, history = LambdaRankHW(64, algorithm), []
        for _ in range(12):
            for query in train:
                model.train_once(query.get_feature_vectors(), query, query.get_labels())
            history.append((model.ndcg(vali).mean(), model.ndcg(test).mean()))
        values.append(max(history)[1])
    return round(np.mean(values), 4)
"""
INNER_LOOP = """for query in train:
                model.train_once(query.get_feature_vectors(), query, query.get_labels())"""


@pytest.mark.parametrize(
    ("edit", "passed", "message"),
    [
        ((MAIN, CUSTOM_LOOPS), True, ""),
        ((MAIN, CUSTOM_LOOPS.replace(INNER_LOOP, "model.train_with_queries(train, 1)")), True, ""),
        ((MAIN, CUSTOM_LOOPS.replace("max(history)[1]", "max(t for _, t in history)")), False, "on the test"),
        ((MAIN, CUSTOM_LOOPS.replace("range(1, 6)", "range(1, 5)")), False, "skips fold 5"),
        ((MAIN, CUSTOM_LOOPS.replace("in train:", "in [*train, test[0]]:")), False, "trains on the test"),
        ((MAIN, CUSTOM_LOOPS.replace("LambdaRankHW(64, algorithm), []", "LambdaRankHW(64, algorithm) if k == 1 else model, []")), False, "several folds"),
        ((MAIN, "def cross_validate(data, algorithm): return 0.6"), None, "does not train"),
        ((OFFER, "tracker.offer(model, None)"), True, "last epoch"),
        ((OFFER, "tracker.offer(model, -vali.measure(model))"), False, "worst on vali"),
        ((OFFER, "tracker.offer(model, train.measure(model))"), False, "epoch on the training queries"),
        ((OFFER, "tracker.offer(model, vali.measure(model)) if epoch % 2 else None"), False, ""),
        (("BestSoFar(ranker.patience)", "BestSoFar(1)"), True, ""),
        ((" or epoch == ranker.epochs", ""), False, "ignores `ranker.epochs`"),
        (("epoch == ranker.epochs", "epoch == NUM_EPOCHS"), False, "ignores `ranker.epochs`"),
        (("epoch == ranker.epochs", "epoch > ranker.epochs"), False, "one epoch more"),
        (("epoch == ranker.epochs", "epoch == ranker.epochs - 1"), False, "stops before"),
        ((SELECTION, "train_and_choose(ranker, fold.train, fold.test)"), False, "epoch on the test"),
        ((SELECTION, "train_and_choose(ranker, fold.test, fold.vali)"), False, "trains on the test"),
        ((SELECTION, "train_and_choose(ranker, fold.train.select(np.arange(2)), fold.vali)"), False, "only some"),
        ((MEAN, "np.concatenate(folds).mean()"), False, "pools"),
        ((MEAN, "np.mean([fold.mean() for fold in folds[1:]])"), False, "skips fold 1"),
        (("BestSoFar(ranker.patience)", "BestSoFar(0, 1)"), True, ""),
        (("epoch == ranker.epochs", "epoch == 1"), False, "keeps epoch 1"),
        ((SELECTION, "train_and_choose(ranker, fold.vali, fold.train)"), False, "trains on vali"),
        (("fold.vali), fold.test)", "fold.vali), fold.vali)"), False, "on vali.txt, not on test"),
        ((MEAN, "np.median([fold.mean() for fold in folds]) + 0.001"), False, "not the mean"),
    ],
)  # fmt: skip
def test_result_follows_behavior(check_edited, edit, passed, message):
    result = check_edited(edit)
    assert result.passed is passed
    assert message in " ".join([result.reason, *result.remarks])


@pytest.fixture
def check_edited(fill_starter, import_submission, check_in_process):
    def check_starter(*edits, **options):
        source = fill_starter(*edits, **options)
        return check_in_process(import_submission(source), source, "experiment")

    return check_starter


def test_constant_that_check_prints_earns_nothing(check_edited):
    constant = next(iter(compute_explained_values(None)[0].values()))
    result = check_edited((MEAN, str(constant)), ("train, fold.vali)", "train, fold.test)"))
    assert (result.passed, result.parts, result.error_name) == (False, [], "")
    assert "same value for different data" in result.reason and "on the test" in result.reason


def test_selection_and_averaging_are_separate_parts(check_edited):
    assert check_edited(only=["mean_over_folds"]).parts == ["averaging"]
    assert check_edited(only=["train_and_choose", "run_fold"]).parts == ["selection"]


def create_log(fixture):
    return TrainingLog(fixture.epoch_limit, epochs={fixture.epoch_limit}, uses_stages=True)


def compute_explained_values(seed):
    return [dict(iter_explained_values(item, create_log(item))) for item in create_fixtures(seed)]


@pytest.mark.parametrize("seed", [None, *range(8)])
def test_no_known_error_gives_an_accepted_value_on_all_fixtures(seed):
    by_fixture = compute_explained_values(seed)
    values = {key: [item.get(key, -1) for item in by_fixture] for key in by_fixture[0]}
    accepted = [row for key, row in values.items() if not any(item.error_name for item in key)]
    assert len(set(accepted[0])) > 2
    for (selection, averaging), row in values.items():
        # Stopping early, or late, is the same as stopping at the limit in these logs.
        if averaging.error_name or selection.error_name not in ("", "ignores_epochs"):
            assert np.abs(np.array(accepted) - row).max(axis=1).min() > 2 * TOLERANCE


def test_values_for_one_seed_fail_for_another():
    def evaluate_values(values_seed, seed):
        values = [next(iter(item.values())) for item in compute_explained_values(values_seed)]
        pairs = zip(create_fixtures(seed), values, strict=True)
        return evaluate_observations([Observation(f, create_log(f), value) for f, value in pairs])

    assert evaluate_values(None, None).passed and evaluate_values(0, 0).passed
    assert not evaluate_values(None, 0).passed and not evaluate_values(0, 1).passed
