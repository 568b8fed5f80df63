"""Every command and Python entry point as a process, on a small and a large input.

A command that has a baseline is measured in the module of its system, such as `clicks`.
"""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import (
    OUTPUT_PLACEHOLDER,
    SkipError,
    compare,
    create_error_row,
    create_hw3_command,
    create_python_command,
    run_process,
)

PYTHON_ENTRIES = {
    "hw3.cross_validate": "import sys, hw3; hw3.cross_validate(sys.argv[1], fold=1, epochs=5)",
    "hw3.train": "import sys, hw3; hw3.train(sys.argv[2], epochs=5).predict(sys.argv[2])",
    "LambdaRankHW": """
import sys, hw3, query
queries = query.load_queries(sys.argv[2])
model = hw3.LambdaRankHW(queries[0].features.shape[1])
model.train_with_queries(queries, 5)
model.ndcg(queries)
""",
    "RankingEstimator": """
import sys, numpy as np, query
from experiments.estimator import RankingEstimator
queries = query.load_queries(sys.argv[2])
x, y = map(np.concatenate, (queries.get_feature_vectors(), queries.get_labels()))
qid = np.repeat(queries.keys(), list(map(len, queries)))
RankingEstimator(epochs=5).fit(x, y, qid=qid).predict(x, qid=qid)
""",
}
# Each job is a list of arguments for hw3.py. The last is timed; the others write its inputs to
# {shared}, which later jobs also read. {new} is a new path for each run, and {public} is --data.
RANKING_JOBS = {
    "one fold": ["--data {data} --fold 1 --epochs 5"],
    "train": ["train {train} --epochs 5 --model {new}.npz"],
    "predict": [
        "train {train} --epochs 5 --model {shared}/model.npz",
        "predict {shared}/model.npz {train} --out {new}.txt",
    ],
    "evaluate": [
        "predict {shared}/model.npz {train} --out {shared}/scores.txt",
        "evaluate {train} {shared}/scores.txt",
    ],
    "importance": ["importance {shared}/model.npz {data}/Fold1/test.txt"],
    "explain": ["explain {shared}/model.npz {data}/Fold1/test.txt"],
    "export": ["export {shared}/model.npz {new}.onnx"],
    "export --format xgboost": [
        "train {train} --algo lambdamart --epochs 20 --model {shared}/trees.npz",
        "export {shared}/trees.npz {new}.json --format xgboost",
    ],
    "train --init-model": [
        "train {train} --init-model {shared}/trees.npz --epochs 5 --model {new}.npz"
    ],
    "export --format solr": ["export {shared}/trees.npz {new}.json --format solr"],
    "compare": [
        "--data {data} --fold 1 --epochs 5 --algo all --out {shared}/run",
        "compare {shared}/run",
    ],
    "--baseline, --measure, --out": [
        "--data {data} --fold 1 --epochs 5 --baseline 1 --measure map --out {new}"
    ],
    "tune, 3 trials": ["tune --data {data} --fold 1 --epochs 5 --trials 3 --out {new}"],
    "convert": ["convert {train} {new}"],
    "clicks simulate": ["clicks simulate --data {train} --out {new}.tsv"],
}
BUILT_IN_JOBS = (
    *("--help", "synthetic {new}", "clicks learn", "clicks online", "clicks federated"),
    *("diversity rank", "multilabel", "pamir corel", "pamir search sky water"),
    *(f"similarity {name} --epochs 1" for name in ("text", "images", "image-text")),
)
_MATRICES = "{shared}/train_query.bin {shared}/train_image.bin {shared}/train_relevance.bin"
PAMIR_JOBS = {
    "pamir export": ["pamir export {data} --out {new}"],
    "pamir train": [
        "pamir export {data} --out {shared}",
        f"pamir train {_MATRICES} 0.1 100000 {{new}}.npz",
    ],
    "pamir test": [
        f"pamir train {_MATRICES} 0.1 1000 {{shared}}/model.npz",
        f"pamir test {_MATRICES} {{new}}.txt {{shared}}/model.npz",
    ],
}
INFERENCE_JOBS = {
    "diversity rerank, ambient": [
        "diversity rank --data {public}/ambient --algo daletor --fold 1 --epochs 1 --out {shared}",
        "diversity rerank {shared}/daletor/fold1.npz {public}/ambient --out {new}.run",
    ],
    "multilabel predict, scene": [
        "multilabel {public}/mulan/scene-train.arff.gz --labels 6 --model {shared}/scene.npz",
        "multilabel predict {shared}/scene.npz {public}/mulan/scene-test.arff.gz",
    ],
    "similarity embed, quora": [
        "similarity text --epochs 1 --out {shared}/text",
        "similarity embed {shared}/text/model.npz {public}/quora/test.tsv.gz --out {new}.npz",
    ],
}


def _run_jobs(
    jobs: Mapping[str, Sequence[str]], inputs: Inputs, prefix: str = "", **paths: Path | str
) -> Iterator[Row]:
    """Yield each job's cold and second run. `paths` fills placeholders; "" omits an argument."""
    paths |= {
        "new": OUTPUT_PLACEHOLDER,
        "shared": tempfile.mkdtemp(dir=inputs.temporary_directory),
        "public": str(inputs.data),
    }
    for job, templates in jobs.items():
        *setup_commands, command = (
            create_hw3_command(
                *filter(None, (argument.format_map(paths) for argument in template.split()))
            )
            for template in templates
        )
        try:
            for name in re.findall(r"{public}/(\w+)", " ".join(templates)):
                inputs.find_public_data(name)
            for setup_command in setup_commands:
                run_process(setup_command)
        except (SkipError, ChildProcessError) as error:
            yield create_error_row(prefix + job, error)
        else:
            yield from compare(prefix + job, command, repeats=1, run_counts=(2, 1))


def measure_ranking_entries(inputs: Inputs) -> Iterator[Row]:
    """Time the entry points that take ranking data, on fold 1 with five epochs."""
    for get_folds in (inputs.get_long_folds, inputs.get_short_folds):
        train = (data := get_folds()) / "Fold1/train.txt"
        yield from _run_jobs(RANKING_JOBS, inputs, f"{data.name}, ", data=data, train=train)
        for job, code in PYTHON_ENTRIES.items():
            command = create_python_command(code, data, train)
            yield from compare(f"{data.name}, {job}", command, repeats=1, run_counts=(2, 1))


def measure_system_entries(inputs: Inputs) -> Iterator[Row]:
    """Time the other commands, mostly on built-in data. Other cases train them on public data."""
    yield from compare(
        "import hw3", create_python_command("import hw3"), repeats=1, run_counts=(2, 1)
    )
    jobs = {template.removesuffix(" {new}"): [template] for template in BUILT_IN_JOBS}
    yield from _run_jobs(jobs | PAMIR_JOBS, inputs, data="")
    yield from _run_jobs(INFERENCE_JOBS, inputs)
    yield from _run_jobs(PAMIR_JOBS, inputs, "corel5k, ", data=inputs.find_public_data("corel5k"))
