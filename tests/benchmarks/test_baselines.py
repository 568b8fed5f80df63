from experiments.benchmarks.baselines.letor import read_queries


def test_read_queries_separates_qids_that_float32_would_merge(tmp_path):
    (path := tmp_path / "train.txt").write_text(
        "1 qid:2024010101 1:2 2:3\n0 qid:2024010102 1:4 2:5\n"
    )
    actual = [(features.tolist(), labels.tolist()) for features, labels in read_queries(path)]
    assert actual == [([[2, 3]], [1]), ([[4, 5]], [0])]
