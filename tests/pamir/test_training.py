from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("scipy")

from scipy.sparse import csr_array, eye_array
from scipy.spatial.distance import cdist

from experiments.errors import InputError
from experiments.pamir import updates
from experiments.pamir.kernel import MAX_KERNEL_IMAGES, compute_rbf_kernel
from experiments.pamir.model import PamirModel
from experiments.pamir.settings import PamirSettings
from experiments.pamir.sparse import build_indicator_matrix, is_dense
from experiments.pamir.task import RetrievalTask
from experiments.pamir.training import (
    BLOCK_SIZE,
    PamirLearner,
    iter_checkpoints,
    sample_triplets,
    train_model,
)
from experiments.pamir.weighting import Weighting
from experiments.storage.model_file import save_model


def to_csr(rows):
    return csr_array(np.array(rows, np.float32))


def score_task(model, task):
    return model.scorer(task.images)(task.queries)


@pytest.fixture(scope="module")
def task():
    """Signed values, with an empty query, an empty image and two identical images."""
    rng = np.random.default_rng(0)
    queries = rng.normal(size=(9, 5)) * (rng.random((9, 5)) < 0.5)
    images = rng.normal(size=(12, 7)) * (rng.random((12, 7)) < 0.5)
    queries[3], images[11], images[1] = 0, 0, images[0]
    return RetrievalTask(to_csr(queries), to_csr(images), to_csr(rng.random((9, 12)) < 0.3))


@pytest.fixture(params=["sparse", "dense", "rbf"])
def task_and_kernel(request, task):
    """One case for each of the three types of training state."""
    if request.param == "sparse":
        task = replace(task, images=to_csr(np.pad(task.images.toarray(), [(0, 0), (0, 50)])))
    assert is_dense(task.images) == (request.param != "sparse")
    return task, "rbf" if request.param == "rbf" else "linear"


def run_reference_updates(queries, images, triplets, c):
    """Return W after each update, computed directly from the formula."""
    weights, history = np.zeros((queries.shape[1], images.shape[1])), []
    for query, positive, negative in triplets:
        v = np.outer(queries[query], images[positive] - images[negative])
        loss = max(0, 1 - queries[query] @ weights @ (images[positive] - images[negative]))
        if np.sum(v**2) > 1e-12:
            weights = weights + min(c, loss / np.sum(v**2)) * v
        history.append(weights)
    return np.array(history)


@pytest.mark.parametrize("c", [0.01, 0.3, 100])
def test_updates_match_reference(task_and_kernel, c):
    task, kernel = task_and_kernel
    triplets = np.random.default_rng(1).integers([9, 12, 12], size=(300, 3))
    learner = PamirLearner(task, PamirSettings(c=c, kernel=kernel, gamma=0.4))
    learner.apply_triplets(triplets[:120])
    learner.apply_triplets(triplets[120:])
    features = task.images.toarray().astype(float)
    if kernel == "rbf":  # Use explicit features whose dot products are the kernel.
        values, vectors = np.linalg.eigh(np.exp(-0.4 * cdist(features, features, "sqeuclidean")))
        features = vectors * np.sqrt(np.maximum(values, 0))
    history = run_reference_updates(task.queries.toarray(), features, triplets, c)
    for average, expected in ((False, history[-1]), (True, history.mean(axis=0))):
        model, tolerance = learner.create_model(average), 1e-4 * np.abs(expected).max()
        weights = model.weights if kernel == "linear" else model.weights @ features
        np.testing.assert_allclose(weights, expected, atol=tolerance)
        expected_scores = task.queries @ expected @ features.T
        np.testing.assert_allclose(score_task(model, task), expected_scores, atol=9 * tolerance)


def test_identical_images_and_empty_queries_leave_weights_zero(task_and_kernel):
    task, kernel = task_and_kernel
    learner = PamirLearner(task, PamirSettings(c=1e9, kernel=kernel))
    learner.apply_triplets(np.array([[0, 0, 1], [1, 4, 4], [2, 11, 11], [3, 2, 5]]))
    assert not learner.create_model().weights.any()


@pytest.mark.parametrize("triplet", [[9, 0, 1], [0, 12, 1], [0, 1, -1], [0, 1]])
def test_apply_triplets_rejects_invalid_triplet(task, triplet):
    with pytest.raises(InputError, match="within 9 queries and 12 images"):
        PamirLearner(task, PamirSettings()).apply_triplets(np.array([triplet]))


@pytest.mark.parametrize(
    "state_type", [updates.SparseState, updates.DenseState, updates.KernelState]
)
def test_compiled_update_never_copies_weights(task, state_type):
    queries, images = map(updates.DeviceCsr.from_scipy, (task.queries, task.images))
    if state_type is not updates.SparseState:
        images = np.eye(12, dtype="f4")
    arguments = state_type.create_zeros(5, 12), queries, images, np.zeros((4, 3), "i4"), 4, 0.1, 0.0
    instructions = updates.run_updates.lower(*arguments).compile().as_text().splitlines()
    weight_instructions = [line for line in instructions if "= f32[5,12" in line]
    assert weight_instructions
    assert not [line for line in weight_instructions if " copy(" in line]


