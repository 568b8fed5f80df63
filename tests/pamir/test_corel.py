"""The Corel5k protocol, the metrics and the baselines."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("scipy")

from scipy.sparse import csr_array

from experiments.errors import InputError
from experiments.metrics.ranking import rank_rows
from experiments.pamir import plsa
from experiments.pamir.baselines import fit_baseline
from experiments.pamir.corel import caption_queries, load_corel
from experiments.pamir.corpus import Collection, drop_test_images, split_collection
from experiments.pamir.measures import measure
from experiments.pamir.selection import fit_pamir
from experiments.pamir.settings import PamirSettings
from experiments.pamir.sparse import build_indicator_matrix
from experiments.pamir.synthetic import generate_collection, synthetic_corpus
from experiments.pamir.task import RetrievalTask
from experiments.pamir.training import sample_triplets, train_model
from experiments.pamir.weighting import Weighting, apply_tfidf, compute_idf

SPARSE_ARFF = """@relation tiny

@attribute Cluster1 {0,1}
@attribute Cluster2 {0,1}
@attribute sky {0,1}
@attribute f-16 {0,1}
@attribute sea {0,1}
@data
{0 1,2 1,3 1}
{1 1,2 1,4 1}
{}
{0 1,4 1}
"""


@pytest.fixture
def write_arff(tmp_path):
    """Write the same text to each of the files `names`, and return their directory."""
    pytest.importorskip("arff")

    def write(text, names=("train.arff", "test.arff"), **options):
        for name in names:
            (tmp_path / name).write_text(text, **options)
        return tmp_path

    return write


@pytest.fixture(scope="module")
def corel5k(real_data):
    pytest.importorskip("arff")
    return load_corel(real_data / "corel5k")


def build_identity_matrix(size):
    return build_indicator_matrix(np.arange(size)[:, None], size)


@pytest.mark.parametrize("cell", ["?", "-1", "nan", "1e39"])
def test_load_corel_rejects_invalid_count(write_arff, cell):
    text = SPARSE_ARFF.replace("Cluster2 {0,1}", "Cluster2 real").replace("{1 1,", f"{{1 {cell},")
    with pytest.raises(InputError, match="expected a count for Cluster2 of image 1"):
        load_corel(write_arff(text))


def test_load_corel_follows_weka(write_arff):
    """With an escaped quote, a comment after a row, and a word whose omitted value is 1."""
    text = SPARSE_ARFF.replace("sky {0,1}", r"'bird\'s' {1,0}").replace("{}", "{2 0} % no bird's")
    corpus = load_corel(write_arff(text, encoding="utf-8-sig", newline="\r\n"))
    assert corpus.words == ["bird's", "sea"]
    assert corpus.train.captions.toarray().tolist() == [[1, 0], [1, 1], [0, 0], [1, 1]]


def test_vocabulary_is_words_of_two_test_images(write_arff):
    write_arff("the dense copy is not read", ["x-train.arff"])
    corpus = load_corel(write_arff(SPARSE_ARFF, ["x-train-sparse.arff", "x-test.arff"]))
    assert corpus.words == ["sky", "sea"]
    assert corpus.train.pictures.toarray().tolist() == [[1, 0], [0, 1], [0, 0], [1, 0]]
    assert corpus.train.captions.toarray().tolist() == [[1, 0], [1, 1], [0, 0], [0, 1]]


def test_load_corel_rejects_missing_or_mismatched_test_file(write_arff):
    with pytest.raises(InputError, match=r"\*test\*\.arff, got none"):
        load_corel(write_arff(SPARSE_ARFF, ["train.arff"]))
    with pytest.raises(InputError, match="attributes differ"):
        load_corel(write_arff(SPARSE_ARFF.replace("sea", "ocean"), ["test.arff"]))


def test_caption_queries_match_enumeration_of_subsets():
    captions = np.random.default_rng(0).random((15, 6)) < 0.35
    queries, relevance = (matrix.toarray() > 0 for matrix in caption_queries(csr_array(captions)))
    subsets = [tuple(bool(mask >> bit & 1) for bit in range(6)) for mask in range(1, 64)]
    is_relevant = {subset: captions[:, list(subset)].all(axis=1) for subset in subsets}
    assert sorted(map(tuple, queries)) == sorted(s for s in subsets if is_relevant[s].any())
    np.testing.assert_array_equal(relevance, [is_relevant[tuple(query)] for query in queries])
    short_queries = caption_queries(csr_array(captions), max_length=2)[0].toarray()
    assert sorted(map(tuple, short_queries)) == sorted(map(tuple, queries[queries.sum(1) < 3]))


def test_caption_queries_reject_too_many_subsets():
    with pytest.raises(InputError, match="the longest has 2000 words"):
        caption_queries(build_indicator_matrix([range(2000)], 2000))


def test_tfidf_rows_have_unit_norm():
    counts = csr_array(np.array([[2, 1, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]]))
    idf = compute_idf(counts)
    np.testing.assert_allclose(idf, np.log([4, 2, 1]))
    expected = [[4 / 17**0.5, 1 / 17**0.5, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(apply_tfidf(counts, idf).toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize(("image_count", "validation_count"), [(4500, 500), (50, 10)])
def test_split_collection_partitions_images(image_count, validation_count):
    identity = build_identity_matrix(image_count)
    train, validation = split_collection(Collection(identity, identity))
    assert len(validation) == validation_count
    assert sorted([*train.pictures.indices, *validation.pictures.indices]) == [*range(image_count)]
    np.testing.assert_array_equal(validation.pictures.indices, validation.captions.indices)


def test_test_images_are_dropped_from_training(capsys):
    corpus = synthetic_corpus()
    actual = drop_test_images(replace(corpus, test=corpus.train.take(np.arange(40)))).train
    assert (actual.pictures != corpus.train.pictures[40:]).nnz == 0
    assert "40 training images are also test images" in capsys.readouterr().err
    with pytest.raises(InputError, match="all its training images"):
        drop_test_images(replace(corpus, test=corpus.train))


def test_measure_matches_worked_example():
    scores = np.array([[4, 3, 2, 1], [0, 0, 0, 0], [1, 2, 3, 4]])
    queries, relevance = build_identity_matrix(3), build_indicator_matrix([[0, 2], [1], []], 4)
    tied_avgp = (1 + 1 / 2 + 1 / 3 + 1 / 4) / 4
    expected = {"avgp": (5 / 6 + tied_avgp) / 2, "p10": 0.15, "bep": 0.375, "queries": 2}
    assert measure(lambda block: block @ scores, queries, relevance) == pytest.approx(expected)
    with pytest.raises(InputError, match="NaN"):
        measure(lambda block: block @ scores * np.nan, queries, relevance)


def test_measure_is_independent_of_block_size():
    rng = np.random.default_rng(0)
    scores, is_relevant = rng.integers(40, size=(300, 900)), rng.random((300, 900)) < 0.01
    is_relevant[:, 0] = True
    queries = build_identity_matrix(300)
    metrics = measure(lambda block: block @ scores, queries, csr_array(is_relevant))
    ranking = rank_rows(scores.astype(float), is_relevant)
    assert metrics["avgp"] == pytest.approx(ranking.average_precision().mean())
    assert metrics["p10"] == pytest.approx(ranking.precision(10).mean())
    assert metrics["bep"] == pytest.approx(ranking.r_precision().mean())


def test_memory_is_below_queries_times_images():
    task = RetrievalTask.from_collection(generate_collection(2500, 179, 499))
    model = train_model(task, PamirSettings(iterations=50_000))
    tracemalloc.start()
    try:
        next(sample_triplets(task, seed=0))
        task.evaluate_model(model)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < np.prod(task.relevance.shape) / 2


def test_plsa_recovers_disjoint_topics():
    counts = build_indicator_matrix([[0, 1]] * 5 + [[2, 3]] * 5, 4)
    mixtures, topics = plsa.fit_plsa(counts, topic_count=2, seed=0)
    np.testing.assert_allclose(mixtures @ topics.T, counts.toarray() / 2, atol=1e-4)
    np.testing.assert_allclose(plsa.fit_topics(counts, mixtures, 3), topics, atol=1e-4)
    np.testing.assert_allclose(plsa.fit_mixtures(counts, topics, 3), mixtures, atol=1e-4)


@pytest.mark.parametrize("name", ["svm", "svm-rbf", "logistic", "plsa"])
def test_baseline_doubles_avgp_of_random_ranking(name):
    if name != "plsa":
        pytest.importorskip("sklearn")
    corpus = synthetic_corpus()
    queries, relevance = caption_queries(corpus.test.captions)
    random_metrics = measure(lambda block: np.zeros((block.shape[0], 100)), queries, relevance)
    baseline = fit_baseline(name, corpus.train, corpus.test.pictures)
    assert measure(baseline.score, queries, relevance)["avgp"] > 2 * random_metrics["avgp"]


def test_default_gamma_suits_raw_corel5k_counts(corel5k):
    train, test = map(RetrievalTask.from_collection, (corel5k.train, corel5k.test))
    model = train_model(train, PamirSettings(iterations=300_000, kernel="rbf"))
    assert test.evaluate_model(model)["avgp"] > 0.11  # gamma = 1 gives 0.04.


def test_corel5k_reaches_documented_avgp(corel5k):
    train, test = map(RetrievalTask.from_collection, (corel5k.train, corel5k.test))
    assert (len(corel5k.train), test.word_count, test.blob_count) == (4500, 179, 499)
    assert test.relevance.shape == (2241, 500)
    assert test.evaluate_model(fit_pamir(corel5k.train, kernels=["linear"]))["avgp"] >= 0.113
    tuned_settings = PamirSettings(c=0.1, iterations=1_386_016, kernel="rbf", gamma=1)
    weighting = Weighting.from_counts(corel5k.train.captions, corel5k.train.pictures)
    assert test.evaluate_model(train_model(train, tuned_settings, weighting))["avgp"] > 0.125
