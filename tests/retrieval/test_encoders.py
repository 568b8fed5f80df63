"""Encoders in `features`, `similarity embed` and `similarity search`."""

import json
import shutil
from importlib.util import find_spec

import numpy as np
import pytest

pytest.importorskip("bm25s")

from experiments.errors import InputError
from experiments.io.trec import read_run
from experiments.retrieval.extractor import FeatureExtractor
from experiments.similarity.loading import load_named_model
from experiments.similarity.model_file import serialize_model
from experiments.similarity.text.model import TextModel
from experiments.similarity.text.ngrams import NgramEncoder
from experiments.similarity.text.pretrained import EXAMPLE_ENCODER

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", "passage", "wing", "delta", "river"]
DOCUMENTS = [
    {"_id": "a", "text": "delta wing", "title": "wing"},
    {"_id": "b c", "text": "river delta"},
    {"_id": 7, "text": "delta " * 30_000},
]
TEXTS = ["wing delta wing", "river delta", " ".join(["delta"] * 30_000)]
QUERIES = [{"_id": "q1", "text": "delta wing"}, {"_id": "q2", "text": "river"}]


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.npz"
    path.write_bytes(serialize_model(TextModel(NgramEncoder.from_texts(TEXTS[:2]), 0.9), "text"))
    return path


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    """A random BERT with CLS pooling, prompts, and a limit of six tokens."""
    library = pytest.importorskip("sentence_transformers")
    import transformers
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    transformers.set_seed(0)
    backbone, path = tmp_path_factory.mktemp("backbone"), tmp_path_factory.mktemp("tiny") / "Tiny-1"
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), intermediate_size=8, initializer_range=0.5, **sizes
    )
    transformers.BertModel(config).save_pretrained(backbone)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(backbone)
    modules = [Transformer(str(backbone), max_seq_length=6), Pooling(8, "cls")]
    prompts = {"query": "query ", "document": "passage "}
    library.SentenceTransformer(modules=modules, prompts=prompts, use_kernels=False).save(
        str(path), create_model_card=False
    )
    return path


@pytest.fixture(params=["saved_model", "tiny_encoder"])
def encoder(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def corpus(write_json_lines, tmp_path):
    write_json_lines(tmp_path / "queries.jsonl", QUERIES)
    return write_json_lines(tmp_path / "corpus.jsonl", DOCUMENTS)


def test_search_and_features_give_same_scores_by_id(run_cli, encoder, corpus, tmp_path):
    records = list(
        map(json.loads, run_cli("similarity", "embed", encoder, corpus).out.splitlines())
    )
    assert [(r["id"], r["item"]) for r in records] == list(
        zip(["a", "b c", "7"], TEXTS, strict=True)
    )
    queries = load_named_model(encoder).model.embed_queries([query["text"] for query in QUERIES])
    expected = {
        (query["_id"], record["id"]): pytest.approx(embedding @ record["embedding"], abs=1e-5)
        for query, embedding in zip(QUERIES, queries, strict=True)
        for record in records
    }
    run_cli("similarity", "embed", encoder, corpus, "--out", tmp_path / "e.npz")
    options = "--queries", tmp_path / "queries.jsonl", "--trec", tmp_path / "run", "--json"
    report = json.loads(run_cli("similarity", "search", encoder, tmp_path / "e.npz", *options).out)
    actual = {(r["id"], m["id"]): m["score"] for r in report["results"] for m in r["matches"]}
    assert actual == expected
    run = read_run(tmp_path / "run")
    assert (run.qids, run.values.tolist()) == (["q1", "q2"], list(actual.values()))
    assert set(run.document_ids) == {b"a", b"b%20c", b"7"}

    table = FeatureExtractor(corpus, encoder=encoder).compute_table(tmp_path / "queries.jsonl")
    scores = table["encoder_model_npz" if encoder.is_file() else "encoder_tiny_1"]
    assert scores.tolist() == [
        expected[key] for key in zip(table["qid"], table["docid"], strict=True)
    ]


def test_search_prints_ids_and_previews(run_cli, saved_model, corpus):
    lines = run_cli("similarity", "search", saved_model, corpus, "river delta").out.splitlines()
    assert lines[1] == "   1   1.0000  b c  river delta  (duplicate)"
    assert max(map(len, lines)) < 120


def test_search_rejects_invalid_combinations(run_cli, saved_model, corpus, tmp_path):
    (lines := tmp_path / "lines.txt").write_text("wing\n")
    queries, trec = ("--queries", tmp_path / "queries.jsonl"), ("--trec", tmp_path / "run")
    for arguments, message in [
        ([corpus], "expected either a QUERY or --queries"),
        ([corpus, "wing", *queries], "expected either a QUERY or --queries"),
        ([corpus, "wing", *trec], "--trec needs the qids"),
        ([lines, *queries, *trec], "has no document ids"),
    ]:
        assert message in run_cli("similarity", "search", saved_model, *arguments, status=2).err
    assert "no modules.json" in run_cli("similarity", "embed", tmp_path, corpus, status=2).err


def test_encoder_follows_its_pooling_length_and_prompts(tiny_encoder):
    import torch
    from transformers import BertModel

    model, network = load_named_model(tiny_encoder).model, BertModel.from_pretrained(tiny_encoder)
    for embed, prompt in ((model.embed_queries, "query"), (model.embed_documents, "passage")):
        tokens = ["[CLS]", prompt, "wing", "delta", "river", "[SEP]"]
        states = network(torch.tensor([list(map(WORDS.index, tokens))])).last_hidden_state
        expected = states[0, 0].detach().numpy()
        actual = embed(["wing delta river wing wing"])[0]
        np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-5)


def test_fingerprint_covers_configuration_and_not_location(tiny_encoder, tmp_path):
    copy = shutil.copytree(tiny_encoder, tmp_path / "copy")
    expected = load_named_model(tiny_encoder).fingerprint
    assert load_named_model(copy).fingerprint == expected
    config = copy / "1_Pooling/config.json"
    config.write_text(config.read_text().replace('"cls"', '"mean"'))
    assert load_named_model(copy).fingerprint != expected


def test_cross_encoder_is_rejected(tiny_encoder, tmp_path):
    config = shutil.copytree(tiny_encoder, tmp_path / "copy") / "config.json"
    config.write_text(config.read_text().replace("BertModel", "BertForSequenceClassification"))
    with pytest.raises(InputError, match="is a cross-encoder"):
        load_named_model(config.parent)


def test_encoder_with_custom_code_is_rejected(tiny_encoder, tmp_path):
    copy = shutil.copytree(tiny_encoder, tmp_path / "copy")
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    modules = json.loads((copy / "modules.json").read_text())
    modules[1]["type"] = "custom.Pooling"
    (copy / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(InputError, match="could not be loaded as an encoder"):
        load_named_model(copy)
    assert not (tmp_path / "imported").exists()


@pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs the extra `encoders`")
def test_minilm_matches_paraphrase():
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(path := try_to_load_from_cache(EXAMPLE_ENCODER, "modules.json"), str):
        pytest.skip(f"{EXAMPLE_ENCODER} is not in the local cache")
    model = load_named_model(path.removesuffix("modules.json")).model
    documents = model.embed_documents(["How can I purchase a used bicycle?", "How do I get old?"])
    paraphrase, other = documents @ model.embed_queries(["How do I buy an old bike?"])[0]
    assert paraphrase > 0.6 > other
