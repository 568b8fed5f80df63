"""`recommended` and `blend`: the objective, the encoding, the weights, and both kinds of batch."""

from dataclasses import replace
from itertools import permutations

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.console.options import configured
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.io.sources import read_dataset
from experiments.rankers.ensembles import members, recommended, ridge, weighting
from experiments.rankers.losses.ensemble import ensemble_loss
from experiments.rankers.networks import encoding
from experiments.training import Batch, Part, step
from experiments.training.batch import pad_to_bucket
from experiments.training.packing import PackedRowSource
from query import Queries, Query


@pytest.mark.parametrize("lengths", [(5, 1, 34), (12,)], ids=["packed", "padded"])
def test_loss_and_gradient_match_loop_over_pairs(lengths):
    rng, count = np.random.default_rng(0), sum(lengths)
    scores, segments = rng.normal(size=(2, count)), np.repeat(range(len(lengths)), lengths)
    targets = rng.integers(0, 3, count) / 2
    gains, dcg = targets**2, 0
    expected = 0.4 * (1 / (1 + np.exp(-scores)) - targets) / np.take(lengths, segments)
    for s, gradient in zip(scores, expected, strict=True):
        ranks = np.array([1 + (s[segments == segments[i]] > s[i]).sum() for i in range(count)])
        discounts = 1 / np.log2(1 + ranks)
        dcg += gains @ discounts / 2 / len(lengths)
        for i, j in permutations(range(count), 2):
            if segments[i] == segments[j] and gains[i] > gains[j]:
                weight = abs(ranks[i] - ranks[j]) ** -1.5 + 2 / lengths[segments[i]]
                weight += 0.25 * abs(discounts[i] - discounts[j])
                pair_lambda = weight * (gains[i] - gains[j]) / (1 + np.exp(s[i] - s[j]))
                gradient[[i, j]] += [-pair_lambda, pair_lambda]

    if len(lengths) > 1:
        batch = Batch.from_query(targets, gain=gains, segment=segments, weight=segments + 1.0)
        expected *= segments + 1
    else:
        batch, padding = pad_to_bucket(Batch.from_query(targets, gain=gains), 40), (0, 40 - count)
        scores = np.pad(scores, ((0, 0), padding), constant_values=np.nan)
        expected = np.pad(expected, ((0, 0), padding))
    loss, actual = jax.jit(jax.value_and_grad(ensemble_loss))(scores, batch)
    assert loss == pytest.approx(-dcg, rel=1e-5)
    assert_allclose(actual, expected, atol=1e-5)


def return_gradient(ranker, state, grads):
    """An `update` that exposes the gradient as the next parameters."""
    return grads, state[1]


def prepare_training(part, **options):
    """Return the ranker, its initial state, and the first step's chunk."""
    learner = configured(hw3.RANKERS["recommended"], {"hidden": 8, **options})
    learner = replace(learner, update=return_gradient)
    rng = np.random.RandomState(0)
    ranker = learner.create_ranker(part, rng)
    state, source = ranker.init_state(rng, 5), ranker.create_batch_source(part)
    chunk = next(source.iter_chunks(rng))
    return ranker, state, source.part, replace(chunk, stop=1)


def assert_gradients_close(actual, expected):
    scale = max(np.abs(values).max() for values in expected.values())
    assert scale > 0
    for name, values in expected.items():
        assert_allclose(actual[name], values, rtol=1e-3, atol=1e-4 * scale)


def test_batch_gradient_is_mean_of_query_gradients(make_queries):
    no_pairs = Query("no pairs", np.ones((4, 5)), [1, 1, 1, 1])
    queries = [*make_queries(2, sizes=(5, 20)), *make_queries(1, sizes=(40, 50)), no_pairs]
    ranker, state, part, chunk = prepare_training(Part.of(queries, Scaling(5)), batch_queries=4)
    final, metrics = step.run_epoch(ranker.trainer, state, [chunk])

    compute_gradients = jax.jit(lambda batch: ranker.gradients(ranker, state.params, batch))
    per_query = []
    for slot, position in enumerate(np.asarray(chunk.indices[0])):
        key = jax.random.wrap_key_data(np.array([state.seed, slot], np.uint32))
        batch = pad_to_bucket(part.get_batch(position), 128)
        per_query.append(compute_gradients(batch._replace(key=key)))
    loss, expected = jax.tree.map(lambda *values: np.mean(values, axis=0), *per_query)
    assert sorted(np.asarray(chunk.indices[0])) == [0, 1, 2, 3]
    assert metrics[0, 0] == pytest.approx(loss, rel=1e-4)
    assert_gradients_close(final.params, expected)


