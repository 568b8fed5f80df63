"""Matching a run to judgments: id columns, the format of ids, and row order."""

import numpy as np
import pytest
from pytest import approx

import hw3
from experiments.errors import InputError

pandas = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

COLUMNS = {"qid": "query", "label": "grade"}
SECOND_RANK = 0.630930  # The NDCG of one relevant document at rank 2.


@pytest.fixture
def compute_ndcg(write_files):
    """Evaluate two CSV files, whose lines are separated by spaces."""

    def compute(judgments, run, **options):
        texts = [text.replace(" ", "\n") for text in (judgments, run)]
        paths = write_files(judgments_csv=texts[0], run_csv=texts[1])
        return hw3.evaluate(*paths, **COLUMNS, **options)["ndcg"]

    return compute


@pytest.mark.parametrize("name", ["doc", "id", "sku", "url", "product_id", "title"])
def test_sorted_run_is_matched_by_shared_column(compute_ndcg, name):
    judgments = f"query,{name},grade q,a,0 q,b,0 q,c,2"
    assert compute_ndcg(judgments, f"query,{name},score q,c,.9 q,b,.5 q,a,.1") == 1


@pytest.mark.parametrize(
    ("judgments", "run"),
    [
        ("query,docno,grade q,a,1 q,b,0", "query,docid,docno,score q,501,b,2 q,77,a,1"),
        ("query,docid,grade q,a,1 q,b,0", "query,docid,docno,score q,501,b,2 q,77,a,1"),
        ("query,sku,grade q,a,1 q,b,0", "qid,url,item_id,score q,u,b,2 q,v,a,1"),
        ("query,id,doc,grade q,1,a,1 q,2,b,0", "query,id,doc,score q,1,b,2 q,2,a,1"),
        ("query,doc,url,grade q,a,,1 q,b,,0", "query,doc,url,score q,b,,2 q,a,,1"),
        ("query,doc,grade q,a,1 q,b,0", "qid,query,doc,score 1,q,b,2 1,q,a,1"),
        ("query,doc,grade q,a,1 q,b,0", "doc,score b,2 a,1"),
        ("query,isrc,rank,grade q,50,1,1 q,70,2,0", "query,isrc,rank,score q,70,1,2 q,50,2,1"),
        ("query,doc,grade q,10,1 q,11,0", "query,doc,score q,11.0,0.9 q,10.0,0.1"),
        ("query,doc,grade q,10.0,1 q,11.0,0", "query,doc,score q,11,0.9 q,10,0.1"),
        ("query,doc,grade 1,10,1 1,11,0", "query;doc;score 1,0;11,0;0,9 1,0;10,0;0,1"),
        ("query,doc,grade q,1,1 q,1.0,0", "query,doc,score q,1.0,0.9 q,1,0.1"),
        (
            f"query,k,grade q,{2**60},1 q,{2**60 + 1},0",
            f"query,k,score q,{2**60 + 1},2 q,{2**60},1",
        ),
        ("query,doc,grade q,007,1 q,7,0", "query,doc,score q,7,0.9 q,007,0.1"),
        ("query,x,grade q,.5,1 q,.7,0", "query,x,rank,score q,.5,2,1 q,.7,1,2"),
        ("query,x,grade q,.5,0 q,.7,1", "query,x,rank,score q,.5,1,2 q,.7,2,1"),
        ("query,product,grade q,tv,1 q,tv,0", "query,product,score q,tv,1 q,tv,2"),
        ("query,url,grade q,u,1 q,,0", "query,url,score q,u,1 q,,2"),
        ("query,grade q,1 q,0", "query,doc,model,score q,a,m,1 q,b,m,2"),
        ("query,doc,grade q,a,0 q,b,1", ",query,score 0,q,2 1,q,1"),
    ],
)
def test_matches_rows(compute_ndcg, judgments, run):
    assert compute_ndcg(judgments, run) == approx(SECOND_RANK, abs=1e-6)


@pytest.mark.parametrize(
    "run",
    [
        "1 Q0 11.0 1 0.9 x\n1 Q0 10.0 2 0.1 x\n",
        "1.0 11.0 0.9\n1.0 10.0 0.1\n",
        "1.000e+00 1.100e+01 9e-01\n1.000e+00 1.000e+01 1e-01\n",
        {1.0: {11.0: 0.9, 10.0: 0.1}},
    ],
)
def test_ids_written_as_floats_match_in_every_format(write_files, run):
    run = write_files(run=run)[0] if isinstance(run, str) else run
    for judgments in write_files(qrels="1 0 10 1\n", data="1 qid:1 1:1 # 10\n0 qid:1 1:1 # 11\n"):
        assert hw3.evaluate(judgments, run)["ndcg"] == approx(SECOND_RANK, abs=1e-6)


