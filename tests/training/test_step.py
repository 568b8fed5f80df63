"""The shared step: batch gradients, batch sources, random keys and hyperparameters."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.data.scaling import Scaling
from experiments.training import Batch, Fold, Part, Ranker, batching, partial_steps, step
from experiments.training.batch import select_bucket_lengths
from experiments.training.batching import ArrayChunk, QuerySource
from query import Queries, Query

LAMBDARANK = hw3.RANKERS["lambdarank"]


def compute_numpy_lambdas(labels, scores):
    pair_lambdas = (labels[:, None] > labels) / (1 + np.exp(scores[:, None] - scores))
    return pair_lambdas.sum(axis=0) - pair_lambdas.sum(axis=1)


GRADIENT_RANKERS = {
    name: ranker
    for name, ranker in hw3.RANKERS.items()
    if isinstance(ranker, Ranker) and ("+" not in name or name.startswith("listnet"))
} | {"python": hw3.from_lambdas(compute_numpy_lambdas)}


@pytest.fixture
def part(make_queries):
    return Part.of(make_queries(), Scaling(5))


def run_one_epoch(ranker, part, seed=0):
    rng = np.random.RandomState(seed)
    state = ranker.init_state(rng, part.scaling.output_count)
    chunks = ranker.create_batch_source(part).iter_chunks(rng)
    return state, *step.run_epoch(ranker.trainer, state, chunks)


def return_gradient(ranker, state, grads):
    """An `update` that exposes the gradient as the next parameters."""
    return grads, state[1]


@pytest.mark.parametrize("name", GRADIENT_RANKERS)
def test_batch_gradient_is_mean_of_query_gradients(name, make_queries):
    no_pairs = Query("no pairs", np.ones((4, 5)), [1, 1, 1, 1])
    queries = [*make_queries(2, sizes=(5, 20)), *make_queries(1, sizes=(40, 50)), no_pairs]
    part = Part.of(queries, Scaling(5))
    ranker = replace(GRADIENT_RANKERS[name], update=return_gradient, batch_queries=len(part))
    initial, final, metrics = run_one_epoch(ranker, part)

    rng = np.random.RandomState(0)
    ranker.init_state(rng, 5)
    [order] = QuerySource(part, len(part)).draw_batches(rng)
    reference = ranker.trainer.ranker
    if (noise := reference.stochastic_scores).score_noise:
        reference = replace(reference, objective=partial(noise.average, reference.objective))
    compute_gradients = jax.jit(lambda batch: reference.gradients(reference, initial.params, batch))
    per_query = []
    for slot, position in enumerate(order):
        batch = batching.pad_to_bucket(
            ranker.attach_lambdas(initial, part.get_batch(position)), 128
        )
        key = jax.random.wrap_key_data(np.array([initial.seed, slot], np.uint32))
        per_query.append(compute_gradients(batch._replace(key=key)))
    loss, expected = jax.tree.map(lambda *values: np.mean(values, axis=0), *per_query)

    scale = max(np.abs(values).max() for values in expected.values())
    assert scale > 0
    assert_allclose(metrics[0], loss, rtol=1e-4, atol=1e-7)
    for key, values in expected.items():
        assert_allclose(final.params[key], values, rtol=1e-3, atol=1e-4 * scale)


def test_microbatches_and_unused_slots_do_not_change_training(part, monkeypatch):
    ranker = replace(hw3.RANKERS["pointwise"], batch_queries=7)
    expected = run_one_epoch(ranker, part)[1].params
    monkeypatch.setattr(batching, "CPU_MICROBATCH_ROWS", 3 * 32)
    assert_allclose(run_one_epoch(ranker, part)[1].params["W1"], expected["W1"], atol=1e-6)


def test_sequential_and_vectorized_steps_are_equal(part, monkeypatch):
    ranker = replace(hw3.RANKERS["pointwise"], batch_queries=7)
    expected = run_one_epoch(ranker, part)[1].params
    monkeypatch.setattr(batching, "MIN_SEQUENTIAL_LENGTH", 0)
    [chunk] = QuerySource(part, 7).iter_chunks(np.random.RandomState(0))
    assert chunk.microbatch_size == 1
    assert_allclose(run_one_epoch(ranker, part)[1].params["W1"], expected["W1"], atol=1e-6)


@pytest.mark.parametrize("batch_queries", [1, 4, 1000])
def test_epoch_visits_each_query_once(make_queries, batch_queries):
    def count_documents(ranker, params, batch):
        return batch.mask.sum(), params

    part = Part.of([*make_queries(9), *make_queries(8, sizes=(100, 140))], Scaling(5))
    batches = QuerySource(part, batch_queries).draw_batches(np.random.RandomState(0))
    assert sorted(np.concatenate(batches)) == list(range(17))
    assert len(batches) == -(-17 // batch_queries)
    ranker = replace(hw3.RANKERS["pointwise"], gradients=count_documents)
    chunks = QuerySource(part, batch_queries).iter_chunks(np.random.RandomState(0))
    _, metrics = step.run_epoch(
        ranker.trainer, ranker.init_state(np.random.RandomState(0), 5), chunks
    )
    assert_allclose(metrics[:, 0], [part.lengths[batch].mean() for batch in batches], rtol=1e-6)


def test_weights_are_normalized_over_training_set_not_within_batch(part):
    def report_one(ranker, params, batch):
        return 1.0, params

    weights = np.arange(1.0, 31)
    weighted = Part.of(replace(part.dataset, weights=weights), part.scaling)
    ranker = replace(hw3.RANKERS["pointwise"], gradients=report_one)
    assert_allclose(np.sort(run_one_epoch(ranker, weighted)[2][:, 0]), weights / 15.5, rtol=1e-6)


@pytest.mark.parametrize("algorithm", ["lambdarank", GRADIENT_RANKERS["python"]])
def test_batch_queries_option_trains(algorithm, make_queries):
    queries = make_queries()
    model = hw3.train(queries, algorithm=algorithm, batch_queries=8, epochs=15)
    assert model.settings["batch_queries"] == 8
    assert hw3.evaluate(queries, model.predict(queries))["ndcg"] > 0.85


@pytest.mark.parametrize("batch_queries", [1, 5])
def test_each_query_gets_unique_key_and_its_extras(part, batch_queries):
    def report_key_and_extras(ranker, params, batch):
        return jnp.stack([jax.random.uniform(batch.key), batch.extras["count"].sum()]), params

    ranker = replace(
        hw3.RANKERS["pointwise"],
        gradients=report_key_and_extras,
        metric_names=("draw", "count"),
        batch_queries=batch_queries,
    )
    part = replace(part, extras={"count": np.ones(len(part.labels))})
    _, state, first = run_one_epoch(ranker, part)
    chunks = ranker.create_batch_source(part).iter_chunks(np.random.RandomState(0))
    _, second = step.run_epoch(ranker.trainer, state, chunks)
    assert len({*first[:, 0], *second[:, 0]}) == 2 * len(first)
    assert first[:, 1].sum() * batch_queries == pytest.approx(len(part.labels))


def test_step_trains_any_pytree_on_host_batches():
    @dataclass(frozen=True)
    class LeastSquares(step.Trainer):
        donates_state = True

        def build_optimizer(self, hyperparameters):
            return optax.sgd(hyperparameters["learning_rate"])

        def compute_gradients(self, state, batch):
            def compute_loss(params):
                return ((params[0] * batch.features["x"] + params[1][0] - batch.labels) ** 2).mean()

            return jax.value_and_grad(compute_loss)(state.params)

    class Source:
        def iter_chunks(self, rng):
            for x in rng.normal(size=(100, 8)).astype(np.float32):
                yield ArrayChunk.from_batch(Batch({"x": x}, 3 * x - 1, None))

    params = (np.float32(0), [np.float32(0)])
    state = step.create_train_state(LeastSquares(), params, 0, {"learning_rate": np.float32(0.1)})
    state, _ = next(step.fit(LeastSquares(), state, Source(), np.random.RandomState(0)))
    assert_allclose(jax.tree.leaves(state.params), [3, -1], atol=1e-4)
    assert state.step == 100


def test_folds_share_features_but_not_labels(make_queries):
    folds = []

    def run_fold(learner, fold: Fold):
        folds.append(fold)
        return hw3.run_fold(learner, fold)

    raw = [Query(q.qid, q.features * 500, q.labels) for q in make_queries()]
    replace(hw3.WORKBENCH, run_fold=run_fold).cross_validate(raw, epochs=1)
    rows = [fold.train.device_rows for fold in folds]
    assert len({item.features.unsafe_buffer_pointer() for item in rows}) == 1
    assert [np.sum(item.labels) for item in rows] == [fold.train.labels.sum() for fold in folds]


def test_large_data_gets_finer_buckets():
    lengths = np.array([6, 60, 130, 400])
    assert select_bucket_lengths(np.repeat(lengths, 100)) == (32, 128, 400)
    assert select_bucket_lengths(np.repeat(lengths, 4000)) == (8, 64, 160, 400)


def test_rare_length_trains_in_next_bucket(make_queries):
    assert select_bucket_lengths(np.array([1000] * 100 + [20, 300])) == (1000,)
    assert select_bucket_lengths(np.array([1000] + [20] * 100)) == (32, 1000)
    merged = Part.of(Queries.of([*make_queries(40, sizes=(90, 99)), *make_queries(1)]), Scaling(5))
    assert merged.bucket_lengths == (128,)
    parts = merged, replace(merged, shared_bucket_lengths=(32, 128))
    assert_allclose(*(next(LAMBDARANK.stages(p, p)).params["W1"] for p in parts), atol=1e-5)


def test_hyperparameters_and_seeds_do_not_recompile(make_queries):
    traces = []

    def record_trace(ranker, params, batch):
        traces.append(ranker.name)
        return hw3.gradients(ranker, params, batch)

    queries, norms, ranker = make_queries(), [], replace(LAMBDARANK, gradients=record_trace)
    for seed, (learning_rate, l2) in enumerate([(0.001, 1e-6), (0.001, 0.1), (0.01, 0.1)]):
        options = {"learning_rate": learning_rate, "l2": l2, "epochs": 2 + seed, "seed": seed}
        norms.append(np.square(hw3.train(queries, algorithm=ranker, **options).params["W1"]).sum())
    assert traces == ["lambdarank"]
    assert norms[0] > norms[1] > norms[2]


def test_optimizer_may_branch_on_learning_rate(make_queries):
    def make_optimizer(learning_rate):
        return optax.adam(optax.warmup_cosine_decay_schedule(0, learning_rate, 5, 1000))

    queries, ranker = make_queries(), replace(LAMBDARANK, make_optimizer=make_optimizer)
    model = hw3.train(queries, algorithm=ranker, epochs=5)
    assert hw3.evaluate(queries, model.predict(queries))["ndcg"] > 0.85


def test_sparse_rows_train_like_dense_rows(make_queries):
    queries = make_queries()
    for query in queries:
        query.features[query.features < 0.6] = 0
    parts = [Part.of(queries, s) for s in (Scaling(5), Scaling(5, sparse_columns=np.arange(5)))]
    assert isinstance(parts[1].device_rows.features, tuple)
    dense, sparse = (next(LAMBDARANK.stages(part, part)) for part in parts)
    assert_allclose(sparse.params["W1"], dense.params["W1"], atol=1e-6)
    assert_array_equal(dense.score(parts[1]), dense.score(parts[0]))


def test_step_on_threads_matches_step_on_one_thread(make_queries, monkeypatch):
    queries, models = make_queries(40, sizes=(64, 100)), []
    for core_count in (1, 3):
        monkeypatch.setattr(partial_steps, "count_cores", lambda count=core_count: count)
        assert partial_steps.count_step_threads(25) == core_count
        models.append(hw3.train(queries, algorithm="pointwise", batch_queries=25, epochs=2))
    expected, actual = models
    assert actual.history[-1]["loss"] == pytest.approx(expected.history[-1]["loss"], rel=1e-5)
    for name, weights in expected.params.items():
        np.testing.assert_allclose(actual.params[name], weights, atol=1e-6)
