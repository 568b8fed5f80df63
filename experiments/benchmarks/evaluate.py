"""`evaluate QRELS RUN` against pytrec_eval, as processes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import compare, create_hw3_command, create_python_command

PYTREC_EVAL = """
import json, sys, pytrec_eval
names = {"ndcg": "ndcg_cut_10", "map": "map", "mrr": "recip_rank", "precision": "P_10"}
with open(sys.argv[1]) as qrels, open(sys.argv[2]) as run:
    evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(qrels), set(names.values()))
    topics = evaluator.evaluate(pytrec_eval.parse_run(run)).values()
print(json.dumps({key: sum(t[name] for t in topics) / len(topics) for key, name in names.items()}))
"""


def write_trec_files(paths: list[Path], query_count: int, depth: int, judged_count: int) -> None:
    """Write `paths`: qrels, and a run that retrieves half of the judged documents, with ties."""
    rng = np.random.default_rng(0)
    with paths[0].open("w", encoding="utf-8") as qrels, paths[1].open("w", encoding="utf-8") as run:
        for qid in range(query_count):
            ids = rng.choice(10**8, depth + judged_count // 2, replace=False).tolist()
            scores = np.sort(rng.normal(10, 2, depth))[::-1].tolist()
            judged_ids = [
                *rng.choice(ids[:depth], judged_count // 2, replace=False).tolist(),
                *ids[depth:],
            ]
            labels = rng.integers(0, 4, len(judged_ids)).tolist()
            qrels.writelines(
                f"{qid} 0 doc-{d} {y}\n" for d, y in zip(judged_ids, labels, strict=True)
            )
            run.writelines(
                f"{qid} Q0 doc-{ids[k]} {k + 1} {scores[k]:.4f} system\n" for k in range(depth)
            )


def measure_evaluation(inputs: Inputs) -> Iterator[Row]:
    """Evaluate a small run, and two large ones of different depths."""
    paths = [inputs.temporary_directory / "qrels", inputs.temporary_directory / "run"]
    for query_count, depth, judged_count in ((50, 1000, 500), (1000, 1000, 100), (100_000, 10, 2)):
        write_trec_files(paths, query_count := inputs.scale_count(query_count), depth, judged_count)
        yield from compare(
            f"{query_count:,} queries of {depth:,} lines",
            create_hw3_command("evaluate", *paths, "--convention", "trec", "--json"),
            {"pytrec_eval": create_python_command(PYTREC_EVAL, *paths)},
            repeats=inputs.repeats,
            metrics=["ndcg", "map", "mrr", "precision"],
        )


if __name__ == "__main__":
    main("evaluate")
