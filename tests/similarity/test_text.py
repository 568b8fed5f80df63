"""The tokenizer, the n-gram encoder and the lexical baselines."""

from dataclasses import replace

import jax
import numpy as np
import pytest

pytest.importorskip("regex")
pytest.importorskip("sklearn")

from scipy.sparse import random_array
from sklearn.metrics import roc_auc_score

from experiments.errors import InputError
from experiments.similarity.settings import TextSettings
from experiments.similarity.text import ngram_training, ngrams
from experiments.similarity.text.model import TextModel
from experiments.similarity.text.pair_files import read_pairs
from experiments.similarity.text.scoring import TextVectors, vectorize_bm25
from experiments.similarity.text.synthetic import generate_pair_dataset
from experiments.similarity.words import split_words
from experiments.training.batch import Batch
from experiments.training.step import TrainState


@pytest.fixture(scope="module")
def model():
    return TextModel(ngrams.NgramEncoder.from_texts(generate_pair_dataset().train.texts), 0.6)


def compute_similarity(model, first, second):
    return np.dot(*model.embed_queries([first, second]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("C++, C# or a+b? Don't!", "c++ c# or a + b don t"),
        ("ＣＡＦＥ\u0301 Stra\xadße", "café strasse"),
        ("किताब पढ़ो।", "किताब पढ़ो"),
        ("我用Python写。ที่นี่", "我 用 python 写 ที่ นี่"),
        ("hi👍🏽🇫🇷🇩🇪❤\ufe0f👩\u200d🚀", "hi 👍🏽 🇫🇷 🇩🇪 ❤ 👩\u200d🚀"),
    ],
)
def test_split_words_handles_any_script(text, expected):
    assert split_words(text) == expected.split()


@pytest.mark.parametrize(
    "pair",
    [("दिन", "दान"), ("C++", "C#"), ("😀", "😢"), ("?", "!"), ("كَتَب", "كُتُب"), ("\udcff?", "")],
)
def test_different_texts_have_low_similarity(model, pair):
    assert compute_similarity(model, *pair) < 0.6


def test_word_order_affects_embedding(model):
    assert 0.7 < compute_similarity(model, "dog bites man", "man bites dog") < 0.999


@pytest.mark.parametrize(
    ("query", "related", "unrelated"),
    [("我喜欢吃苹果", "他也喜欢苹果", "今天天气很冷"), ("ฉันชอบแมว", "เขาชอบแมว", "ฝนตกหนัก")],
)
def test_unspaced_texts_with_shared_characters_are_similar(model, query, related, unrelated):
    assert compute_similarity(model, query, related) > 0.4
    assert compute_similarity(model, query, unrelated) < 0.2


def test_long_common_prefix_does_not_make_duplicates(model):
    prefix = " ".join(f"word{k}" for k in range(32))
    text, unrelated, paraphrase = (
        f"{prefix} {suffix}"
        for suffix in ("can I wash a rug", "who buys laptops", "how can I wash a rug")
    )
    assert 0.7 < compute_similarity(model, text, unrelated) < 0.99
    for other, expected in ((unrelated, False), (paraphrase, True), (text, True)):
        assert model.are_duplicates(text, other, compute_similarity(model, text, other)) == expected


def test_text_of_maximum_length_is_not_truncated(model, tmp_path):
    prefix = "ab " * 33_332
    assert compute_similarity(model, prefix + "bike", prefix + "sofa") < 0.999
    (tmp_path / "a.txt").write_text(f"short\n\n{prefix}bikes\n")
    with pytest.raises(InputError, match=r"line 3: .* at most 100,000 characters"):
        model.embed_collection(tmp_path / "a.txt")


def test_collection_file_must_be_utf8(model, tmp_path):
    (path := tmp_path / "a.txt").write_text("café\n\n tea \n", "utf-8-sig", newline="\r\n")
    assert model.embed_collection(path)[0] == ["café", "tea"]
    path.write_text("café\n", "cp1252")
    with pytest.raises(InputError, match=r"a\.txt: not UTF-8"):
        model.embed_collection(path)


