"""Compares `clicks learn --algo lambdamart` with LightGBM's own position debiasing.

Both train on one simulated log of a fold's training queries, and are tested on the true labels.
LightGBM has an advantage: the true validation labels select its leaves and its number of trees.
"""

import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from experiments.clicks import own_log
from experiments.clicks.settings import SimulationSettings
from experiments.clicks.simulation import simulate_dataset_log
from experiments.console.parser import Parser
from experiments.console.runner import run_command
from experiments.console.tables import Cell, Table
from experiments.data.dataset import QueryDataset
from experiments.data.folds import FOLD_COUNT, assign_roles
from experiments.extras import import_extra
from experiments.io.sources import read_dataset
from experiments.metrics.ranking import Judgments
from experiments.metrics.significance import randomisation_test
from experiments.rankers.trees.scorer import import_lightgbm

LEAF_COUNTS, MAX_TREE_COUNT, PATIENCE = (6, 31), 500, 50


def simulate_impressions(
    train: QueryDataset, settings: SimulationSettings, seed: int
) -> dict[str, np.ndarray]:
    """Return the (impressions,) columns page, position, click, qid and docid, which is a row."""
    batches = list(simulate_dataset_log(train, settings, seed))
    rows, clicks = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    pages, ranks = (rows >= 0).nonzero()
    columns = {"page": pages, "position": ranks + 1, "click": clicks[pages, ranks].astype(int)}
    return columns | {"qid": train.query_indices[rows[pages, ranks]], "docid": rows[pages, ranks]}


def train_lightgbm(
    features: np.ndarray, log: dict[str, np.ndarray], vali: QueryDataset, test: QueryDataset
) -> np.ndarray:
    """Return the test scores of `lambdarank` with `position`, trained with one group a page."""
    lightgbm = import_lightgbm()
    is_used = (np.bincount(log["page"], log["click"]) > 0)[log["page"]]  # Others have no gradient.
    train_set = lightgbm.Dataset(
        features[log["docid"][is_used]],
        log["click"][is_used],
        group=np.unique_counts(log["page"][is_used]).counts,
        position=log["position"][is_used],
    )
    vali_set = train_set.create_valid(np.asarray(vali.features), vali.labels, group=vali.lengths)
    parameters = {"objective": "lambdarank", "eval_at": 10, "num_threads": 1, "verbose": -1}
    boosters = [
        lightgbm.train(
            parameters | {"num_leaves": leaf_count},
            train_set,
            MAX_TREE_COUNT,
            [vali_set],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        for leaf_count in LEAF_COUNTS
    ]
    best = max(boosters, key=lambda booster: booster.best_score["valid_0"]["ndcg@10"])
    return best.predict(np.asarray(test.features), num_threads=1)


def write_position_files(path: Path, features: np.ndarray, log: dict[str, np.ndarray]) -> None:
    """Write a log as LightGBM reads it: a LETOR file, with `.query` and `.position` files."""
    lines = [" ".join(f"{i}:{x:.7g}" for i, x in enumerate(row, 1)) for row in features.tolist()]
    with path.open("w") as file:
        file.writelines(
            f"{c} {lines[d]}\n" for c, d in zip(log["click"], log["docid"], strict=True)
        )
    np.savetxt(f"{path}.query", np.bincount(log["page"]), "%d")
    np.savetxt(f"{path}.position", log["position"], "%d")


def train_hw3(
    features: np.ndarray, log: dict[str, np.ndarray], test: QueryDataset, log_format: str
) -> np.ndarray:
    """Return the test scores of `lambdamart`, trained on the log as a "table" or "position"."""
    with tempfile.TemporaryDirectory() as directory:
        if log_format == "position":
            write_position_files(path := Path(directory, "log.txt"), features, log)
        else:
            columns = {f"f{i}": column[log["docid"]] for i, column in enumerate(features.T, 1)}
            table = import_extra("pyarrow", "tables").table(log | columns)
            path = Path(directory, "log.parquet")
            import_extra("pyarrow.parquet", "tables").write_table(table, path)
        return own_log.train(path, "lambdamart").predict(test)


def run_comparison(argv: Sequence[str]) -> None:
    """Print both test NDCG@10 values for each data set, and a paired test over its queries."""
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("data", nargs="+", type=Path, metavar="DIR", help="a data set with S1..5.txt.gz")
    add(
        "--folds", type=int, choices=range(1, 6), default=FOLD_COUNT, help="the first N (default 5)"
    )
    add("--pages", type=int, default=10, metavar="N", help="for each query (default 10)")
    add("--shuffle", type=float, default=0.25, metavar="X", help="0: fixed order (default 0.25)")
    add("--format", choices=("table", "position"), default="table", help="of hw3's log")
    options, rows = parser.parse_args(argv), list[list[Cell]]()
    settings = SimulationSettings(pages=options.pages, shuffle=options.shuffle)
    for directory in options.data:
        partitions = [read_dataset(directory / f"S{n}.txt.gz") for n in range(1, FOLD_COUNT + 1)]
        fold_values = []
        for fold in range(1, options.folds + 1):
            roles = assign_roles(partitions, fold)
            train, vali, test = (
                QueryDataset.concatenate(roles[role]) for role in ("train", "vali", "test")
            )
            features, log = np.asarray(train.features), simulate_impressions(train, settings, fold)
            all_scores = (
                train_hw3(features, log, test, options.format),
                train_lightgbm(features, log, vali, test),
            )
            judgments = Judgments(test.labels, test.lengths)
            fold_values.append([judgments.rank_by(scores).ndcg(10) for scores in all_scores])
        values, baseline_values = np.hstack(fold_values)
        p = randomisation_test(values - baseline_values)
        rows.append([directory.name, len(values), values.mean(), baseline_values.mean(), p])
    print(Table(["data", "test queries", "hw3", "LightGBM", "p"], rows).to_markdown())


if __name__ == "__main__":
    run_command(partial(run_comparison, sys.argv[1:]), in_main_thread=True)