def test_dense_update_requests_float32_products(task):
    """By default, a GPU would multiply at a lower precision."""
    state, queries = (
        updates.DenseState.create_zeros(5, 7),
        updates.DeviceCsr.from_scipy(task.queries),
    )
    arguments = state, queries, task.images.toarray(), np.zeros((4, 3), "i4"), 4, 0.1, 0.0
    lines = updates.run_updates.lower(*arguments).as_text().splitlines()
    assert (products := [line for line in lines if ".dot_general" in line])
    assert all("HIGHEST" in line for line in products)


def test_triplets_have_uniform_relevant_pair_and_uniform_negative():
    relevance = np.array([[1, 0, 0, 1, 0], [0] * 5, [1] * 5, [0, 1, 1, 1, 1], [0, 0, 1, 0, 0]])
    task = RetrievalTask(to_csr(np.eye(5)), to_csr(np.eye(5)), to_csr(relevance))
    frequencies = np.zeros((5, 5, 5))
    np.add.at(frequencies, tuple(next(sample_triplets(task, seed=0)).T), 1 / BLOCK_SIZE)
    negatives = (1 - relevance) / np.maximum((1 - relevance).sum(axis=1, keepdims=True), 1)
    expected = relevance[:, :, None] * negatives[:, None, :] / 7
    np.testing.assert_allclose(frequencies, expected, rtol=0.1)


def test_weights_depend_on_seed_but_not_on_checkpoints(task):
    settings = PamirSettings(iterations=BLOCK_SIZE + 500, average=True)
    models = list(iter_checkpoints(task, settings, interval=12_000))
    assert [model.settings.iterations for model in models] == [12_000, 24_000, BLOCK_SIZE + 500]
    np.testing.assert_array_equal(models[-1].weights, train_model(task, settings).weights)
    assert (models[-1].weights != train_model(task, replace(settings, seed=1)).weights).any()


def test_train_model_rejects_degenerate_task(task):
    with pytest.raises(InputError, match="no triplet to train on"):
        train_model(replace(task, relevance=to_csr(np.ones((9, 12)))), PamirSettings())
    with pytest.raises(InputError, match="image matrix is all zeros"):
        train_model(replace(task, images=0 * task.images), PamirSettings())
    with pytest.raises(InputError, match="scale it down"):
        train_model(replace(task, images=1e20 * task.images), PamirSettings())


def test_train_model_rejects_oversized_task():
    def build_task(word_count, images):
        queries = build_indicator_matrix([[0]], word_count)
        return RetrievalTask(queries, images, build_indicator_matrix([[0]], images.shape[0]))

    many_images = eye_array(MAX_KERNEL_IMAGES + 1).tocsr()
    with pytest.raises(InputError, match="use the linear kernel"):
        train_model(build_task(1, many_images), PamirSettings(kernel="rbf"))
    with pytest.raises(InputError, match="1,000,000 x 1,000,000 weights"):
        train_model(build_task(10**6, build_indicator_matrix([[0], [1]], 10**6)), PamirSettings())


def test_default_gamma_makes_scores_scale_invariant(task):
    settings = PamirSettings(iterations=200, kernel="rbf")
    scaled_task = replace(task, images=64 * task.images)
    model, scaled_model = train_model(task, settings), train_model(scaled_task, settings)
    assert model.settings.gamma == pytest.approx(1 / task.images.toarray().var(axis=0).sum())
    scaled_scores = score_task(scaled_model, scaled_task)
    np.testing.assert_allclose(scaled_scores, score_task(model, task), atol=1e-5)


def test_rbf_kernel_is_accurate_for_large_norms_and_across_blocks():
    rng = np.random.default_rng(0)
    left, right = (np.float32(1000 + rng.random((count, 3))) for count in (1500, 800))
    actual = compute_rbf_kernel(to_csr(left), to_csr(right), gamma=2)
    np.testing.assert_allclose(actual, np.exp(-2 * cdist(left, right, "sqeuclidean")), rtol=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_loaded_model_gives_same_scores(task, kernel, tmp_path):
    weighting = Weighting(np.arange(1.0, 6), np.arange(1.0, 8))
    model = train_model(task, PamirSettings(iterations=200, kernel=kernel), weighting)
    model.save(tmp_path / "model")
    loaded = PamirModel.load(tmp_path / "model")
    assert loaded.settings == model.settings
    np.testing.assert_array_equal(score_task(loaded, task), score_task(model, task))
    with pytest.raises(InputError, match=r"expected images with 7 blobs, got shape \(9, 5\)"):
        loaded.scorer(task.queries)


def test_format_1_model_loads():
    model = PamirModel.load(Path(__file__).with_name("model_format_1.npz"))
    assert model.words == ["sky", "sea"]
    # q = (0.6, 0.8), q'A = (0.6, 1), and the image is the first of two support images.
    score = model.scorer(to_csr([[5, 0, 9]]))(to_csr([[1, 1]]))
    assert score.item() == pytest.approx(0.6 + np.exp(-1))


def test_load_rejects_model_without_arrays(tmp_path):
    save_model(tmp_path / "empty.npz", "pamir", {}, {})
    with pytest.raises(InputError, match=r"empty\.npz: a corrupt PAMIR model"):
        PamirModel.load(tmp_path / "empty.npz")
