"""`hw3 diversity evaluate`, and the metrics."""

import gzip
import json
import re
from math import log2
from random import Random

import pytest

from experiments.diversity.metrics import MetricSettings, evaluate_topic
from experiments.diversity.runs import evaluate_run

QRELS = "1 1 a 1\n1 1 b 1\n1 2 c 2\n1 3 d 0\n1 3 e -2\n"
RUN = "1 Q0 a 1 3.5 x\n1 Q0 b 2 2 x\n1 Q0 c 3 1 x\n"
# The run's gains are 1, 1/2 and 1, and the ideal ones 1, 1 and 1/2. No document covers subtopic 3.
EXPECTED = {
    "alpha_ndcg": (1 + 0.5 / log2(3) + 1 / 2) / (1 + 1 / log2(3) + 0.5 / 2),
    "err_ia": (1 + 0.5 / 2 + 1 / 3) / (2 * (1 + 0.5 / 2 + 0.25 / 3)),
    "subtopic_recall": 1,
}


@pytest.fixture
def write_inputs(tmp_path):
    def write(qrels=QRELS, run=RUN):
        paths = [tmp_path / "qrels", tmp_path / "run"]
        for path, content in zip(paths, (qrels, run), strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return paths

    return write


@pytest.fixture
def run_evaluate(run_cli, write_inputs):
    """Return the JSON output at cutoff 3, or the error message if `status` is not 0."""

    def evaluate(qrels, run=RUN, *options, status=0):
        arguments = [*write_inputs(qrels, run), "-k", 3, *options, "--json"]
        process = run_cli("diversity", "evaluate", *arguments, status=status)
        return process.err if status else json.loads(process.out)

    return evaluate


@pytest.mark.parametrize(
    "reformat",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace(" ", "\t").strip(),
        lambda text: (
            "# a comment\n\n" + text.replace("\n", "  \n\n") + f"#{text.splitlines()[0]}\n" * 2
        ),
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
    ],
    ids=["plain", "windows", "comments", "reversed"],
)
def test_metrics_match_worked_example(run_evaluate, reformat):
    output = run_evaluate(reformat(QRELS), reformat(RUN))
    assert {name: output[name] for name in EXPECTED} == pytest.approx(EXPECTED)
    assert (output["topics"], output["notes"]) == (1, [])


