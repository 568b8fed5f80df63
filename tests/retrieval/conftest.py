import json

import pytest

from experiments.retrieval.synthetic import write_collection


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    """A small generated collection. Tests share it, so never modify it."""
    return write_collection(tmp_path_factory.mktemp("collection"), 300, 30, mean_length=40)


@pytest.fixture(scope="session")
def write_json_lines():
    def write(path, records):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
        return path

    return write
