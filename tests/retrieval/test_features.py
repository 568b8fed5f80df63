"""The values of the features, and what they may depend on."""

import json
from math import log

import numpy as np
import pytest

pytest.importorskip("bm25s")

from experiments.errors import InputError
from experiments.retrieval.extractor import FeatureExtractor
from experiments.similarity.text.documents import read_queries

DOCUMENTS = [
    {"_id": "a", "title": "Wings", "text": "The swept wing, and a delta wing."},
    {"_id": "b", "title": "Rivers", "text": "Delta of the river, swept clean"},
    {"_id": "c", "text": "Boundary layers"},
]


@pytest.fixture(scope="module")
def extractor(collection):
    return FeatureExtractor(collection / "corpus.jsonl", depth=20)


@pytest.fixture(scope="module")
def table(extractor, collection):
    return extractor.compute_table(collection / "queries.jsonl", collection / "qrels.txt")


@pytest.fixture
def create_extractor(write_json_lines, tmp_path):
    return lambda documents, **options: FeatureExtractor(
        write_json_lines(tmp_path / "corpus.jsonl", documents), **options
    )


def compute_bm25(term_frequency, document_frequency, length, mean_length):
    idf = log(1 + (3 - document_frequency + 0.5) / (document_frequency + 0.5))
    return idf * term_frequency / (term_frequency + 1.2 * (0.25 + 0.75 * length / mean_length))


def test_lexical_features_match_formulas(create_extractor):
    actual = create_extractor(DOCUMENTS).compute_table({"q": "What are SWEPT wings? zzz"})
    assert actual["docid"].tolist() == ["a", "b"]
    bm25 = [
        compute_bm25(1, 2, 5, 4) + compute_bm25(3, 1, 5, 4),
        compute_bm25(1, 2, 5, 4),
    ]
    swept, wing = log(1 + 1.5 / 2.5), log(1 + 2.5 / 1.5)
    vector = np.array([swept, (1 + log(3)) * wing, swept])  # With "delta".
    expected = {
        "bm25": bm25,
        "bm25_relative": [1, bm25[1] / bm25[0]],
        "title_bm25": [compute_bm25(1, 1, 1, 2 / 3), 0],
        "coverage": [1, swept / (swept + wing)],
        "title_coverage": [wing / (swept + wing), 0],
        "length": [5, 5],
        "text_length": [4, 4],
        "bigrams": [1, 0],
        "term_count": [2, 2],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-5, err_msg=name)
    cosine = vector[:2] @ [swept, wing] / np.linalg.norm(vector) / np.hypot(swept, wing)
    assert actual["tfidf"][0] == pytest.approx(cosine)
    assert actual["tfidf_relative"][0] == pytest.approx(-actual["tfidf_relative"][1])


@pytest.mark.parametrize("name", ["lsa50", "bm25_feedback", "tfidf_feedback", "lsa50_feedback"])
def test_feature_finds_relevant_documents_that_bm25_ranks_low(table, name):
    is_tail = np.arange(len(table["qid"])) >= 5 + np.array(
        [table["qid"].tolist().index(qid) for qid in table["qid"]]
    )
    values, labels = table[name][is_tail], table["label"][is_tail]
    auc = (values[labels == 1][:, None] > values[labels == 0][None, :]).mean()
    assert auc > 0.65  # Chance is 0.5.


def test_rows_are_in_order_of_bm25(table):
    is_same_query = table["qid"][1:] == table["qid"][:-1]
    assert np.diff(table["bm25"])[is_same_query].max() < 1e-5


def test_new_query_gets_features_of_training_table(table, collection):
    queries = {"new": read_queries(collection / "queries.jsonl")["q7"]}
    actual = FeatureExtractor(collection / "corpus.jsonl", depth=3).compute_table(queries)
    assert list(actual) == [name for name in table if name != "label"]
    for name in list(actual)[2:]:
        np.testing.assert_allclose(actual[name], table[name][table["qid"] == "q7"][:3], atol=1e-6)


def test_judgments_affect_only_labels(extractor, table, collection):
    unlabelled = extractor.compute_table(collection / "queries.jsonl")
    for name, values in unlabelled.items():
        np.testing.assert_array_equal(values, table[name])
    expected = [
        int(d[1:]) % 30 == int(q[1:]) for q, d in zip(table["qid"], table["docid"], strict=True)
    ]
    assert table["label"].tolist() == expected


def test_file_order_and_ids_do_not_affect_rows(create_extractor, table, collection):
    records = list(map(json.loads, (collection / "corpus.jsonl").read_text().splitlines()))
    renamed = [record | {"_id": f"x{record['_id'][::-1]}"} for record in reversed(records)]
    actual = create_extractor(renamed, depth=20).compute_table(collection / "queries.jsonl")
    assert [docid[:0:-1] for docid in actual["docid"]] == table["docid"].tolist()
    for name in list(actual)[2:]:
        np.testing.assert_array_equal(actual[name], table[name])


def test_queries_without_judgments_or_matches_are_left_out(create_extractor, capsys):
    queries = {"judged": "delta", "unjudged": "delta", "negative": "delta", "stopwords": "of the"}
    qrels = {"judged": {"b": 2, "a": -1, "z": 1}, "negative": {"a": -1}, "stopwords": {"a": 1}}
    actual = create_extractor(DOCUMENTS).compute_table(queries, qrels)
    assert set(zip(actual["qid"], actual["docid"], actual["label"], strict=True)) == {
        ("judged", "a", 0),
        ("judged", "b", 2),
    }
    notes = capsys.readouterr().err
    assert "no judgment: 'unjudged', 'negative'" in notes
    assert "match no document: 'stopwords'" in notes
    assert "not in the corpus: 'z'" in notes


@pytest.mark.parametrize(
    ("language", "text", "query"),
    [
        ("german", "Die Häuser", "das Haus"),
        ("hindi", "हिन्दी भाषा", "भाषा"),
        ("none", "北京的大学", "大学"),
        ("none", "The Who", "who"),
    ],
)
def test_language_selects_stemmer_and_stopwords(create_extractor, language, text, query):
    documents = [{"id": 1, "contents": text}, {"id": 2, "contents": "das"}, {"id": 3}]
    actual = create_extractor(documents, language=language).compute_table({"q": query})
    assert actual["docid"].tolist() == ["1"]
    assert all(np.isfinite(actual[name]).all() for name in list(actual)[2:])


def test_fields_are_text_keys_other_than_ids(create_extractor):
    record = {"Tag List": ["delta", "wing"], "user_id": "delta", "year": 1960, "empty": ""}
    documents = [document | record | {"metadata": {"a": "b"}} for document in DOCUMENTS]
    names = create_extractor(documents).compute_table({"q": "delta"})
    assert [name for name in names if name.endswith("bm25")] == [
        *("bm25", "title_bm25", "tag_list_bm25", "text_bm25")
    ]
    selected = create_extractor(documents, fields=["title"]).compute_table({"q": "delta river"})
    assert selected["docid"].tolist() == ["b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "englsh"}, "did you mean english"),
        ({"fields": "body"}, "no document has text in 'body'; the text fields are 'title', 'text'"),
        ({"dept": 5}, "did you mean depth"),
        ({"depth": 0}, "depth must be an integer from 1"),
        ({"encoder": "MiniLM"}, "not a Hugging Face name"),
    ],
)
def test_invalid_option_is_rejected(create_extractor, options, message):
    with pytest.raises(InputError, match=message):
        create_extractor(DOCUMENTS, **options)
