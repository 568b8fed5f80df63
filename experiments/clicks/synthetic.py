"""The seeded data set that the click commands use by default."""

import numpy as np

from experiments.data.dataset import QueryDataset
from query import Query

NAME = "synthetic graded lists"
QUERY_COUNT, FEATURE_COUNT = 400, 30


def generate_dataset() -> QueryDataset:
    """Return queries of 20 to 32 documents with three grades, which ten features weakly predict."""
    rng, queries = np.random.default_rng(2017), []
    weights = np.r_[np.linspace(1.5, 0.3, 10), np.zeros(FEATURE_COUNT - 10)]
    for qid in range(1, QUERY_COUNT + 1):
        features = rng.random((rng.integers(20, 33), FEATURE_COUNT)).round(4)
        relevance = (features - 0.5) @ weights + rng.normal(0, 0.9, len(features))
        queries.append(Query(qid, features, np.digitize(relevance, [1.0, 1.9])))
    return QueryDataset.from_queries(queries)
