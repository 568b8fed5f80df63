"""The rule that finds id columns."""

import pytest

from experiments.io.ids import DOCID_NAMES, QID_NAMES, find_id_columns, is_id_name


@pytest.mark.parametrize("name", ["doc", "id", "SKU", "url", "product_id", "productId", "Doc ID"])
def test_finds_document_id_column(name):
    assert find_id_columns(["query", "paid", name, "url_length"], DOCID_NAMES) == [name]


def test_most_specific_id_column_is_first():
    names = ["id", "url", "query", "docid", "docno", "query-id"]
    assert find_id_columns(names, DOCID_NAMES) == ["docno", "docid", "url", "id"]
    assert find_id_columns(names, QID_NAMES) == ["query-id", "query"]


def test_is_id_name_accepts_ids_of_any_entity():
    assert all(map(is_id_name, ["user_id", "sellerId", "ID", "docno", "qid", "sku", "sessionid"]))
    assert not any(map(is_id_name, ["paid", "idf", "is_valid", "url", "BID"]))