def test_packed_gradient_is_weighted_sum_of_query_gradients(make_queries):
    dataset = make_queries(16, sizes=(32, 33)).to_dataset()  # Exactly one packed step.
    weighted = replace(dataset, weights=np.arange(1.0, 17))
    part, gradients = Part.of(weighted, Scaling.fit("query", dataset)), []
    for batch_queries in (None, 16):
        options = {"batch_queries": batch_queries, "dropout": 0, "noise": 0}
        ranker, state, _, chunk = prepare_training(part, **options)
        gradients.append(step.run_epoch(ranker.trainer, state, [chunk])[0].params)
    assert_gradients_close(gradients[0], jax.tree.map(lambda mean: 16 * mean, gradients[1]))


def test_memory_of_whole_query_step_is_linear_in_length(make_queries):
    part = Part.of(make_queries(4, sizes=(8000, 8001)), Scaling(5))
    ranker, state, _, chunk = prepare_training(part, batch_queries=4)
    memory = step.run_chunk.lower((ranker.trainer, 0), state, chunk).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * 8000**2 / 4  # A quarter of one float32 pair matrix.


def fit_and_encode(x, ramp_count, gains=None, importance=None):
    part = Part.of([Query(1, x, np.arange(len(x)) % 2)], Scaling(x.shape[1]))
    gains = np.ones(len(x)) if gains is None else gains
    fitted = encoding.fit_encoding(part, gains, ramp_count, np.random.RandomState(0))
    fitted["importance"] = np.ones_like(fitted["mean"]) if importance is None else importance
    encode = jax.jit(lambda x: encoding.encode_features(fitted, x, lambda v: v.mean(0)[None]))
    return fitted, *map(np.asarray, encode(x))


def test_encoding_keeps_order_of_extreme_values():
    tail = np.geomspace(1, 2, 5)
    x = np.float32([*-tail[::-1], *np.linspace(-0.01, 0.01, 5000), *tail])[:, None]
    _, standardized, _ = fit_and_encode(x, 2)
    assert np.abs(x / x.std())[[4, -5]].min() > 2 * encoding.TAIL_START
    assert (np.diff(standardized[:, :2], axis=0) > 0).all()


def test_half_of_encoding_sample_follows_gains():
    x = np.float32(np.arange(100) == 0)[:, None]
    assert fit_and_encode(x, 2, gains=x[:, 0])[0]["mean"] == pytest.approx(0.5 + 0.5 / 100)


def test_importance_scales_every_column_of_a_feature_and_removes_none():
    importance = encoding.compute_importance(np.float32([-0.9, 0.6, 0]))
    assert_allclose(importance**2, np.array([1.0, 0.7, 0.1]) / 0.6, rtol=1e-6)
    assert_allclose(encoding.compute_importance(np.zeros(3)), 1)
    x = np.random.default_rng(0).random((20, 3), np.float32)
    unscaled, scaled = (fit_and_encode(x, 3, importance=v)[1:] for v in (None, importance))
    assert_allclose(np.hstack(scaled), np.hstack(unscaled) * np.tile(importance, 6), atol=1e-6)


def test_noise_and_dropout_affect_only_regularized_networks(make_queries):
    part, gradients = Part.of(make_queries(), Scaling(5)), []
    for rate in (0, 0.5):
        ranker, state, _, chunk = prepare_training(part, dropout=rate, noise=rate)
        gradients.append(step.run_epoch(ranker.trainer, state, [chunk])[0].params)
    changed = {name for name in gradients[0] if (gradients[0][name] != gradients[1][name]).any()}
    assert changed == {"W1", "b1", "W2", "b2"}


def test_weight_decay_differs_between_members(make_queries):
    part = Part.of(make_queries(), Scaling(5))
    ranker, state, *_ = prepare_training(part, learning_rate=0.1, weight_decay=0.5)
    zeros = jax.tree.map(np.zeros_like, state.params)
    updates, _ = jax.jit(ranker.optimizer.update)(zeros, state[1], state.params)
    for name, rate in {"W1": 0.05, "additive": 0.05, "plain/W1": 0.15, "homework/W1": 0}.items():
        assert_allclose(updates[name], -rate * state.params[name], rtol=1e-5)


def test_ridge_matches_stacked_least_squares(make_queries, monkeypatch):
    monkeypatch.setattr(ridge, "BLOCK_CELLS", 200)
    dataset = replace(make_queries(9).to_dataset(), weights=np.arange(1.0, 10))
    part = Part.of(dataset, Scaling(5))
    identity = {"mean": np.zeros(5, np.float32), "deviation": np.ones(5, np.float32)}
    rows, targets, total_weight = [], [], 0
    for x, y, weight in zip(
        part.features(), part.split_by_query(part.labels), range(1, 10), strict=True
    ):
        rows.append((x - x.mean(axis=0)) * np.sqrt(weight * y.mean()))
        targets.append(y * np.sqrt(weight / y.mean()))
        total_weight += weight * y.sum()
    rows.append(np.sqrt(ridge.PENALTY * total_weight) * np.eye(5))
    expected = np.linalg.lstsq(np.vstack(rows), np.concatenate([*targets, np.zeros(5)]))[0]
    actual = ridge.fit_ridge(identity, part, part.labels)
    assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-5)


