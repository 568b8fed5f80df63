"""The course's interface: `Query`, `Queries` and `Document`. tests/io covers the file format."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from document import Document
from query import Queries, Query, QueryStream

TEXT = b"1 qid:9 1:1 # a\n0 qid:9 2:2 # b\n2 qid:0 1:3\n"


@pytest.fixture
def queries():
    return Queries(io.BytesIO(TEXT), 2, True)


@pytest.fixture
def frame():
    columns = {"a": [1, 2, 3], "y": [1, 0, 2], "q": [7.0, 3, 7]}
    return pytest.importorskip("pandas").DataFrame(columns, index=[5, 1, 9])


def test_queries_are_indexed_by_position_and_qid(queries):
    assert (len(queries), queries.get_size(), queries.get_qids()) == (2, 2, ["9", "0"])
    assert queries[0] is queries.get_query("9") is queries.values()[0] is not queries["0"]
    assert repr(queries) == "<Queries: 2 queries, 3 documents (2 relevant), 2 features>"


def test_query_stream_reads_all_and_leaves_file_open():
    file = io.BytesIO(TEXT)
    assert list(QueryStream(file, 2).read_all()) == ["9", "0"]
    assert not file.closed


def test_getters_return_copies(queries):
    query = queries[0]
    query.get_feature_vectors().resize((1000, 2))
    query.get_labels()[:] = 7
    assert (query.get_document_count(), query.get_labelById(0)) == (2, 1)


def test_accessors_take_documents(queries):
    query, document = queries[0], Document(1, "x")
    assert query.get_docids() == [Document(0), document] and len({document, Document(1)}) == 1
    query.set_label(document, 3)
    query.set_feature_vector(document, [4, 5])
    query.set_predictions([[0.5], [0.25]])
    assert (query.get_label(document), query.get_comment(document)) == (3, "b")
    assert query.get_prediction(document) == 0.25
    assert query.get_feature_vector(document).tolist() == [4, 5]
    assert not query.has_ideal()
    query.set_ideal(0.0)
    assert query.has_ideal()


def test_to_dataset_includes_changes_and_keeps_source_order():
    queries = Queries.from_arrays([[1], [2], [3]], [0, 1, 0], ["a", "b", "a"])
    queries["a"].set_labels([2, 3])
    queries["b"].set_feature_vector(Document(0), [20240311])
    dataset = queries.to_dataset()
    assert dataset.to_source_order(dataset.labels).tolist() == [2, 1, 3]
    assert dataset.to_source_order(dataset.features).tolist() == [[1], [20240311], [3]]


@pytest.mark.parametrize("seed", range(10))
def test_write_to_round_trips(seed):
    rng, shape = np.random.default_rng(seed), (20, 6)
    features = rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, shape)
    features = rng.random(shape).round(6) if seed < 2 else features * (rng.random(shape) < 0.6)
    expected = Query("q#é", features, rng.random(20), ["é # x"] * 20)
    expected.write_to(file := io.StringIO(), sparse=seed % 2)
    (actual,) = Queries(io.StringIO(file.getvalue()), 6, True)
    assert (actual.qid, actual.comments) == (expected.qid, expected.comments)
    assert_allclose(actual.features, expected.features, rtol=1e-15)
    assert_array_equal(actual.labels, expected.labels)


def test_from_arrays_groups_frame_rows_by_qid(frame):
    queries = Queries.from_arrays(frame[["a"]], frame["y"], frame["q"])
    assert (queries.keys(), queries["7"].features.tolist()) == (["7", "3"], [[1], [3]])


def test_from_arrays_excludes_label_and_qid_columns(frame):
    assert Queries.from_arrays(frame, frame["y"], frame["q"])[0].schema.names == ("a",)
    schema = Queries.from_arrays(frame[["a"]], frame["a"] > 1, frame["q"])[0].schema
    assert (schema.names, schema.qid, schema.label) == (("a",), "q", None)


def test_from_arrays_reads_missing_values():
    features = [[1], [np.nan], [None], [pytest.importorskip("pandas").NA]]
    (query,) = Queries.from_arrays(features, [0, 1, 0, 0], [1] * 4)
    assert_array_equal(query.features[:, 0], [1, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("features", "labels", "qids", "message"),
    [
        ([[1], [2]], [0, -1], [1, 1], "one is -1, which may mean unjudged or not relevant"),
        ([[1], [2]], [0, 1], ["a", None], "qid of row 1 is missing"),
        ([[1], [2]], [0, 1], [1], "1 qids for 2 rows"),
        ([["a"], ["b"]], [0, 1], [1, 1], "matrix of numbers"),
        (np.array([["2024-01-31"], ["NaT"]], "datetime64[D]"), [0, 1], [1, 1], "matrix of numbers"),
    ],
)
def test_from_arrays_rejects_invalid_input(features, labels, qids, message):
    with pytest.raises(ValueError, match=message):
        Queries.from_arrays(features, labels, qids)


def test_of_rejects_other_collections():
    with pytest.raises(ValueError, match="this dict holds no queries"):
        Queries.of({"a": [1, 2]})