@pytest.mark.parametrize(
    ("judgments", "run", "message"),
    [
        ("query,doc,grade q,a,1 q,b,0", "query,doc,score q,x,2 q,y,1", "none of its documents"),
        ("query,doc,grade q,a,1 q,b,0", "query,key,score q,b,2 q,a,1", "'key' is not in the row"),
        ("query,doc,grade q,a,1 q,b,0", "query,key,score q,x,1 q,a,2", "could hold document ids"),
        ("query,doc,grade q,a,1 q,b,0", "query,doc,score q,a,2 q,a,1", "'a' twice"),
        ("query,doc,grade q,07,1 q,11,0", "query,doc,score q,11,2 q,7,1", "leading zeros"),
        ("query,doc,grade q,1,1 q,2,0", "query,doc,score q,1,2 q,1.2e+18,1", "lost digits"),
        (
            "query,doc,grade q,1,1 q,2,0",
            "query,docid,docno,score q,1,2,2 q,2,1,1",
            "different rows",
        ),
        ("query,x,grade q,.5,1 q,.7,0", "query,x,score q,.7,2 q,.5,1", "'x' is not in the row"),
        ("query,id,x,grade q,1,.5,1 q,2,.7,0", "query,id,x,score q,1,.7,2 q,2,.5,1", "'x' is not"),
        ("query,grade q,1 q,0", "query,rank,score q,1,2 q,2,1", "is sorted by score"),
        ("query,grade q,1 q,0", "query,doc,score q,b,2 q,a,1", "is sorted by score"),
        ("query,grade q,1 q,0 q,0", ",query,score 2,q,1 0,q,2 1,q,1", "has an unsorted index"),
    ],
)
def test_rejects_run_whose_rows_cannot_be_matched(compute_ndcg, judgments, run, message):
    with pytest.raises(InputError, match=message):
        compute_ndcg(judgments, run)


@pytest.mark.parametrize("convention", ["standard", "trec", "lightgbm", "letor"])
def test_ties_do_not_depend_on_row_order_of_run(compute_ndcg, convention):
    judgments, rows = "query,doc,grade q,a,0 q,b,1 q,c,2", ["q,z,1", "q,c,1", "q,a,1", "q,b,1"]
    first, second = (
        compute_ndcg(judgments, " ".join(["query,doc,score", *order]), convention=convention, k=2)
        for order in (rows, rows[::-1])
    )
    assert 0 < first == second < 1


def test_options_resolve_rejections(compute_ndcg):
    judgments, run = "query,doc,grade q,a,1 q,b,0", "k1,k2,score q,b,2 q,a,1"
    assert compute_ndcg(judgments, run, run_qid="k1", run_docid="k2") == approx(SECOND_RANK, 1e-6)
    assert compute_ndcg(judgments, run, row_order=True) == 1


def test_pandas_index_is_used_or_validated():
    judgments = pandas.DataFrame({"query": "q", "doc": list("abc"), "grade": [0, 0, 2]})
    run = judgments.assign(score=[0.1, 0.5, 0.9]).sort_values("score", ascending=False)
    assert hw3.evaluate(judgments, run.set_index(["query", "doc"]).score, **COLUMNS)["ndcg"] == 1
    assert hw3.evaluate(run, run.score, **COLUMNS)["ndcg"] == 1
    for scores in (run.score, run[["query", "score"]]):
        with pytest.raises(InputError, match="index is not in the row order"):
            hw3.evaluate(judgments, scores, **COLUMNS)


def test_shuffled_and_renamed_run_gives_same_value_or_is_rejected(tmp_path):
    rng, outcomes = np.random.default_rng(0), []
    qid_names = ["query", "qid", "Query ID", "topic", "a"]
    docid_names = ["doc", "docno", "id", "SKU", "url", "productId", "title", "b"]
    for _ in range(120):
        qids = np.repeat(np.arange(1, 4), rng.integers(3, 7, 3))
        positions = np.concatenate([rng.permutation(count) for count in np.bincount(qids)])
        numbers = [positions, rng.permutation(len(qids)), 100 * qids + positions][rng.integers(3)]
        ids = [f"d{number}" for number in numbers] if rng.integers(2) else numbers
        docid, scores = rng.choice(docid_names), rng.random(len(qids))
        columns = {"query": qids, docid: ids, "grade": rng.integers(0, 4, len(qids))}
        judgments = pandas.DataFrame(columns | {"x": rng.random(len(qids))})
        expected = hw3.evaluate(judgments, scores, **COLUMNS)["ndcg"]

        run = judgments.assign(score=scores, internal=rng.permutation(len(qids)) + 900)
        run["rank"] = run.groupby("query").score.rank(ascending=False).astype(int)
        run = run.drop(columns=[n for n in ("grade", "x", "internal", "rank") if rng.integers(3)])
        run = run.iloc[rng.permutation(len(run)), rng.permutation(run.shape[1])]
        run = run.sort_values("query", kind="stable") if rng.integers(2) else run
        if rng.integers(3) == 0 and isinstance(ids, np.ndarray):
            run[docid] = run[docid].astype(float)
        new_docid = rng.choice([docid, rng.choice(docid_names)])
        run = run.rename(columns={"query": rng.choice(qid_names), docid: new_docid})
        run = run.reset_index(drop=True)
        if rng.integers(2):
            run.to_csv(run := tmp_path / "run.csv", index=False)
        try:
            actual = hw3.evaluate(judgments, run, **COLUMNS)["ndcg"]
        except InputError:
            outcomes.append("rejected")
        else:
            assert actual == approx(expected)
            outcomes.append("matched")
    assert outcomes.count("matched") > 60 and "rejected" in outcomes
