"""Click models, propensity estimation, the log readers and `clicks fit`."""

import gzip
import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from experiments.clicks import models, propensity
from experiments.clicks.logs import ClickLog, PageBlock, format_page, read_pages
from experiments.clicks.settings import Fitting

ATTRACTIVENESS = np.linspace(0.15, 0.9, 8)
SATISFACTION = np.array([0.7, 0.3, 0.5, 0.8, 0.2, 0.6, 0.4, 0.5])
EXAMINATION = np.array([0.95, 0.7, 0.5, 0.35, 0.2])
UBM_EXAMINATION = np.array(
    [[EXAMINATION[r - k] * (0.8 if k else 1) * (k <= r) for k in range(5)] for r in range(5)]
)
DOCUMENT_IDS = list(map(str, range(8)))


def simulate_pages(model_name, page_count=40_000, lengths=(3, 4, 5)):
    """Sample pages of several lengths from a click model, rank by rank."""
    rng = np.random.default_rng(0)
    documents = np.argsort(ATTRACTIVENESS * -2 + rng.gumbel(size=(page_count, 8)))
    documents = np.tile(documents, 4)[:, : max(lengths)]
    clicks = np.zeros(documents.shape, bool)
    is_reading, previous_click = np.ones(page_count, bool), np.zeros(page_count, int)
    for rank, shown in enumerate(documents.T):
        if model_name.endswith("dbn"):
            examination = is_reading
        elif model_name == "ubm":
            examination = UBM_EXAMINATION[rank, previous_click]
        else:
            examination = 1 if model_name == "dctr" else EXAMINATION[rank]
        attractiveness = 1 if model_name == "rctr" else ATTRACTIVENESS[shown]
        clicks[:, rank] = rng.random(page_count) < examination * attractiveness
        previous_click[clicks[:, rank]] = rank + 1
        is_reading &= ~(clicks[:, rank] & (rng.random(page_count) < SATISFACTION[shown]))
        is_reading &= rng.random(page_count) < (0.8 if model_name == "dbn" else 1)
    columns = documents.astype(str).tolist(), clicks.tolist(), rng.choice(lengths, page_count)
    return [("q", ids[:n], page_clicks[:n]) for ids, page_clicks, n in zip(*columns, strict=True)]


def write_log(path, pages):
    path.write_text("".join(format_page(*page) for page in pages))
    return path


@pytest.fixture
def fit_perplexities(run_clicks):
    """Run `fit`, and return each model's perplexity and conditional perplexity."""

    def fit(train, test):
        entries = run_clicks("fit", train, test, "--json").json["models"]
        return {m["name"]: (m["perplexity"], m["conditional_perplexity"]) for m in entries}

    return fit


@pytest.fixture(scope="module")
def pages():
    return simulate_pages("dbn", 300)


@pytest.mark.parametrize("name", models.FIT_FUNCTIONS)
def test_model_recovers_its_parameters(name):
    # SDBN assumes that the last click satisfied, which holds if no user reaches the page's end.
    pages = simulate_pages(name, 20_000, (20, 24)) if name == "sdbn" else simulate_pages(name)
    log = ClickLog.from_pages(pages)
    model, indices = models.FIT_FUNCTIONS[name](log, Fitting()), log.find("q", DOCUMENT_IDS)
    attractiveness = model.attractiveness[indices]
    if name in ("pbm", "ubm"):  # Only the product of the two factors is identifiable.
        expected = EXAMINATION if name == "pbm" else UBM_EXAMINATION
        scale = model.examination.flat[0] / expected.flat[0]
        assert_allclose(attractiveness * scale, ATTRACTIVENESS, atol=0.02)
        assert_allclose(model.examination[expected > 0] / scale, expected[expected > 0], atol=0.04)
    elif name == "rctr":
        assert_allclose(model.examination, EXAMINATION, atol=0.01)
    else:
        assert_allclose(attractiveness, ATTRACTIVENESS, atol=0.02)
    if name.endswith("dbn"):
        assert_allclose(model.satisfaction[indices], SATISFACTION, atol=0.05)
        assert model.continuation == pytest.approx(0.8 if name == "dbn" else 1, abs=0.01)


def test_dbn_recovers_sdbn_parameters_from_short_pages():
    log = ClickLog.from_pages(simulate_pages("sdbn"))
    model, indices = models.fit_dbn(log, Fitting()), log.find("q", DOCUMENT_IDS)
    assert_allclose(model.attractiveness[indices], ATTRACTIVENESS, atol=0.02)
    assert_allclose(model.satisfaction[indices], SATISFACTION, atol=0.05)
    assert model.continuation > 0.98


