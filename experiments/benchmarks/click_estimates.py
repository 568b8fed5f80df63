"""Measures the order, the intervals and the decisions of `clicks evaluate` on simulated logs.

The rankers are trained once, on a data set's first two partitions. The other three are the
population. Each simulation has its own logging ranker, and draws its queries from the population
with replacement. The true values are computed from the labels, without the estimators' code.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

import hw3
from experiments.clicks import propensity, unbiased, users
from experiments.clicks.comparison import LOGGED_NAME, compare_rankers
from experiments.clicks.rank_lists import RankLists
from experiments.clicks.settings import (
    ESTIMATORS,
    EstimatorSettings,
    SimulationSettings,
    UserSettings,
)
from experiments.clicks.simulation import NO_ROW, simulate_clicks, simulate_logs
from experiments.console.options import configured
from experiments.console.parser import Parser
from experiments.console.runner import run_command
from experiments.console.tables import Cell, Table
from experiments.data.dataset import QueryDataset
from experiments.data.features import expand_ranges
from experiments.data.scaling import Scaling
from experiments.io.sources import read_dataset
from experiments.metrics.ranking import Judgments
from experiments.storage.model_file import Json
from experiments.training import Part

CUTOFF, MIN_NDCG_DIFFERENCE = 10, 0.02
DISCOUNTS = 1 / np.log2(np.arange(2, CUTOFF + 2))
USER_NAMES = ("position-based", "navigational")  # The second is a cascade.
TRAINING_QUERY_COUNTS = (5, 20, 100)  # Of the weaker rankers.
METRIC_NAMES = ("order", "coverage", "pair coverage", "decided", "wrong decisions", "unshown")

type Scores = Mapping[str, np.ndarray]  # By ranker: (rows,), for the population.


@dataclass(frozen=True)
class Population:
    """Judged queries, and the scores of rankers that were trained on `train`."""

    train: Part
    part: Part
    scores: Scores

    @classmethod
    def load(cls, directory: Path) -> Population:
        """Read S1..5.txt.gz, and train networks on labels and on clicks, and a forest."""
        datasets = [read_dataset(directory / f"S{number}.txt.gz") for number in range(1, 6)]
        train_set, test_set = map(QueryDataset.concatenate, (datasets[:2], datasets[2:]))
        scaling = Scaling.fit("auto", train_set)
        train, part = Part.of(train_set, scaling), Part.of(test_set, scaling)
        no_queries, models = train.select(np.zeros(0, int)), {}
        for count in (*TRAINING_QUERY_COUNTS, len(train)):
            subset = train.select(np.flatnonzero(train.has_pairs)[:count])
            subset = replace(subset, shared_bucket_lengths=train.bucket_lengths)
            ranker = replace(unbiased.LABEL_RANKER, epochs=3)
            models[f"labels of {count}"] = hw3.train_and_choose(ranker, subset, no_queries).model
        [pages] = simulate_logs([train], SimulationSettings(pages=20), seed=2**31)
        log = unbiased.aggregate_log(train, pages, CUTOFF)
        for name in ("naive", "ips"):
            learner = configured(unbiased.learners()[name], {"epochs": 3})
            models[name] = learner.fit(log, no_queries).model
        models["lambdamart"] = hw3.train(train_set, algorithm="lambdamart", epochs=20)
        scores = {name: m.score(Part.of(test_set, m.scaling)) for name, m in models.items()}
        return cls(train, part, scores)

    def compute_dcg(self, gains: np.ndarray, pages: np.ndarray, is_ranked: np.ndarray) -> Scores:
        """Return the (queries,) DCG of (queries, pages, ranks) `pages`, and of each ranker."""
        values = {LOGGED_NAME: (np.r_[gains, 0][pages] @ DISCOUNTS).mean(axis=1)}
        judgments = Judgments(np.log2(1 + gains * is_ranked), self.part.lengths)
        for name, scores in self.scores.items():
            ranking = judgments.rank_by(np.where(is_ranked, scores, scores.min() - 1))
            values[name] = ranking.ndcg(CUTOFF) * judgments.ideal_dcg(CUTOFF)
        return values

    def compute_ndcg(self, pages: np.ndarray) -> dict[str, float]:
        """Return the true NDCG@10 of the logged `pages`, and of each ranker on all documents."""
        labels = self.part.labels
        ideal = Judgments(labels, self.part.lengths).ideal_dcg(CUTOFF).clip(1e-30)
        values = self.compute_dcg(np.exp2(labels) - 1.0, pages, np.ones(len(labels), bool))
        return {name: float((dcg / ideal).mean()) for name, dcg in values.items()}

    def compute_attractiveness(self, user_name: str) -> np.ndarray:
        """Return (rows,): the user's probability of a click at the first rank."""
        labels, user = self.part.labels.astype(np.float64), users.get_user(user_name)
        if isinstance(user, users.PositionBasedUser):
            gains = (np.exp2(labels) - 1) / (2 ** labels.max() - 1)
            return user.examination[0] * (user.noise + (1 - user.noise) * gains)
        assert isinstance(user, users.StandardCascadeUser)
        table = (user.three_grades if labels.max() <= 2 else user.five_grades).click
        return np.interp(labels / labels.max(), np.linspace(0, 1, len(table)), table)

    def sample_log(
        self, pages: np.ndarray, queries: np.ndarray, user_name: str, rng: np.random.Generator
    ) -> tuple[RankLists, np.ndarray, np.ndarray]:
        """Click on the pages of `queries`, each of which counts as a new query.

        Returns:
            The log, the population's row of each of its items, and the (n, 2) list and row of each
            document that it never showed.
        """
        user = users.resolve_top_grade(UserSettings(user=user_name), self.part.labels)
        rows = pages[queries].reshape(-1, CUTOFF)
        clicks = np.concatenate([b.clicks for b in simulate_clicks(self.part, [rows], user, rng)])
        page_indices, ranks = (is_result := rows != NO_ROW).nonzero()
        lists, lengths = page_indices // pages.shape[1], self.part.lengths[queries]
        all_rows = expand_ranges(self.part.offsets[queries], lengths)
        indices = rows[is_result] + (lengths.cumsum() - lengths - self.part.offsets[queries])[lists]
        is_shown = np.bincount(indices, minlength=len(all_rows)) > 0
        log = RankLists.from_impressions(
            items=(is_shown.cumsum() - 1)[indices],
            lists=lists,
            queries=lists,
            ranks=ranks,
            clicks=clicks[is_result],
            cutoff=CUTOFF,
        )
        unshown = np.c_[np.arange(len(queries)).repeat(lengths), all_rows][~is_shown]
        return log, all_rows[is_shown], unshown


