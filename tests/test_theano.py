"""Replays runs recorded from Theano and Lasagne, to the tolerances in fixtures/theano/README.md."""

from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.data.scaling import Scaling
from experiments.training import Part
from experiments.training.step import run_epoch
from query import Query

pytestmark = pytest.mark.usefixtures("optimized_xla")

ALGORITHMS = ["pointwise", "ranknet", "lambdarank"]


def load_recording(name):
    with np.load(Path(__file__).parent / f"fixtures/theano/{name}.npz") as file:
        return dict(file)


INPUTS = load_recording("inputs")
SEED = int(INPUTS["init_seed"])
QUERIES = [
    Query(qid, INPUTS["features"][start:stop], INPUTS["labels"][start:stop])
    for qid, (start, stop) in enumerate(pairwise(INPUTS["query_offsets"]))
]


@pytest.fixture
def get_params(tmp_path):
    def save_and_load(model):
        model.save(tmp_path / "model.npz")
        return hw3.load_model(tmp_path / "model.npz").params

    return save_and_load


def assert_matches_recording(algorithm, params, losses):
    """For a pairwise loss, the bias b2 is not compared: its gradient is only rounding error."""
    recording = load_recording(algorithm)
    for name in ["W1", "b1", "W2"] + ["b2"] * (algorithm == "pointwise"):
        assert_allclose(params[name], recording[f"final_{name}"], rtol=0, atol=5e-6)
    assert_allclose(losses, recording["loss"], rtol=1e-4, atol=1e-6)
    scores = hw3.network(params, INPUTS["features"], None) - params["b2"]
    assert_allclose(scores, recording["final_scores"] - recording["final_b2"], rtol=0, atol=2e-5)


def test_initial_weights_match_lasagne_with_seed_or_global_state(get_params):
    np.random.seed(SEED)
    for model in (hw3.LambdaRankHW(64), hw3.LambdaRankHW(64, seed=SEED)):
        for name, weights in get_params(model).items():
            assert_array_equal(weights, INPUTS[f"init_{name}"])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_train_once_replays_recording(algorithm, get_params):
    model = hw3.LambdaRankHW(64, algorithm, seed=SEED)
    queries = [QUERIES[index] for index in INPUTS["order"]]
    losses = [model.train_once(q.get_feature_vectors(), q, q.get_labels()) for q in queries]
    assert_matches_recording(algorithm, get_params(model), losses)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_compiled_epoch_replays_recording(algorithm):
    ranker, part = hw3.RANKERS[algorithm], Part.of(QUERIES, Scaling(64))
    state, losses = ranker.init_state(np.random.RandomState(SEED), 64), []
    orders = iter(INPUTS["order"].reshape(4, 6))
    recorded_rng = SimpleNamespace(permutation=lambda count: next(orders))
    for _ in range(4):
        chunks = ranker.create_batch_source(part).iter_chunks(recorded_rng)
        state, epoch_losses = run_epoch(ranker.trainer, state, chunks)
        losses += list(epoch_losses[:, 0])
    assert_matches_recording(algorithm, state.params, losses)


@pytest.mark.parametrize("algorithm", ["ranknet", "lambdarank"])
def test_skeleton_with_zero_padding_replays_recording(algorithm, get_params):
    model, losses = hw3.LambdaRankHW(64, algorithm, seed=SEED), []
    for index in INPUTS["order"]:
        lambdas = model.compute_lambdas_theano(QUERIES[index], QUERIES[index].get_labels())
        lambdas.resize((hw3.BATCH_SIZE,))
        features = QUERIES[index].get_feature_vectors()
        features.resize((hw3.BATCH_SIZE, model.feature_count), refcheck=False)
        losses.append(model.iter_funcs["train"](features, lambdas))
    assert_matches_recording(algorithm, get_params(model), losses)
    assert [len(query) for query in QUERIES] == [5, 17, 40, 120, 300, 12]


@pytest.mark.parametrize(
    "case", ["all_tied", "some_tied", "far_apart", "all_relevant", "one_document"]
)
def test_lambdas_match_recording(case):
    recording = load_recording("lambda_cases")
    scores, labels = recording[f"{case}_scores"], recording[f"{case}_labels"]
    assert_allclose(hw3.ranknet_lambdas(scores, labels), recording[f"{case}_ranknet"], atol=1e-6)
    assert_allclose(
        hw3.lambdarank_lambdas(scores, labels), recording[f"{case}_lambdarank"], atol=1e-6
    )