@pytest.mark.parametrize("alpha", [0.0, 0.25, 0.5, 1.0])
def test_metrics_equal_pyndeval_on_random_runs_with_ties(alpha):
    ndeval, rng = pytest.importorskip("pyndeval").ndeval, Random(0)
    for _ in range(150):
        ids, k = [f"d{number}" for number in range(rng.randint(1, 40))], rng.randint(2, 20)
        qrels = [
            ("t", str(subtopic), docid, rng.choice([-2, 0, 0, 0, 1, 3]))
            for docid in rng.sample(ids, rng.randint(1, len(ids)))
            for subtopic in range(rng.randint(1, 6))
        ]
        scores = {docid: rng.randint(0, 9) / 2 for docid in rng.sample(ids, len(ids) // 2 + 1)}
        relevant = {}
        for _, subtopic, docid, label in qrels:
            if label > 0:
                relevant.setdefault(docid, set()).add(subtopic)
        names = [f"alpha-nDCG@{k}", f"ERR-IA@{k}", f"strec@{k}"]
        expected = ndeval(qrels, [("t", *entry) for entry in scores.items()], names, alpha)["t"]
        actual = evaluate_run({"t": relevant}, {"t": scores}, MetricSettings(k=k, alpha=alpha))["t"]
        assert actual == pytest.approx([expected[name] for name in names], abs=1e-12)


def test_err_ia_at_cutoff_one_is_fraction_of_subtopics():
    actual = evaluate_topic({"a": {1, 2}, "b": {3}}, ["a", "b"], MetricSettings(k=1))
    assert actual == pytest.approx((1, 2 / 3, 2 / 3))


@pytest.mark.parametrize(
    ("year", "expected"), [(2009, (0.28988, 0.18612, 0.45767)), (2010, (0.29375, 0.19921, 0.54201))]
)
def test_trec_web_runs_match_pyndeval(run_cli, real_data, year, expected):
    paths = [real_data / f"trec-diversity/{year}.{kind}.gz" for kind in ("qrels", "run")]
    output = json.loads(run_cli("diversity", "evaluate", *paths, "-k", 20, "--json").out)
    assert [output[name] for name in EXPECTED] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("first_line", "second_line", "has_warning"),
    [
        ("z 1 0.5", "a 2 0.5", False),
        ("z 9 0.5", "a 10 0.7", True),
        ("z 0 0.7", "a 0 0.5", False),
    ],
    ids=["tied scores", "contradicting scores", "constant rank"],
)
def test_rank_column_orders_run(run_cli, write_inputs, first_line, second_line, has_warning):
    paths = write_inputs("1 1 z 1\n1 2 b 1\n", f"1 Q0 {second_line} x\n1 Q0 {first_line} x\n")
    process = run_cli("diversity", "evaluate", *paths, "-k", 1, "--json")
    assert json.loads(process.out)["alpha_ndcg"] == 1
    assert ("ranks contradict the scores" in process.err) == has_warning


def test_ids_written_as_floats_match(run_evaluate):
    run = "1.0 Q0 10.0 1 2 x\n1.0 Q0 11.0 2 1 x\n"
    assert run_evaluate("1 1 10 1\n1 2 11 1\n", run)["alpha_ndcg"] == 1


def test_topic_without_subtopics_counts_as_zero(run_evaluate):
    output = run_evaluate(QRELS + "2 1 a 0\n", RUN + "2 Q0 a 1 1 x\n", "--per-topic")
    assert output["alpha_ndcg"] == pytest.approx(EXPECTED["alpha_ndcg"] / 2)
    assert output["per_topic"]["2"] == dict.fromkeys(EXPECTED, 0)
    assert output["notes"] == ["no document covers a subtopic, so counted as 0: topic '2'"]


def test_topics_in_only_one_file_are_reported_and_omitted(run_evaluate):
    output = run_evaluate(QRELS + "2 1 a 1\n", RUN + "7 Q0 a 1 1 x\n")
    assert output["alpha_ndcg"] == pytest.approx(EXPECTED["alpha_ndcg"])
    unjudged, unranked = output["notes"]
    assert unjudged.startswith("ranked but not judged") and unjudged.endswith("'7'")
    assert unranked.startswith("judged but not ranked") and unranked.endswith("'2'")


def test_evaluate_warns_about_plain_qrels_and_different_ids(run_evaluate):
    subtopic_warning, id_warning = run_evaluate("1 0 A 1\n1 0 B 1\n")["notes"]
    assert "no topic has two subtopics" in subtopic_warning
    assert "same document ids" in id_warning


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((QRELS, "wt-1 Q0 a 1 1 x"), "none of the ranked topics (topic 'wt-1')"),
        ((RUN, QRELS), "qrels, line 1: expected QID SUBTOPIC DOCID LABEL"),
        ((QRELS, RUN + "1 Q0 a 4 0 x"), "run: query 1 has the document id 'a' twice"),
        ((QRELS, RUN + "1 Q0 d 4 nan x"), "line 4: 'nan' is not a finite number"),
        ((QRELS, RUN.replace("3.5", "3,5")), "line 1: '3,5' is not a finite number"),
        ((QRELS + "1 1 f", RUN), "line 6: expected"),
        ((QRELS, "# nothing\n"), "holds no rows"),
        ((QRELS.encode("utf-16"), RUN), "UTF-16"),
        ((gzip.compress(QRELS.encode(), mtime=0), RUN), "archive"),
        ((QRELS, RUN, "-k", 0), "k must be"),
        ((QRELS, RUN, "-k", "ten"), "k must be"),
        ((QRELS, RUN, "--alpha", "nan"), "alpha must be"),
    ],
)
def test_evaluate_rejects_invalid_input(run_evaluate, arguments, message):
    assert message in run_evaluate(*arguments, status=2)


def test_unknown_command_is_rejected(run_cli):
    assert "unknown command 'measure'" in run_cli("diversity", "measure", status=2).err


def test_module_prints_table_without_importing_jax(run_python, write_inputs):
    command = ["-m", "experiments.diversity", "evaluate", *write_inputs(), "--per-topic"]
    process = run_python("-X", "importtime", *command)
    header, topic_row, mean_row = process.stdout.splitlines()
    assert "alpha-nDCG@10" in header
    assert topic_row.split()[1] == mean_row.split()[3] == f"{EXPECTED['alpha_ndcg']:.4f}"
    assert not re.search(r"\| +jax$", process.stderr, re.M)
