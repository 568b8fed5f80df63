"""Saved models: earlier formats, corrupt files, and the precision of inference."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("equinox")
pytest.importorskip("PIL")
pytest.importorskip("regex")
pytest.importorskip("sklearn")

from PIL import Image

from experiments.errors import InputError
from experiments.similarity.image_text.model import embed_image_batch, embed_text_batch
from experiments.similarity.images.resnet import calibrate_batch_norm, embed_batch
from experiments.similarity.model_file import load_embedding_model
from experiments.similarity.search import search_collection
from experiments.similarity.text.lstm import embed_packed_texts
from experiments.similarity.text.packing import pack_batches
from experiments.storage.model_file import load_model, save_model

TEST_DIRECTORY = Path(__file__).parent


def load_format_1(experiment):
    return load_embedding_model(TEST_DIRECTORY / f"{experiment}_format_1.npz")


def test_format_1_models_keep_their_scores(tmp_path):
    Image.linear_gradient("L").save(image_path := tmp_path / "linear.png")
    Image.radial_gradient("L").save(query_path := tmp_path / "radial.png")
    (text_path := tmp_path / "texts.txt").write_text("A red bike?\n")
    for experiment, collection, query, expected in (
        ("text", text_path, "bike, blue", 0.866752),
        ("images", image_path, str(query_path), 0.659709),
        ("image-text", image_path, "sky sun", 0.033478),
    ):
        [[(_, score, _)]] = search_collection(load_format_1(experiment), collection, [query])
        assert score == pytest.approx(expected, abs=1e-4)


def test_format_1_text_model_keeps_its_tokenizer_and_truncation():
    model = load_format_1("text").model
    prefix = "red " * model.encoder.max_words
    embeddings = model.embed_queries(["C++", "C#", prefix + "bike", prefix + "blue", "?", "!"])
    np.testing.assert_allclose(embeddings[::2], embeddings[1::2], atol=1e-6)


def test_corrupt_model_is_named(tmp_path):
    arrays, metadata, _ = load_model(TEST_DIRECTORY / "images_format_1.npz", "similarity")
    save_model(tmp_path / "m.npz", "similarity", arrays | {"stem.mean": np.zeros(3)}, metadata)
    with pytest.raises(InputError, match=r"m\.npz: a corrupt .*\(32,\), got \(3,\)"):
        load_embedding_model(tmp_path / "m.npz")


def test_inference_requests_float32_products():
    """By default, a GPU would multiply at a lower precision."""
    lstm, resnet = (
        load_format_1("text").model.encoder.network,
        load_format_1("images").model.network,
    )
    model, images = load_format_1("image-text").model, np.zeros((2, 16, 16, 3), np.uint8)
    features, words = (np.zeros((2, len(idf)), np.float32) for idf in model.weighting[::-1])
    programs = [
        embed_packed_texts.lower(lstm, pack_batches([[[1]]], 32)[0], 1),
        embed_batch.lower(resnet, images),
        calibrate_batch_norm.lower(resnet, images),
        embed_image_batch.lower(model.ensemble, None, features),
        embed_text_batch.lower(model.ensemble, words),
    ]
    for program in programs:
        lines = program.as_text().splitlines()
        products = [line for line in lines if ".dot_general" in line or ".convolution" in line]
        assert products
        assert all("HIGHEST" in line for line in products)