def simulate_reports(
    population: Population, seed: int, query_count: int, page_count: int
) -> Iterator[tuple[tuple[str, str, str], dict[str, list[float]]]]:
    """Yield the (user, log, estimator) of each evaluation in one simulation, and its outcomes."""
    part, rng = population.part, np.random.default_rng(seed)
    settings = SimulationSettings(pages=page_count)
    shuffled, fixed = (
        np.concatenate([b.rows for b in simulate_logs([population.train, part], s, seed)[1]])
        for s in (settings, replace(settings, pages=1, shuffle=0))
    )
    policies = {"shuffled": shuffled, "fixed order": fixed.repeat(page_count, axis=0)}
    queries = rng.integers(len(part), size=query_count)
    for policy, rows in policies.items():
        pages = rows.reshape(len(part), page_count, CUTOFF)
        is_shown = np.bincount(rows[rows != NO_ROW], minlength=len(part.labels)) > 0
        true_ndcg = population.compute_ndcg(pages)
        for user_name in USER_NAMES if policy == "shuffled" else USER_NAMES[:1]:
            gains = population.compute_attractiveness(user_name)
            log, item_rows, unshown = population.sample_log(pages, queries, user_name, rng)
            extended, order = log.add_unshown_items(unshown[:, 0])
            estimate = propensity.estimate_from_counts(log.counts)
            cases = [(policy, EstimatorSettings(), log, item_rows)]
            if policy == "shuffled":
                cases = [
                    (policy, EstimatorSettings(estimator=e), log, item_rows) for e in ESTIMATORS
                ]
                all_rows = np.r_[item_rows, unshown[:, 1]][order]
                cases.append((f"{policy}, --candidates", EstimatorSettings(), extended, all_rows))
            else:
                examination = np.array(users.PositionBasedUser.examination)
                given = EstimatorSettings(propensities=tuple(examination / examination[0]))
                cases.append((f"{policy}, --propensities", given, log, item_rows))
            shown_dcg = population.compute_dcg(gains, pages, is_shown)
            for log_name, options, lists, list_rows in cases:
                dcg = shown_dcg
                if lists is extended:
                    dcg = population.compute_dcg(gains, pages, np.ones_like(is_shown))
                divisor = gains @ is_shown if options.estimator == "snips" else len(part)
                expected = {name: values.sum() / divisor for name, values in dcg.items()}
                scores = {name: values[list_rows] for name, values in population.scores.items()}
                report = compare_rankers(
                    lists, scores, options, None if options.propensities else estimate
                )
                key = user_name, log_name, options.estimator
                yield key, score_report(report, expected, true_ndcg)


