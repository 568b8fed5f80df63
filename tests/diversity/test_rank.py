"""`hw3 diversity rank` and `rerank`, on ranked texts and on rows of features."""

import filecmp
import json
import re
import shlex
import shutil
from functools import partial

import numpy as np
import pytest

from experiments.diversity import ambient, synthetic
from experiments.diversity.runs import read_ranked_run
from query import Query

pytest.importorskip("regex")
pytest.importorskip("scipy")
SHORT_RUN = ("--fold", 1, "--algo", "daletor", "--epochs", 3)
BATCHED_RUN = ("--fold", 1, "--algo", "daletor", "--epochs", 12, "--batch-queries", 4)
MARKUP = "<script>\x1b[2J"


@pytest.fixture
def run(run_cli):
    return partial(run_cli, "diversity")


@pytest.fixture
def run_json(run):
    return lambda *args: json.loads(run(*args, "--json").out)


@pytest.fixture
def text_directory(tmp_path):
    """The synthetic lists in AMBIENT's layout. Every title contains `MARKUP`."""
    result_lists, judgments = synthetic.generate_results()
    results = [result for item in result_lists.values() for result in item.results]
    relevance_rows = [
        f"{topic}.{subtopic}\t{result_id}"
        for topic, relevant in judgments.items()
        for result_id, subtopics in relevant.items()
        for subtopic in subtopics
    ]
    lines_by_file = {
        "topics": ["ID\tdescription", *(f"{t}\t{item.query}" for t, item in result_lists.items())],
        "results": [f"{r.id}\t{r.url}\t{MARKUP}{r.title}\t{r.snippet}" for r in results],
        "STRel": ["subTopicID\tresultID", *relevance_rows],
        "subTopics": [f"{topic}.1\t{MARKUP} the first meaning" for topic in result_lists],
    }
    (directory := tmp_path / "texts").mkdir()
    for name, lines in lines_by_file.items():
        (directory / f"{name}.txt").write_text("\n".join(lines) + "\n")
    return directory


@pytest.fixture
def letor_directory(tmp_path, write_queries):
    """Five partitions. Feature 1 predicts relevance, and 2 to 4 the subtopic. All labels are 0."""
    rng, qrels, directory = np.random.RandomState(0), [], tmp_path / "letor"
    for partition in range(5):
        queries = []
        for topic in range(6 * partition, 6 * partition + 6):
            subtopics, is_relevant = rng.choice(3, 24, p=[0.7, 0.15, 0.15]), rng.rand(24) < 0.6
            x = np.column_stack([is_relevant, np.eye(3)[subtopics]]) / 2 + rng.rand(24, 4) / 4
            queries.append(Query(topic, x, comments=[f"docid = d{row}" for row in range(24)]))
            qrels += [
                f"{topic} {subtopics[row]} d{row} {is_relevant[row]:d}\n" for row in range(24)
            ]
        write_queries(directory / f"S{partition + 1}.txt", queries)
    (directory / "subtopics.qrels").write_text("".join(qrels))
    return directory


def replace_in_file(path, pattern, replacement):
    path.write_text(re.sub(pattern, replacement, path.read_text(), flags=re.M))


def test_diversifying_rankers_beat_relevance_on_synthetic_texts(run):
    process = run("rank", "--json", "--epochs", 8)
    output = json.loads(process.out)
    assert output["synthetic"] and "synthetic" in process.err
    alpha_ndcg = {entry["algo"]: entry["alpha_ndcg"] for entry in output["results"]}
    assert list(alpha_ndcg) == ["daletor", "relevance", "mmr", "mo4srd"]
    assert alpha_ndcg.pop("relevance") + 0.05 < min(alpha_ndcg.values())
    assert [(entry["algo"], entry["topics"]) for entry in output["references"]] == [("engine", 30)]
    pairs = {(pair["first"], pair["second"]): pair for pair in output["pairs"]}
    assert pairs["daletor", "relevance"]["significant"]