@pytest.mark.parametrize(
    "model",
    [
        models.UserBrowsingModel(ATTRACTIVENESS, UBM_EXAMINATION),
        models.DynamicBayesianModel(ATTRACTIVENESS, SATISFACTION, 0.8),
    ],
)
def test_marginal_click_probability_sums_conditional_ones_over_all_click_patterns(model):
    clicks = np.array(list(itertools.product([False, True], repeat=5))).T
    block = PageBlock(np.tile([[6], [1], [4], [7], [2]], 32), clicks, np.ones(32))
    conditional = ATTRACTIVENESS[block.documents] * model.predict_conditional_examination(block)
    marginal = ATTRACTIVENESS[block.documents] * model.predict_examination(block)
    pattern_probabilities = np.where(clicks, conditional, 1 - conditional).prod(axis=0)
    assert_allclose(clicks @ pattern_probabilities, marginal[:, 0])


def test_propensity_estimate_is_consistent_with_two_impressions_per_document():
    rng, count = np.random.default_rng(0), 200_000
    attractiveness = rng.random(count)  # Attractive documents are ranked higher.
    ranks = ((1 - attractiveness) * 4 + rng.normal(0, 0.5, count)).clip(0, 3).astype(int)
    impressions = np.eye(5)[ranks] + np.eye(5)[ranks + 1]
    clicks = impressions * (rng.random((count, 5)) < attractiveness[:, None] * EXAMINATION)
    estimate = propensity.estimate(clicks, impressions)
    assert_allclose(estimate.examination, EXAMINATION / EXAMINATION[0], rtol=0.06)
    assert estimate.standard_error.max() < 0.05


def test_perplexity_with_unknown_documents_and_longer_pages(fit_perplexities, tmp_path):
    train = write_log(tmp_path / "a", [("q", "ab", [1, 0]), ("q", "ba", [0, 1]), ("q", "a", [1])])
    test = write_log(tmp_path / "b", [("q", "azb", [1, 0, 0]), ("other", "a", [1])])
    actual = fit_perplexities(train, test)
    assert actual["dctr"][0] == pytest.approx(((4 / 5 * 1 / 2) ** -0.5 + 2 + 4 / 3) / 3)
    assert actual["rctr"][0] == pytest.approx((5 / 3 + 2 + 2) / 3)
    assert np.isfinite(list(actual.values())).all()


def test_fit_omits_examination_if_order_is_fixed(run_clicks, tmp_path):
    pages = [("q", "ab", [1, 0]), ("q", "ab", [0, 1]), ("r", "ba", [1, 0])]
    log = write_log(tmp_path / "log", pages)
    result = run_clicks("fit", log, log, "--json")
    assert "cannot separate position from relevance" in result.err
    assert not any(model["examination"] for model in result.json["models"])


def test_all_log_formats_give_same_perplexities(fit_perplexities, pages, tmp_path):
    pytest.importorskip("pyarrow")
    reference = write_log(tmp_path / "log.tsv", pages)
    rows = [
        (page, qid, document_id, rank, int(click))
        for page, (qid, ids, clicks) in enumerate(pages)
        for rank, (document_id, click) in enumerate(zip(ids, clicks, strict=True))
    ]
    annotated = "\ufeffquery\tdocuments\tclicks\n\n# note\n" + reference.read_text().rstrip()
    texts = {
        "windows.txt": annotated.replace("\n", "\r\n"),
        "sorted rows.tsv": "Query\tDoc\tRank\tClicked\n"
        + "".join(f"{q}\t{d}\t{rank + 1}\t{bool(click)}\n" for _, q, d, rank, click in rows),
        "reversed.csv.gz": "session;qid;docid;position;click\n"
        + "".join(";".join(map(str, row)) + "\n" for row in rows[::-1]),
    }
    expected = fit_perplexities(reference, reference)
    for name, text in texts.items():
        (tmp_path / name).write_bytes((gzip.compress if ".gz" in name else bytes)(text.encode()))
        actual = fit_perplexities(tmp_path / name, reference)
        assert_allclose(list(actual.values()), list(expected.values()), err_msg=name)


def test_page_file_normalizes_queries_like_table(tmp_path):
    (path := tmp_path / "log").write_text("red shoes\ta\t1\nred\xa0shoes\ta\t0\n", "utf-8")
    log = read_pages(path)
    assert (log.document_count, *log.find("red\xa0shoes", ["a"])) == (1, 0)


