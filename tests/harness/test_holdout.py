"""Without validation data, held-out training queries select the number of epochs."""

import json
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hw3
from experiments.harness.holdout import plan_holdouts
from experiments.training import Learner, Stage
from query import Query, load_queries


@dataclass(frozen=True)
class StubScorer:
    name: str = "stub"

    def score(self, params, part):
        return params["sign"] * part.labels


@dataclass(frozen=True)
class StubLearner(Learner):
    """It ranks perfectly in epoch 3, and in reverse in every other epoch."""

    scorer = StubScorer()

    def learn(self, train, vali, rng):
        for epoch in range(1, self.epochs + 1):
            yield Stage({"sign": np.float32(1 if epoch == 3 else -1)}, {"queries": len(train)})


@pytest.fixture(scope="module")
def unvalidated_folds(folds, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unvalidated") / "data"
    return shutil.copytree(folds, directory, ignore=shutil.ignore_patterns("vali.txt"))


@pytest.mark.parametrize(
    ("options", "expected_epoch"),
    [({}, 3), ({"epochs": 7}, 7), ({"epochs": 7, "holdout": 0.5}, 3), ({"holdout": 0}, 500)],
)
def test_train_and_cross_validate_select_epochs_unless_given(
    unvalidated_folds, options, expected_epoch
):
    learner = StubLearner("stub")
    trained = hw3.train(unvalidated_folds / "Fold1/train.txt", algorithm=learner, **options)
    [run] = hw3.cross_validate(unvalidated_folds, learner, fold=1, **options).folds
    for model in (trained, run.model):
        assert model.settings["best_epoch"] == expected_epoch
        assert model.history == ({"queries": 18},) * expected_epoch


def test_final_model_equals_training_on_all_queries_for_selected_epochs(run_cli, folds, tmp_path):
    train_file, path = folds / "Fold1/train.txt", tmp_path / "model.npz"
    output = run_cli("train", train_file, "--model", path, "--json")
    assert "held-out training queries select the number of epochs" in output.err
    epochs = json.loads(output.out)["settings"]["best_epoch"]
    assert epochs < 100
    expected = hw3.train(train_file, epochs=epochs).predict(train_file)
    assert_array_equal(hw3.predict(path, train_file), expected)


def test_selection_never_receives_test_queries(unvalidated_folds):
    def run_fold(learner, fold):
        calls.append([set(part.qids) for part in fold])
        return hw3.run_fold(learner, fold)

    calls, workbench = [], replace(hw3.WORKBENCH, run_fold=run_fold)
    workbench.cross_validate(unvalidated_folds, StubLearner("stub"), fold=1)
    *selections, (all_train, _, test) = calls
    assert len(selections) == 5 and len(test) == 6
    for train, *others in selections:
        assert all(held_out == all_train - train != set() for held_out in others)


def test_estimator_selects_epochs(make_queries):
    pytest.importorskip("sklearn")
    from experiments.estimator import RankingEstimator

    data = make_queries().to_dataset()
    for options, expected_epoch in (({}, 3), ({"epochs": 7}, 7), ({"holdout": 0}, 500)):
        estimator = RankingEstimator(StubLearner("stub"), **options)
        estimator.fit(data.features, data.labels, qid=data.query_indices)
        assert estimator.model_.settings["best_epoch"] == expected_epoch


@pytest.mark.parametrize("algorithm", ["lambdamart", "blend"])
def test_final_forests_use_choices_of_first_holdout(algorithm, folds):
    def train_and_choose(learner, train, vali):
        trackers.append(hw3.train_and_choose(learner, train, vali))
        return trackers[-1]

    pytest.importorskip("lightgbm")
    trackers, workbench = [], replace(hw3.WORKBENCH, train_and_choose=train_and_choose)
    workbench.train(folds / "Fold1/train.txt", algorithm=algorithm, epochs=4, holdout=0.5, seed=1)
    first, second, final = (tracker.model.settings["choices"] for tracker in trackers)
    assert first == second == final


def test_holdouts_are_disjoint_keep_copies_together_and_have_pairs():
    groups, has_pairs = np.arange(60) % 30, np.arange(60) % 3 > 0
    holdouts = plan_holdouts(groups, has_pairs, 0.2, seed=0)
    assert_array_equal(np.sum(holdouts, axis=0), has_pairs)
    assert all(mask.sum() == 8 and (mask[:30] == mask[30:]).all() for mask in holdouts)
    [only] = plan_holdouts(np.arange(1000), np.ones(1000, bool), 0.2, seed=0)
    assert only.sum() == 200


def test_too_few_distinct_queries_train_for_all_epochs(make_queries, capsys):
    copies = [Query(f"{q.qid}-{k}", q.features, q.labels) for q in make_queries(4) for k in "ab"]
    assert hw3.train(copies, algorithm=StubLearner("stub")).settings["best_epoch"] == 500
    assert "too few queries to hold any out" in capsys.readouterr().err


def test_validation_on_training_queries_is_replaced_by_holdout(folds):
    queries = load_queries(folds / "Fold1/train.txt")
    assert hw3.train(queries, queries, StubLearner("stub")).settings["vali_ndcg"] is None
    assert hw3.train(queries, queries, StubLearner("stub"), epochs=7).settings["vali_ndcg"] == 1


def test_mq2008_without_validation_file_does_not_overfit(real_data):
    partitions = [load_queries(real_data / f"mq2008/S{k}.txt.gz") for k in (1, 2, 3, 5)]
    model = hw3.train([query for partition in partitions[:3] for query in partition])
    assert hw3.evaluate(partitions[3], model.predict(partitions[3]))["ndcg"] > 0.47