def test_documented_commands_run(run, root, text_directory, letor_directory, monkeypatch):
    monkeypatch.chdir(text_directory.parent)
    shutil.copytree(text_directory, "data/ambient")
    shutil.copytree(letor_directory, "data/clueweb09")
    shutil.copytree(text_directory, "new-results")
    page = (root / "docs/diversity.md").read_text()
    for command in re.findall(r"^python hw3\.py diversity (.*)", page, re.M):
        arguments = shlex.split(command, comments=True)
        rank_options = BATCHED_RUN if "data/clueweb09" in arguments else SHORT_RUN
        run(*arguments, *(rank_options if arguments[0] == "rank" else ()))
    assert len(read_ranked_run("new.run")) == synthetic.TOPIC_COUNT


def test_saved_run_config_and_model_reproduce_result(run, run_json, letor_directory, tmp_path):
    out, qrels = tmp_path / "out", letor_directory / "subtopics.qrels"
    output = run_json("rank", "--data", letor_directory, *BATCHED_RUN, "--out", out)
    [result] = output["results"]
    assert result["alpha_ndcg"] > 0.85
    evaluated = run_json("evaluate", qrels, out / "daletor.run")
    for name in ("alpha_ndcg", "err_ia", "subtopic_recall", "topics"):
        assert evaluated[name] == pytest.approx(result[name])
    assert "batch_queries = 4\n" in (out / "config.toml").read_text()
    assert run_json("rank", "--config", out / "config.toml") == output

    qrels.unlink()
    rerank = partial(run, "rerank", out / "daletor/fold1.npz")
    (tmp_path / "new.run").write_text(rerank(letor_directory / "S5.txt").out)
    actual, expected = (np.loadtxt(p, str) for p in (tmp_path / "new.run", out / "daletor.run"))
    assert np.array_equal(np.delete(actual, 4, axis=1), np.delete(expected, 4, axis=1))
    # The number of lists that are scored at once affects float32 rounding.
    np.testing.assert_allclose(actual[:, 4].astype(float), expected[:, 4].astype(float), atol=1e-5)
    assert "a file of features" in rerank(letor_directory, status=2).err
    error = rerank(letor_directory / "S5.txt", "--out", letor_directory / "S1.txt", status=2).err
    assert "not overwritten" in error


def test_rerank_matches_scores_to_interleaved_rows(run, run_json, letor_directory, tmp_path):
    run("rank", "--data", letor_directory, *BATCHED_RUN, "--out", tmp_path / "out")
    lines = (letor_directory / "S5.txt").read_text().splitlines()
    (tmp_path / "shuffled.txt").write_text("\n".join(np.random.RandomState(0).permutation(lines)))
    output = run_json("rerank", tmp_path / "out/daletor/fold1.npz", tmp_path / "shuffled.txt")
    expected = read_ranked_run(tmp_path / "out/daletor.run")
    assert output["rankings"] == {topic: list(scores) for topic, scores in expected.items()}


def test_out_replaces_only_unmodified_outputs(run, letor_directory, tmp_path):
    out = tmp_path / "out"
    rank = partial(run, "rank", "--data", letor_directory, *BATCHED_RUN, "--out", out)
    rank()
    (out / "notes.txt").write_text("not an output")
    rank("--fold", 2)
    assert [path.name for path in (out / "daletor").iterdir()] == ["fold2.npz"]
    (out / "daletor.run").write_text("edited")
    assert "daletor.run: exists" in rank(status=2).err
    assert (out / "daletor.run").read_text() == "edited"
    rank("--force")
    assert len(read_ranked_run(out / "daletor.run")) == 6
    assert (out / "notes.txt").read_text() == "not an output"


def test_scores_do_not_depend_on_test_judgments(run, letor_directory, tmp_path):
    run("rank", "--data", letor_directory, *BATCHED_RUN, "--out", tmp_path / "a")
    replace_in_file(letor_directory / "subtopics.qrels", r"^(2[4-9]) \d", r"\1 0")
    run("rank", "--data", letor_directory, *BATCHED_RUN, "--out", tmp_path / "b")
    for name, is_equal in (("daletor.run", True), ("results.json", False)):
        assert filecmp.cmp(tmp_path / "a" / name, tmp_path / "b" / name, shallow=False) == is_equal