def test_epoch_samples_long_query_unless_relevant_documents_are_rare():
    lengths, relevant_counts = [40, 3000, 3000, 3000], [9, 2, 24, 300]
    queries = [
        Query(qid, np.ones((length, 1)), np.arange(length) < count)
        for qid, (length, count) in enumerate(zip(lengths, relevant_counts, strict=True))
    ]
    part = Part.of(queries, Scaling(1))
    sample_lengths = members.compute_sample_lengths(part)
    assert sample_lengths.tolist() == [40, 3000, 2000, 512]
    [chunk] = PackedRowSource(part, 8, 1, sample_lengths).iter_chunks(np.random.RandomState(0))
    indices, positions = (array[: chunk.stop].ravel() for array in (chunk.indices, chunk.positions))
    assert np.bincount(indices).tolist() == [40, 3000, 2000, 512]
    assert len(set(zip(indices, positions, strict=True))) == len(indices)
    assert positions[indices == 3].max() > 2900


@pytest.mark.parametrize("best", range(3))
def test_weights_move_from_prior_to_best_model_as_validation_grows(best, make_queries):
    part, prior = Part.of(make_queries(300), Scaling(5)), np.array([0.8, 0.1, 0.1])
    scores = np.random.default_rng(0).normal(size=(len(part.labels), 3))
    scores[:, best] += 0.5 * part.labels
    scores *= [1, 100, 0.01]

    def fit_weights(query_count, uses_labels=True):
        selected = part.select(np.arange(query_count))
        rows = scores[: len(selected.labels)]
        centered = np.vstack([query - query.mean(0) for query in selected.split_by_query(rows)])
        return weighting.fit_coefficients(rows, selected, prior, uses_labels) * centered.std(0)

    assert_allclose(fit_weights(300, uses_labels=False), prior, rtol=1e-5)
    assert_allclose(fit_weights(1), prior, atol=0.25)
    assert_allclose(fit_weights(300), np.eye(3)[best], atol=0.01)


def test_validation_rejects_members_that_overfit(make_queries):
    def iter_queries(seed, sign):  # Only a nonlinear model can use column 2, which then reverses.
        rng = np.random.default_rng(seed)
        for query in make_queries(seed=seed):
            x = rng.random(query.features.shape)
            labels = x[:, 0] + 0.3 * rng.normal(size=len(x)) > 0.6
            x[:, 2] = 0.5 + (0.25 + sign * 0.4 * (labels - 0.5)) * rng.choice([-1, 1], len(x))
            yield Query(query.qid, x, labels)

    train, vali = Queries.of(iter_queries(0, 1)), Queries.of(iter_queries(1, -1))
    test = Part.of(iter_queries(2, -1), Scaling(5))
    model = hw3.train(train, vali, "recommended", epochs=10)
    member_ndcgs = [
        test.measure(replace(model, params={**model.params, "coefficients": coefficients}))
        for coefficients in np.eye(5, dtype=np.float32)
    ]
    assert member_ndcgs[0] < max(member_ndcgs) - 0.1
    assert test.measure(model) > max(member_ndcgs) - 0.01


def test_only_cross_validation_refits_on_validation_queries(folds, monkeypatch):
    def record_size(ranker, train):
        sizes.append(len(train))
        return create_batch_source(ranker, train)

    sizes, create_batch_source = [], members.MemberRanker.create_batch_source
    monkeypatch.setattr(members.MemberRanker, "create_batch_source", record_size)
    options = {"algorithm": "recommended", "epochs": 2}
    refitted, plain = (
        hw3.cross_validate(folds, fold=1, **options, **changes).folds[0]
        for changes in ({}, {"refit_epochs": 0})
    )
    hw3.train(folds / "Fold1/train.txt", folds / "Fold1/vali.txt", **options)
    train_count, vali_count = (
        len(read_dataset(folds / f"Fold1/{role}.txt")) for role in ("train", "vali")
    )
    assert sizes == [train_count, train_count + vali_count, train_count, train_count]
    assert refitted.vali_curve == plain.vali_curve
    assert not np.allclose(refitted.scores, plain.scores)
    assert len(refitted.model.training_queries) > len(plain.model.training_queries)


def test_ramps_span_quantiles_and_constant_feature_encodes_to_zero():
    fitted, standardized, ramps = fit_and_encode(np.float32([[0, 1, 2, 6, 10], [7] * 5]).T, 2)
    uncentered = (ramps + fitted["levels"].ravel())[:, ::2].T
    assert_allclose(uncentered, [[0, 0.5, 1, 1, 1], [0, 0, 0, 0.5, 1]], atol=1e-6)
    assert_allclose(standardized[:, ::2].std(axis=0), [1, 1 / 1.1, 0], atol=1e-5)
    assert not standardized[:, 1::2].any() and not ramps[:, 1::2].any()