def test_embedding_matches_formula_in_any_block(model, monkeypatch):
    counts = {"wa": 2, "c<a>": 2, "wzq": 1, "c<zq": 1, "czq>": 1, "pa zq": 1, "pzq a": 1}
    idf = model.encoder.idf[[model.encoder.ids.get(ngram, -1) for ngram in counts]]
    weights = (1 + np.log([*counts.values()])) * idf * [1, 0.7, 1, 0.7, 0.7, 0.3, 0.3]
    expected = weights @ ngrams.compute_hash_vectors([*counts])
    monkeypatch.setattr(ngrams, "MAX_BLOCK_CHARACTERS", 60)
    actual = model.embed_queries(["A zq a", "a bike", "a sofa", "x" * 200, "a, ZQ, a?"])[[0, 4]]
    np.testing.assert_allclose(actual, [expected / np.linalg.norm(expected)] * 2, atol=1e-6)


def test_hash_vectors_stay_compatible_with_saved_models():
    assert ngrams.compute_hash_vectors(["wa"])[0, :8].tolist() == [1, 1, 1, -1, -1, 1, 1, -1]


def test_sparse_gradient_matches_dense_autodiff():
    rng, trainer = np.random.default_rng(0), ngram_training.NgramTrainer(duplicate_count=2)
    weights = random_array((8, 20), density=0.3, format="csr", dtype=np.float32, rng=rng)
    vectors, fixed_sums = (rng.normal(size=(count, 4)).astype(np.float32) for count in (20, 8))
    features = ngram_training.NgramFeatures.from_bags(ngrams.NgramBags(weights, fixed_sums), 64)
    batch = Batch(features, np.array([0, 0, 1, 1, 2, 3, 4, 5]), None)

    def compute_dense_loss(vectors):
        return trainer.compute_loss(weights.toarray() @ vectors + fixed_sums, batch)[0].value

    _, actual = jax.jit(trainer.compute_gradients)(TrainState(vectors, (), 0, 0, {}), batch)
    np.testing.assert_allclose(actual, jax.jit(jax.grad(compute_dense_loss))(vectors), atol=1e-5)


def test_word_vectors_make_synonyms_similar(model, tmp_path):
    (tmp_path / "v.txt").write_text("bike 1 0 0\nbicycle 1 0.1 0\nsofa 0 1 0\nboat 0 0 1\n")
    pretrained = TextModel(ngram_training.add_word_vectors(model.encoder, tmp_path / "v.txt", 0))
    baseline = compute_similarity(model, "bike", "bicycle")
    assert compute_similarity(pretrained, "bike", "bicycle") > baseline + 0.1


def test_bm25_matches_worked_example():
    queries, documents = vectorize_bm25(["a b", "a a c c", "d"])
    idf_a, idf_b = np.log(1 + 1.5 / 2.5), np.log(1 + 2.5 / 1.5)
    self_score = (idf_a + idf_b) * 2.2 / (1 + 1.2 * (0.25 + 0.75 * 2 * 3 / 7))
    second_score = idf_a * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 4 * 3 / 7))
    expected = [1, second_score / self_score, 0]
    np.testing.assert_allclose((queries @ documents.T).toarray()[0], expected, 1e-6)


def test_one_epoch_on_quora_beats_tfidf(real_data):
    """TF-IDF's Recall@10 is 0.905."""
    train, test = (read_pairs(real_data / f"quora/{split}.tsv.gz") for split in ("train", "test"))
    encoder = ngrams.NgramEncoder.from_texts(train.texts)
    result = ngram_training.train_ngram_encoder(
        encoder, train, ["unused"], lambda embeddings: {}, TextSettings(epochs=1)
    )
    embeddings = replace(encoder, vectors=result.params).embed_texts(test.texts)
    vectors = TextVectors.from_embeddings(embeddings)
    assert vectors.evaluate_retrieval(test)["recall_at_10"] > 0.92
    assert roc_auc_score(test.is_duplicate, vectors.score_pairs(test)) > 0.83
