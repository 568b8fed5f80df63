"""`clicks evaluate`, and `clicks learn --model` with any ranker, on logs in each format."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hw3
from experiments.clicks import evaluation, own_log, studies
from experiments.clicks.settings import LogColumns
from experiments.clicks.training_log import read_training_log
from experiments.errors import InputError
from experiments.io.settings import ReadSettings

pandas = pytest.importorskip("pandas")

QUERY_COUNT, DOCUMENT_COUNT, PAGE_COUNT = 60, 8, 40
POSITIONS = np.arange(1, 7)
MATCH, PROMOTED = np.random.default_rng(0).random((2, QUERY_COUNT, DOCUMENT_COUNT)).round(4)
ATTRACTIVENESS = 0.4 + 0.5 * MATCH


def create_log(seed, noise=0.2):
    """Return a log whose order follows `promoted`, and whose clicks depend only on `match`."""
    rng, query = np.random.default_rng(seed), np.arange(QUERY_COUNT).repeat(PAGE_COUNT)[:, None]
    keys = rng.uniform(-noise, noise, (len(query), DOCUMENT_COUNT)) - PROMOTED[query[:, 0]]
    item = np.argsort(keys)[:, : len(POSITIONS)]
    columns = {
        "query": query,
        "item": item,
        "position": POSITIONS,
        "click": (rng.random(item.shape) < ATTRACTIVENESS[query, item] / POSITIONS) + 0,
        "match": MATCH[query, item],
        "promoted": PROMOTED[query, item],
    }
    return pandas.DataFrame({k: np.broadcast_to(v, item.shape).ravel() for k, v in columns.items()})


def compute_dcg(gains):
    return np.mean(gains @ (1 / np.log2(1 + POSITIONS)))


def get_estimates(report):
    return [result["estimate"] for result in report["results"]]


@pytest.fixture(scope="module")
def log():
    return create_log(2)


@pytest.fixture(scope="module")
def model():
    return own_log.train(create_log(1), epochs=3)


@pytest.fixture(scope="module")
def candidates():
    query, item = np.indices(MATCH.shape).reshape(2, -1)
    columns = {"query": query, "item": item, "promoted": PROMOTED.ravel(), "match": MATCH.ravel()}
    return pandas.DataFrame(columns)


def test_command_prefers_model_that_raw_clicks_reject(log, model, run_clicks, run_cli, tmp_path):
    pytest.importorskip("pyarrow")
    log.to_csv(log_path := tmp_path / "log.csv", index=False)
    model.save(model_path := tmp_path / "model.npz")
    result = run_clicks("evaluate", log_path, model_path, "--json")
    logged, estimated = result.json["results"]
    assert (logged["name"], estimated["name"]) == ("logged", str(model_path))
    expected = compute_dcg((0.4 + 0.5 * log["match"].to_numpy()).reshape(-1, len(POSITIONS)))
    assert logged["interval"][0] < expected < logged["interval"][1]
    [pair] = result.json["pairs"]
    assert (pair["first"], pair["decision"]) == (str(model_path), "better")
    assert (
        not result.err and "the first is better" in run_clicks("evaluate", log_path, model_path).out
    )

    (tmp_path / "order.txt").write_text("\n".join(map(str, -log["position"])))
    flags = ["--qid", "query", "--label", "click"]
    log.drop(columns="item").to_csv(log_path, index=False)
    assert "clicks evaluate" in run_cli("evaluate", log_path, tmp_path / "order.txt", *flags).err


def test_candidates_add_unshown_documents(model, candidates):
    top = np.argsort(-model.predict(candidates).reshape(MATCH.shape))[:, : len(POSITIONS)]
    estimates = []
    for seed in range(2, 8):
        log, is_shown = create_log(seed, noise=0.05), np.zeros(MATCH.shape, bool)
        is_shown[log["query"], log["item"]] = True
        report = evaluation.evaluate(log, model, candidates[::-1], propensities=1 / POSITIONS)
        expected_fraction = 1 - np.take_along_axis(is_shown, top, 1).mean()
        assert 0.1 < report["results"][1]["unshown_share"] == pytest.approx(expected_fraction)
        estimates.append(report["results"][1]["estimate"])
    expected = compute_dcg(np.take_along_axis(ATTRACTIVENESS, top, 1))
    assert np.mean(estimates) == pytest.approx(expected, 0.05)
    with pytest.raises(InputError, match="no candidates for 1 of the log's 60 queries"):
        evaluation.evaluate(log, model, candidates[DOCUMENT_COUNT:])
    with pytest.raises(InputError, match="must have the same document ids"):
        evaluation.evaluate(log, model, candidates.assign(item=candidates["item"] + 100))


def test_training_log_is_recognized_in_any_row_order(model, capsys):
    report = evaluation.evaluate(create_log(1).sample(frac=1, random_state=0), model)
    assert report["results"][1]["trained_on_log"] and "was trained on" in capsys.readouterr().err
    assert report["pairs"][0]["decision"] == "cannot decide"


def test_learn_reports_estimate_of_held_out_queries(model):
    log, held_out = create_log(1), model.settings["held_out"]
    queries = np.random.default_rng(0).permutation(QUERY_COUNT)[::5]
    options = {"propensities": model.settings["examination"]}
    expected = evaluation.evaluate(log[log["query"].isin(queries)], model, **options)
    assert_allclose(get_estimates(held_out), get_estimates(expected), 1e-4)
    assert not expected["results"][1]["trained_on_log"]
    for (low, high), position in zip(
        model.settings["examination_intervals"], POSITIONS, strict=True
    ):
        assert 0.7 < low * position <= 1 <= high * position < 1.3


def test_few_clicks_give_wide_intervals_and_warning(log, run_clicks, tmp_path):
    pytest.importorskip("pyarrow")
    log[:300].to_csv(path := tmp_path / "log.csv", index=False)
    flags = ["--model", tmp_path / "model.npz", "--epochs", 1, "--algo", "ips"]
    result = run_clicks("learn", "--data", path, *flags)
    assert "95% interval" in result.out and "imprecise" in result.err


def test_changing_features_are_reranked_by_page(log, model):
    noisy = log.assign(promoted=log["promoted"] + np.linspace(0, 1e-3, len(log)))
    options = {"estimator": "ips", "propensities": 1 / POSITIONS}
    report = evaluation.evaluate(noisy, model, **options)
    order = np.argsort(-model.predict(noisy).reshape(-1, len(POSITIONS)))
    gains = noisy["click"].to_numpy().reshape(order.shape) * POSITIONS
    expected = [compute_dcg(gains), compute_dcg(np.take_along_axis(gains, order, 1))]
    assert report["settings"]["rerank"] == "page"
    assert_allclose(get_estimates(report), expected, 1e-4)
    with pytest.raises(InputError, match="--rerank query needs --candidates"):
        evaluation.evaluate(noisy, model, rerank="query")
    with pytest.raises(InputError, match="does not identify its pages"):
        evaluation.evaluate(noisy[::-1], model)


def test_row_propensities_replace_estimate_by_rank(model):
    """The order is fixed, and the promoted documents' thumbnails also attract attention."""
    log = create_log(3, noise=0)
    log["seen"] = (0.1 + 0.9 * log["promoted"]) / log["position"]
    log["click"] = np.random.default_rng(0).random(len(log)) < log["seen"] * (
        0.4 + log["match"] / 2
    )
    report = evaluation.evaluate(log, model, propensity="seen")
    expected = compute_dcg((0.4 + 0.5 * log["match"].to_numpy()).reshape(-1, len(POSITIONS)))
    assert report["results"][0]["estimate"] == pytest.approx(expected, 0.05)
    trained = own_log.train(log, propensity="seen", epochs=3)
    assert trained.scaling.schema.names == ("match", "promoted")
    assert np.corrcoef(trained.predict(log), log["match"])[0, 1] > 0.9
    with pytest.raises(InputError, match="row 0: 'seen' must be a probability"):
        evaluation.evaluate(log.assign(seen=0.0), model, propensity="seen")
    with pytest.raises(InputError, match="not both"):
        evaluation.evaluate(log, model, propensity="seen", propensities=[1])
    with pytest.raises(InputError, match="dla does not use --propensity"):
        own_log.train(log, "dla", propensity="seen")