def test_only_most_often_nonzero_features_are_encoded(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_ENCODED_FEATURES", 2)
    x = np.float32([[0, 1, 0, 4], [0, 2, 5, 3], [1, 3, 0, 1]])
    fitted, standardized, remainder = fit_and_encode(x, 3)
    assert fitted["columns"].tolist() == [1, 3]
    assert standardized.shape[1] + remainder.shape[1] == encoding.count_encoded_inputs(4, 3)
    assert_allclose(remainder[:, -4:], x)


def test_learns_interaction_with_query_level_feature(make_queries):
    def iter_queries(seed):
        for query in make_queries(seed=seed):
            x, is_swapped = query.features.copy(), int(query.qid) % 2
            x[:, 2], x[:, :2] = is_swapped, x[:, [is_swapped, 1 - is_swapped]]
            yield Query(query.qid, x, query.labels)

    train, vali, test = (Queries.of(iter_queries(seed)) for seed in range(3))
    model = hw3.train(train, vali, "recommended", epochs=10)
    scores = model.predict(test)
    assert hw3.evaluate(test, scores)["ndcg"] > 0.88
    reversed_queries = [Query(q.qid, q.features[::-1], q.labels[::-1]) for q in test][::-1]
    assert_allclose(model.predict(reversed_queries)[::-1], scores, atol=1e-5)


def test_continued_training_starts_from_members_and_keeps_encoding(make_queries):
    vali = make_queries(seed=1)
    initial = hw3.train(make_queries(), vali, "recommended", epochs=3)
    model = hw3.train(make_queries(seed=2), vali, init_model=initial, epochs=1, learning_rate=1e-7)
    for name in initial.params.keys() - {"ridge", "coefficients"}:
        assert_allclose(model.params[name], initial.params[name], atol=1e-5)
    assert not np.array_equal(model.params["ridge"], initial.params["ridge"])
    with pytest.raises(InputError, match="hidden cannot change"):
        hw3.train(vali, init_model=initial, hidden=8)


def test_blend_with_zero_tree_share_ranks_like_recommended(make_queries):
    pytest.importorskip("lightgbm")
    train, vali = make_queries(), make_queries(seed=1)
    expected = hw3.train(train, vali, "recommended", epochs=3).predict(vali)
    blend = hw3.train(train, vali, "blend", epochs=3, tree_share=0)
    assert_allclose(blend.predict(vali), blend.params["shares"][0] * expected, rtol=1e-5)


@pytest.mark.parametrize(("query_count", "tree_weight"), [(50, 0.05), (200, 0.2), (400, 0.2)])
def test_prior_weight_of_forests_grows_with_training_queries(
    query_count, tree_weight, make_queries
):
    train = Part.of(make_queries(query_count), Scaling(5))
    part = weighting.select_calibration_queries(train, train.select_none())
    scores = np.tile(part.labels[:, None], 3)
    weights = hw3.RANKERS["blend"]._select_coefficients(scores, train, train.select_none())
    assert_allclose(weights[1:] / weights.sum(), tree_weight, rtol=1e-5)


def test_abundant_data_trains_one_network_until_plateau(make_queries, monkeypatch):
    monkeypatch.setattr(recommended, "ABUNDANT_QUERY_COUNT", 30)
    monkeypatch.setattr(recommended, "PLATEAU_GAIN", 1)
    train, vali = make_queries(30), make_queries(6, seed=1)

    def get_member_and_epoch_counts(**options):
        model = hw3.train(train, vali, "recommended", epochs=4, ramps=1, **options)
        return len(model.params["coefficients"]), len(model.history)

    assert get_member_and_epoch_counts(hidden=2) == (2, 3)  # 20 x 2 + 2 weights
    assert get_member_and_epoch_counts(hidden=2, patience=0) == (2, 4)
    assert get_member_and_epoch_counts(hidden=2, members=1) == (5, 4)
    learner = configured(hw3.RANKERS["recommended"], {"ramps": 1, "hidden": 3})
    assert not learner.has_abundant_data(Part.of(train, Scaling(5)))  # 20 x 3 + 3 weights


@pytest.mark.parametrize("name", ["recommended", "blend"])
def test_stored_relu_mixture_keeps_its_scores(name, root):
    if name == "blend":
        pytest.importorskip("lightgbm")
    fixtures = root / "tests/fixtures"
    scores = hw3.predict(fixtures / f"mixture/{name}.npz", fixtures / "format2/inputs/raw.test.txt")
    assert_allclose(scores, np.loadtxt(fixtures / f"mixture/{name}.scores"), atol=1e-5)