def test_texts_are_escaped_and_reranked_without_judgments(run, run_json, text_directory, tmp_path):
    out = tmp_path / "out"
    stdout = run("rank", "--data", text_directory, *SHORT_RUN, "--out", out).out
    page = (out / "top-ten.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and page.count("<li>") == 21
    assert "\x1b" not in stdout and "the first meaning" in stdout

    (text_directory / "STRel.txt").unlink()
    rankings = run_json("rerank", out / "daletor/fold1.npz", text_directory)["rankings"]
    for topic, scores in read_ranked_run(out / "daletor.run").items():
        assert rankings[topic] == list(scores)


def test_rank_learns_when_every_result_is_relevant(run_json, text_directory):
    rows = [
        f"{topic}.{index % 4}\t{result.id}\n"
        for topic, result_list in synthetic.generate_results()[0].items()
        for index, result in enumerate(result_list.results)
    ]
    (text_directory / "STRel.txt").write_text("".join(rows))
    [result] = run_json("rank", "--data", text_directory, *SHORT_RUN)["results"]
    assert result["subtopic_recall"] > 0.8


def test_test_topic_without_subtopics_counts_as_zero(run_json, letor_directory):
    replace_in_file(letor_directory / "subtopics.qrels", r"^((?:2[5-9]|[0-3]) .*) 1$", r"\1 0")
    output = run_json("rank", "--data", letor_directory, *BATCHED_RUN)
    assert 0.8 / 6 < output["results"][0]["alpha_ndcg"] <= 1 / 6
    assert "counted as 0" in output["notes"][0]


def test_unjudged_test_topic_is_omitted_from_mean(run_json, letor_directory):
    replace_in_file(letor_directory / "subtopics.qrels", r"^2[45] .*\n", "")
    output = run_json("rank", "--data", letor_directory, *BATCHED_RUN)
    [result] = output["results"]
    assert result["topics"] == 4 and result["alpha_ndcg"] > 0.85
    assert output["notes"] == ["ranked but not judged, so left out of the mean: topics '24', '25'"]


def test_ambient_reader_accepts_windows_files_with_extra_column(text_directory):
    def read_directory():
        return ambient.read_result_lists(text_directory), ambient.read_judgments(text_directory)

    expected = read_directory()
    for path in list(text_directory.iterdir()):
        content = path.read_text().replace("\n", "\textra\r\n") + "\t\t\r\n"
        path.unlink()
        path.with_name(path.name.upper()).write_bytes(content.encode("utf-8-sig"))
    assert read_directory() == expected


def test_ambient_reader_unquotes_only_complete_fields(tmp_path):
    (tmp_path / "topics.txt").write_text('"ID"\t"description"\n"1"\t"b-52"\n')
    (tmp_path / "results.txt").write_text('"1.1"\t""\t"5"" screen"\t"B-52" recipe\n')
    expected = ambient.SearchResult("1.1", "", '5" screen', '"B-52" recipe')
    assert ambient.read_result_lists(tmp_path) == {"1": ("b-52", [expected])}


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("results", r"^1\.10\t", "1.1\t", "spreadsheet saves 1.10"),
        ("results", "\t", ",", "line 1: expected TOPIC.RANK"),
        ("results", r"\Z", "99.1\tu\tt\ts", "no topic 99"),
        ("STRel", r"\Z", "1.1\t2.1", "not a result of topic 1"),
        ("STRel", r"(?s).+", "1.1\t1.999", "none of its documents a subtopic"),
        ("STRel", r"(?s).+", "", "none of the ranked topics"),
    ],
)
def test_rank_rejects_invalid_texts(run, text_directory, name, pattern, replacement, message):
    replace_in_file(text_directory / f"{name}.txt", pattern, replacement)
    assert message in run("rank", "--data", text_directory, status=2).err


def test_rank_rejects_invalid_options_and_missing_judgments(run, letor_directory):
    def get_error(*options):
        return run("rank", "--data", letor_directory, *options, status=2).err

    assert "not a setting of mmr" in get_error("--algo", "mmr", "--temperature", 1)
    assert "algo must be" in get_error("--algo", "lambdarank")
    assert "fold must be" in get_error("--fold", "first")
    assert "no judged test topic" in get_error("--show", "x")
    replace_in_file(letor_directory / "subtopics.qrels", " d", " other")
    assert "such as 'd0'" in get_error()
    (letor_directory / "subtopics.qrels").unlink()
    assert "--qrels" in get_error()