def test_categories_are_matched_by_text(log):
    def add_category(frame, names):
        return frame.assign(brand=np.take(names, (frame["match"] * len(names)).astype(int)))

    training_log = add_category(create_log(1), ["b", "c"]).drop(columns="match")
    trained = own_log.train(training_log, epochs=1)
    log = add_category(log, ["a", "b", "c", "c"])  # "a" is new, so the other codes shift.
    report = evaluation.evaluate(log, trained, rerank="query", estimator="ips")
    documents = log.drop_duplicates(["query", "item"])
    expected = evaluation.evaluate(log, trained, documents, estimator="ips")
    assert_allclose(get_estimates(report), get_estimates(expected), 1e-5)


def test_model_of_leaking_column_is_rejected(log, model):
    with pytest.raises(InputError, match="a model uses 'promoted', which is not a feature"):
        evaluation.evaluate(log.assign(promoted=1 / log["position"]), model)


@pytest.mark.parametrize("name", ["lambdamart", "recommended"])
def test_any_ranker_learns_attractiveness(name, candidates, tmp_path):
    if name == "lambdamart":
        pytest.importorskip("lightgbm")
    own_log.train(create_log(1), name, epochs=10).save(tmp_path / "model.npz")
    scores = hw3.predict(tmp_path / "model.npz", candidates)
    match, promoted = np.corrcoef([scores, MATCH.ravel(), PROMOTED.ravel()])[0, 1:]
    assert match > 0.7 and abs(promoted) < 0.3