def score_report(
    report: Json, expected: Mapping[str, float], true_ndcg: Mapping[str, float]
) -> dict[str, list[float]]:
    """Return the outcomes of one report, by the names in `METRIC_NAMES`."""
    outcomes = defaultdict[str, list[float]](list)
    for result in report["results"]:
        low, high = result["interval"]
        outcomes["coverage"].append(low <= expected[result["name"]] <= high)
    outcomes["unshown"] = [result["unshown_share"] for result in report["results"][1:]]
    for pair in report["pairs"]:
        first, second, (low, high) = pair["first"], pair["second"], pair["interval"]
        outcomes["pair coverage"].append(low <= expected[first] - expected[second] <= high)
        if abs(difference := true_ndcg[first] - true_ndcg[second]) >= MIN_NDCG_DIFFERENCE:
            is_decided = pair["decision"] == "better"
            outcomes["order"].append(difference > 0)
            outcomes["decided"].append(is_decided)
            outcomes["wrong decisions"].append(is_decided and difference < 0)
    return outcomes


def run_study(argv: Sequence[str]) -> None:
    """Print one table for each data set."""
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("data", nargs="+", type=Path, metavar="DIR", help="a data set with S1..5.txt.gz")
    add("--simulations", type=int, default=50, metavar="N", help="(default 50)")
    add("--first-seed", type=int, default=0, metavar="N", help="(default 0)")
    add("--queries", type=int, default=1000, metavar="N", help="in each log (default 1000)")
    add("--pages", type=int, default=30, metavar="N", help="for each query (default 30)")
    options = parser.parse_args(argv)
    for directory in options.data:
        population = Population.load(directory)
        totals = defaultdict[tuple[str, ...], dict[str, list[float]]](lambda: defaultdict(list))
        for seed in range(options.first_seed, options.first_seed + options.simulations):
            for key, outcomes in simulate_reports(population, seed, options.queries, options.pages):
                for name, values in outcomes.items():
                    totals[key][name] += values
        rows: list[list[Cell]] = [
            [*key, len(values["order"]), *(f"{np.mean(values[n]):.1%}" for n in METRIC_NAMES)]
            for key, values in totals.items()
        ]
        header = ["user", "log", "estimator", "pairs", *METRIC_NAMES]
        print(Table(header, rows, directory.name).to_markdown(), flush=True)


if __name__ == "__main__":
    run_command(partial(run_study, sys.argv[1:]), in_main_thread=True)
