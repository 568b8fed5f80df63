"""The result of one job, `Run`, and of one algorithm, `AlgorithmResult`. JAX is not imported."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np

from experiments.console.tables import Cell, Table
from experiments.storage.model_file import Json

if TYPE_CHECKING:
    from experiments.training import Model

type QueryMetrics = Mapping[str, np.ndarray]  # (queries,) values by metric name.
type FoldValues = list[np.ndarray]  # For each fold, the (queries,) values of one metric.
type MeanOverFolds = Callable[[FoldValues], float]


class GradientMass(TypedDict):
    """The distribution of |dloss/dscore| within a training query, averaged over the queries.

    Attributes:
        by_rank: The fraction on ranks 1 to r, for r = 1, 2, ...
        on_relevant: The fraction on relevant documents.
        relevant_fraction: The fraction of the documents that are relevant.
    """

    by_rank: list[float]
    on_relevant: float
    relevant_fraction: float


class ModelSummary(NamedTuple):
    """A model's size and settings, for the report. The defaults mean "unknown"."""

    scorer: str = ""
    weight_count: int = 0
    hidden: Sequence[int] = ()
    learning_rate: float | None = None

    @classmethod
    def create(
        cls, scorer: str, shapes: Mapping[str, Sequence[int]], settings: Json
    ) -> ModelSummary:
        """Summarize a model from its scorer's name, its arrays' shapes and its settings."""
        if scorer == "trees":  # Format 1 recorded a network's settings for trees too.
            return cls(scorer)
        layer_count = sum(name[0] == "W" and len(shape) > 1 for name, shape in shapes.items())
        hidden = () if layer_count == 1 else settings.get("hidden") or ()
        return cls(scorer, sum(map(prod, shapes.values())), hidden, settings.get("learning_rate"))


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """One algorithm on one fold with one seed. The defaults describe a ranker without training.

    Attributes:
        algo: The algorithm's name.
        fold: The fold's number.
        seed: The seed.
        metric: The name of the primary metric, a key of `metrics`.
        metrics: The (queries,) test values of each metric, by name.
        best_epoch: The epoch that was tested, counted from 1.
        epochs: The number of epochs that were trained.
        train_loss: The training loss of each epoch.
        vali_curve: The primary metric on validation after each epoch; empty without validation.
        curves: The learner's other training metrics by name, with one value for each epoch.
        scaling: The name of the scaling method.
        gradient_mass: Measured only for a report, and only for the first seed.
        model: The tested model. None if `compare` read this run.
        scores: (rows,): its test scores, query after query. None if `compare` read this run.
    """

    algo: str
    fold: int
    seed: int
    metric: str
    metrics: QueryMetrics
    best_epoch: int = 0
    epochs: int = 0
    train_loss: list[float] = field(default_factory=list)
    vali_curve: list[float] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)
    scaling: str = "none"
    gradient_mass: GradientMass | None = None
    model: Model | None = None
    scores: np.ndarray | None = None

    @property
    def ndcg(self) -> float:
        """The mean of the primary metric over the test queries."""
        return float(self.metrics[self.metric].mean())

    @property
    def vali_ndcg(self) -> float | None:
        """The primary metric on validation at `best_epoch`, or None without validation."""
        return self.vali_curve[self.best_epoch - 1] if self.vali_curve else None

    def to_dict(self) -> Json:
        """Return this run's entry in the JSON output."""
        return {
            "fold": self.fold,
            "seed": self.seed,
            "ndcg": self.ndcg,
            "vali_ndcg": self.vali_ndcg,
            "best_epoch": self.best_epoch,
            "epochs": self.epochs,
            "queries": len(self.metrics[self.metric]),
            "scaling": self.scaling,
        }

    def __repr__(self) -> str:
        return (
            f"<Run {self.algo}, fold {self.fold}, seed {self.seed}: {self.metric} {self.ndcg:.4f} "
            f"at epoch {self.best_epoch} of {self.epochs}>"
        )


@dataclass(frozen=True, repr=False, eq=False)
class AlgorithmResult:
    """The runs of one algorithm.

    Attributes:
        algo: The algorithm's name.
        folds: Its runs, ordered by fold and then by seed.
        mean_ndcg: The primary metric, averaged over each fold's test queries and then over folds.
        model_summary: Describes the first run's model.
    """

    algo: str
    folds: list[Run]
    mean_ndcg: float
    model_summary: ModelSummary = field(default_factory=ModelSummary)

    @classmethod
    def from_runs(cls, runs: list[Run], mean_over_folds: MeanOverFolds) -> AlgorithmResult:
        """Combine one algorithm's ordered `runs`. `mean_over_folds` computes `mean_ndcg`."""
        first, summary = runs[0], ModelSummary()
        if model := first.model:
            shapes = {name: np.shape(weights) for name, weights in model.params.items()}
            summary = ModelSummary.create(model.scorer.name, shapes, model.settings)
        mean = float(mean_over_folds(_average_over_seeds(runs, first.metric)))
        return cls(first.algo, runs, mean, summary)

    @property
    def metric(self) -> str:
        """The name of the primary metric."""
        return self.folds[0].metric

    @property
    def is_baseline(self) -> bool:
        """Whether this is an existing ranking, which was not trained."""
        return self.folds[0].epochs == 0 and self.folds[0].model is None

    @property
    def mean_over_queries(self) -> float:
        """The mean that `evaluate` computes. Unlike in `mean_ndcg`, larger folds weigh more."""
        return float(np.concatenate(self.per_query()).mean())

    @property
    def first_seed_runs(self) -> list[Run]:
        """One run for each fold."""
        return [run for run in self.folds if run.seed == self.folds[0].seed]

    @property
    def seed_count(self) -> int:
        """The number of seeds in each fold."""
        return len(self.folds) // len(self.first_seed_runs)

    def per_query(self, metric: str | None = None) -> FoldValues:
        """Return the test values of each query, averaged over the seeds.

        Args:
            metric: A name such as "NDCG@5". By default, the primary metric.

        Returns:
            One (queries,) array for each fold.
        """
        return _average_over_seeds(self.folds, metric or self.metric)

    def create_run_table(self) -> Table:
        """Return a row for each run, then the mean and the standard deviation over the folds."""
        label = "{0.fold}, seed {0.seed}" if self.seed_count > 1 else "{0.fold}"
        rows: list[list[Cell]] = [
            [label.format(run), run.best_epoch, run.epochs, run.vali_ndcg, run.ndcg]
            for run in self.folds
        ]
        vali_values = [run.vali_ndcg for run in self.folds if run.vali_ndcg is not None]
        vali_mean = float(np.mean(vali_values)) if vali_values else None
        rows.append(["mean", None, None, vali_mean, self.mean_ndcg])
        if len(fold_means := [values.mean() for values in self.per_query()]) > 1:
            rows.append(["std", None, None, None, float(np.std(fold_means, ddof=1))])
        header = ["fold", "best epoch", "epochs", f"vali {self.metric}", f"test {self.metric}"]
        return Table(header, rows)

    def __repr__(self) -> str:
        return (
            f"<AlgorithmResult {self.algo}: {self.metric} {self.mean_ndcg:.4f} "
            f"over {len(self.folds)} runs>"
        )


def _average_over_seeds(runs: Sequence[Run], metric: str) -> FoldValues:
    return [
        np.mean([run.metrics[metric] for run in runs if run.fold == fold], axis=0)
        for fold in sorted({run.fold for run in runs})
    ]