def test_trees_take_examination_of_fixed_order_from_dla(capsys):
    pytest.importorskip("lightgbm")
    trees = own_log.train(create_log(1, noise=0), "lambdamart", epochs=2)
    assert "dla relies on the features" in capsys.readouterr().err
    assert trees.settings["examination"][-1] < 0.7
    assert trees.settings["held_out"]["pairs"][0]["decision"] == "cannot decide"


def test_cross_validation_accepts_any_ranker(folds):
    pytest.importorskip("lightgbm")
    [run] = studies.learn(folds, "lambdamart", fold=1, epochs=3, leaves=4, pages=20).folds
    assert run.model.settings["leaves"] == 4 and run.model.settings["examination"][-1] < 0.5
    with pytest.raises(InputError, match="hidden is not a setting of lambdamart"):
        studies.learn(folds, "lambdamart", hidden=[4])


def test_position_file_equals_table(log, model, run_clicks, tmp_path):
    path, position_path = tmp_path / "log.txt", tmp_path / "log.txt.position"
    path.write_text("".join(f"{r.click} 1:{r.match} 2:{r.promoted}\n" for r in log.itertuples()))
    (tmp_path / "log.txt.query").write_text("6\n" * (len(log) // 6))
    position_path.write_text(positions := "".join(f"{p - 1}\r\n" for p in log["position"]))
    actual, expected = (
        evaluation.evaluate(source, model, rerank="page", estimator="ips") for source in (path, log)
    )
    assert_allclose(get_estimates(actual), get_estimates(expected), 1e-4)
    assert actual["data"] == expected["data"] and actual["data"]["queries"] == QUERY_COUNT
    flags = ["--data", path, "--model", tmp_path / "model.npz", "--epochs", 1, "--json"]
    result = run_clicks("learn", *flags)
    assert "is not used" not in result.err
    assert_allclose(result.json["examination"], expected["examination"])
    for text, message in [
        (positions[3:], "expected 14,400 positions, one for each row, got 14,399"),
        ("0\ntop\n", "line 2: a position must be an integer"),
    ]:
        position_path.write_text(text)
        assert message in run_clicks("learn", *flags, status=2).err
    position_path.unlink()
    assert "a LETOR file with its positions" in run_clicks("learn", *flags, status=2).err


def test_sparse_position_file_identifies_documents_across_groups(tmp_path):
    rows = ["1 qid:1 1:1 90000:2", "0 qid:1 5:1", "0 qid:2 5:1", "1 qid:2 1:1 90000:2"]
    (path := tmp_path / "log.txt").write_text("\n".join(rows))
    (tmp_path / "log.txt.position").write_text("1\n2\n1\n2\n")
    log = read_training_log(path, LogColumns(), ReadSettings())
    assert log.identities[0] == log.identities[3] != log.identities[1] == log.identities[2]
    assert log.ranks.tolist() == [0, 1, 0, 1] and log.create_dataset().lengths.tolist() == [2, 2]