def test_rank_missing_from_table_is_ignored(run_clicks, tmp_path):
    pytest.importorskip("pyarrow")
    (log := tmp_path / "log.csv").write_text("page,qid,doc,pos,click\n1,q,a,1,1\n1,q,b,3,0\n")
    [model] = run_clicks("fit", log, log, "--models", "rctr", "--json").json["models"]
    assert (model["ranks"], model["perplexity"]) == ([1, 3], pytest.approx(1.5))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", "q\ta b\t1 0\nq\ta b\t1\n", "line 2: expected 2 clicks, one for each id, got 1"),
        ("a.tsv", "q\ta b\t1 0\nq\ta b\t1 2\n", "line 2: a click must be 0 or 1, got '2'"),
        ("a.tsv", "q\ta b\t1 0\nq\ta b", "line 2: expected a query, a tab"),
        ("a.tsv", f"q\t{'d ' * 1001}\t{'0 ' * 1001}", "1 to 1,000 results"),
        ("a.tsv", "\n", "contains no page"),
        ("a.txt", "1 qid:1 1:0.5\n0 qid:1 1:0.2\n", "expected a table with a header"),
        ("a.csv", "qid,doc,rank,click\nq,a,1,1\n,b,,\nq,c,2,0\n", "line 3: 'rank' must be"),
        ("a.tsv", "q\ta\t1\nq\tb\t1\n", "100% of its results are clicked"),
        ("a.csv", "qid,doc,rank,click\nq,a,2,1\nq,b,1,1\n", "100% of its results are clicked"),
        ("a.csv", "qid,doc,rank,click\nq,a,1,1\nq,b,1,0\nq,c,0,0\n", "line 4: position 0 is"),
        ("a.csv", "qid,doc,click\nq,a,1\n", "name it with --position"),
        ("a.csv", "qid,doc,rank,click\nq,a,1,3\n", "'click' must be 0 or 1, got 3"),
        ("a.csv", "qid,doc,rank,click\nq,a,1.5,1\n", "'rank' must be an integer"),
        ("a.csv", "qid,doc,rank,click\nq,a,2,1\nq,b,1,0\n", "--page"),
        ("a.csv", "page,qid,doc,rank,click\n1,q,a,1,1\n1,q,b,1,0\n", "already has a result"),
    ],
    ids=lambda value: value[:20],
)
def test_fit_rejects_invalid_log(run_clicks, tmp_path, name, text, message):
    if not name.endswith(".tsv"):
        pytest.importorskip("pyarrow")
    (tmp_path / name).write_text(text)
    assert message in run_clicks("fit", tmp_path / name, tmp_path / name, status=2).err


def test_output_directory_is_reproducible_and_protects_edited_files(run_clicks, pages, tmp_path):
    pytest.importorskip("matplotlib")
    logs = write_log(tmp_path / "a", pages[:200]), write_log(tmp_path / "b", pages[200:])
    output_directory = tmp_path / "out"
    arguments = ["fit", *logs, "--rounds", 3, "--models", "pbm,dbn", "--out", output_directory]
    run_clicks(*arguments)
    assert (output_directory / "examination.png").read_bytes().startswith(b"\x89PNG")
    repeated = run_clicks("fit", "--config", output_directory / "config.toml", "--json")
    assert repeated.json == json.loads((output_directory / "results.json").read_text())

    (output_directory / "results.json").write_text("edited")
    assert "--force" in run_clicks(*arguments, status=2).err
    assert (output_directory / "results.json").read_text() == "edited"


def test_module_entry_point_matches_hw3_and_does_not_import_jax(
    run_clicks, run_python, pages, tmp_path
):
    log = write_log(tmp_path / "log", pages)
    process = run_python("-X", "importtime", "-m", "experiments.clicks", "fit", log, log)
    assert process.stdout == run_clicks("fit", log, log).out
    assert " jax\n" not in process.stderr and " numpy\n" in process.stderr


def test_perplexities_match_pyclick_on_yandex(fit_perplexities, real_data):
    actual = fit_perplexities(*(real_data / f"yandex-clicks/{n}.tsv.gz" for n in ("train", "test")))
    for name, expected in {"rctr": 1.488, "dctr": 1.448, "sdbn": 1.436}.items():
        assert actual[name][0] == pytest.approx(expected, abs=0.001)
    assert min(perplexity for perplexity, _ in actual.values()) <= 1.434
