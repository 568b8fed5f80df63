"""The BiLSTM: its vocabulary, its packing and its losses."""

from pathlib import Path

import jax
import numpy as np
import pytest

pytest.importorskip("equinox")
pytest.importorskip("regex")
pytest.importorskip("scipy")

from experiments.similarity import losses
from experiments.similarity.model_file import load_embedding_model
from experiments.similarity.text.lstm import embed_packed_texts, embed_token_ids
from experiments.similarity.text.lstm_training import PairLabels, compute_pair_loss
from experiments.similarity.text.packing import PackedTexts, pack_batches, sample_balanced_batches
from experiments.similarity.text.vocabulary import HASH_BUCKETS, Vocabulary


def test_unknown_words_hash_to_consistent_ids():
    vocabulary = Vocabulary(["café"])
    cafe, zebra, second_zebra, okapi = vocabulary.encode_text("CAFE\u0301, zebra? Zebra okapi")
    assert cafe == HASH_BUCKETS > zebra == second_zebra != okapi
    assert len(vocabulary.encode_text("?")) == 1


def test_embedding_is_independent_of_padding_and_other_texts():
    model = load_embedding_model(Path(__file__).with_name("text_format_1.npz")).model
    network, rng = model.encoder.network, np.random.default_rng(0)
    texts = [rng.integers(2050, size=length).tolist() for length in (3, 1, 8, 3, 2, 5, 1)]
    batched = embed_token_ids(network, texts)
    separate = [embed_token_ids(network, [text])[0] for text in texts]
    np.testing.assert_allclose(batched, separate, atol=1e-6)
    unpadded = PackedTexts(np.array([texts[0]]).T, np.zeros((3, 1), int))
    np.testing.assert_allclose(batched[0], embed_packed_texts(network, unpadded, 1)[0], atol=1e-6)


def test_balanced_batches_are_disjoint_and_pack_densely():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 24, 1300)
    batches = sample_balanced_batches(lengths, 128, rng)
    assert len(np.unique(batches)) == batches.size == 1280
    packed = pack_batches([[[1] * lengths[index] for index in batch] for batch in batches], 32)
    assert len({texts.token_ids.shape for texts in packed}) == 1
    assert np.mean([texts.segment_ids >= 0 for texts in packed]) > 0.9


def test_pair_losses_match_formulas():
    x = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32) / 2
    labels = PairLabels(np.array([True, False]), np.array([0, 0, 1, 2]))
    anchors, positives, negatives = x[[0, 1]], x[[1, 0]], x[[2, 2]]
    expected_values = {
        "triplet": losses.triplet(anchors, positives, negatives, 2),
        "quadruplet": losses.quadruplet(anchors, positives, negatives, x[[3, 3]]),
        "cosine": losses.cosine_embedding(x[::2], x[1::2], labels.is_duplicate, 0.5),
    }
    for name, values in expected_values.items():
        loss = jax.jit(compute_pair_loss, static_argnums=(2, 3))(x, labels, name, "fixed")
        np.testing.assert_allclose(loss.value, values.mean(), 1e-5)
