import numpy as np
import pytest


@pytest.fixture(scope="session")
def products():
    """A frame of judgments. The grade depends on bm25, colour and day, but not on price."""
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    rng, row_count = np.random.default_rng(0), 600
    frame = pandas.DataFrame(
        {
            "query": np.repeat([f"q{index}" for index in range(30)], 20),
            "bm25": rng.lognormal(2, 1, row_count),
            "price, net": np.where(
                rng.random(row_count) < 0.1, np.nan, rng.normal(0, 100, row_count)
            ),
            "day": 20240311 + rng.integers(0, 2, row_count),
            "colour": rng.choice(["red", "green", "blue"], row_count),
        }
    )
    grade = 2 * (frame["bm25"] > 9) + (frame["colour"] == "red") + frame["day"] % 2
    return frame.assign(grade=grade)
