"""Lets any ranker learn from clicks, by turning them into graded labels and query weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import hw3
from experiments.clicks import propensity, unbiased
from experiments.clicks.counts import ClickCounts
from experiments.clicks.settings import IpsSettings, SimulationSettings
from experiments.console.log import log_warning
from experiments.console.options import configured, get_option_values
from experiments.data.dataset import UNJUDGED, QueryDataset
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.metrics.ranking import Judgments
from experiments.rankers.trees.boosting import limit_leaf_rows
from experiments.rankers.trees.lambdamart import LEAF_COUNTS
from experiments.rankers.trees.learner import DEFAULT_LEAF_ROWS
from experiments.settings.training import LearnerSettings
from experiments.training import BestSoFar, Learner, Model, Part, Stage, select_best_stage
from experiments.training.scorer import ScoringFunction

PRIOR_EXPOSURE = 5  # In examinations. It shrinks a row's click rate toward that of its query.
MIN_SMOOTHING = 2  # Validation on clicks is noisy; see `BestSoFar`.
LEAF_CLICKS = 100  # The mean number of clicks on the rows of the smallest leaf.
MIN_CLICKS_FOR_LARGE_TREES = 20_000
MEAN_GAIN = 2  # The scale of the gains 2^label - 1.
LABEL_STEP, MAX_LABEL = 0.125, 7.875  # Some rankers take at most 64 distinct labels.


@dataclass(frozen=True, kw_only=True)
class ClickAdapter(IpsSettings, unbiased.LogLearner):
    """Trains `ranker` on labels whose gains are click rates that are corrected for the position.

    Attributes:
        ranker: Any learner from labels. Its options are options of this learner too.
    """

    ranker: Learner

    @classmethod
    def wrap(cls, ranker: Learner, simulation: SimulationSettings | None) -> ClickAdapter:
        """Return a learner with the name and the defaults of `ranker`."""
        shared = {name: getattr(ranker, name) for name in get_option_values(LearnerSettings)}
        return cls(ranker.name, ranker=ranker, simulation=simulation, **shared)

    @property
    def scorer(self) -> ScoringFunction:
        return self.ranker.scorer

    @property
    def unused_options(self) -> tuple[str, ...]:
        """Those that `ranker` ignores."""
        return getattr(self.ranker, "unused_options", ())

    def fit(self, train: Part, vali: Part) -> BestSoFar[Model]:
        examination = self.estimate_examination(train)
        click_count = float(train.extras["clicks"].sum(dtype=np.float64))
        train, vali = (self.create_labels(log, examination) for log in (train, vali))
        if not len(train):
            raise InputError("no training query has documents with different click rates")
        ranker = replace(self.ranker, seed=self.seed, epochs=self.epochs)
        ranker = _limit_tree_size(ranker, train, click_count)
        metadata = get_option_values(self) | unbiased.describe_examination(examination)
        models = (
            replace(model, settings=metadata | _drop_choices(model))
            for model in ranker.stages(train, vali)
        )
        smoothing = max(self.ranker.smoothing, MIN_SMOOTHING)
        return select_best_stage(models, vali.measure, self.epochs, self.patience, smoothing)

    def estimate_examination(self, train: Part) -> np.ndarray:
        """Return the (ranks,) given or estimated examination; for a fixed order, that of DLA."""
        counts = ClickCounts(**train.extras)
        if self.propensities:
            return propensity.select_given_examination(self.propensities, counts.rank_count)
        estimate = propensity.estimate_from_counts(counts)
        if not estimate.unreliable_reason:
            return estimate.examination
        log_warning(f"{estimate.unreliable_reason}; {unbiased.DLA_FALLBACK_MESSAGE}")
        dla = configured(unbiased.learners()["dla"], {"seed": self.seed})
        scaling = dla.fit_scaling(train.dataset, train.indices, train.scaling.feature_count)
        log = replace(train, scaling=scaling, on_epoch_end=lambda: None, checkpoints=None)
        tracker = dla.fit(log, log.select(np.zeros(0, int)))
        return np.array(tracker.model.settings["examination"])

    def create_labels(self, log: Part, examination: np.ndarray) -> Part:
        """Return the shown rows of the queries that have pairs, with labels and query weights.

        A row's gain is its posterior click rate for each examination. Unlike an inverse propensity,
        that has a low variance, and an average document still has the same gain at any rank.
        """
        if not len(log):
            return log
        counts, starts = ClickCounts(**log.extras), log.offsets[:-1]
        rank_exposure = (examination / examination[0]).clip(1 / self.max_weight).astype(np.float32)
        exposure = np.vecdot(counts.impressions, rank_exposure.take(counts.ranks, mode="clip"))
        clicks, is_shown = counts.clicks.sum(axis=1), exposure > 0
        query_rates = np.add.reduceat(clicks, starts) / np.add.reduceat(exposure, starts).clip(1e-9)
        gains = clicks + PRIOR_EXPOSURE * query_rates.repeat(log.lengths)
        gains /= exposure + PRIOR_EXPOSURE
        gains -= np.minimum.reduceat(gains, starts).repeat(log.lengths)
        gains *= MEAN_GAIN / max(gains[is_shown].mean(), 1e-30)
        labels = ((np.log2(1 + gains) / LABEL_STEP).round() * LABEL_STEP).clip(max=MAX_LABEL)
        has_pairs = np.maximum.reduceat(labels * is_shown, starts) > 0
        labels[~(is_shown & has_pairs.repeat(log.lengths))] = UNJUDGED
        dataset = log.dataset.select(log.indices).replace_attributes(labels=labels, extras={})
        if not has_pairs.any():
            return log.select(np.zeros(0, int))
        dataset = dataset.drop_unjudged()
        # NDCG scales a query with little evidence up to the others. The weights partly undo that.
        weights = Judgments(dataset.labels, dataset.lengths).ideal_dcg(10).astype(np.float32) ** 0.5
        return replace(
            log,
            dataset=dataset.replace_attributes(weights=weights),
            indices=np.arange(len(dataset)),
            labels=dataset.labels,
            extras={},
            shared_bucket_lengths=(),
        )

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        return self.ranker.learn(train, vali, rng)

    def fit_scaling(
        self, dataset: QueryDataset, indices: np.ndarray, feature_count: int
    ) -> Scaling:
        return self.ranker.fit_scaling(dataset, indices, feature_count)

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        self.ranker.validate_data_shape(input_count, max_length)

    def compute_fingerprint(self) -> str:
        return f"{super().compute_fingerprint()} {self.ranker.compute_fingerprint()}"


def create_registry(
    simulation: SimulationSettings | None = None, zero_based: bool = False
) -> dict[str, unbiased.LogLearner]:
    """Return the learners of `unbiased.learners`, and every ranker of hw3.py in an adapter.

    `zero_based` is that of the data, for the feature numbers in the option `monotone`.
    """
    rankers = [item.with_feature_numbering(zero_based) for item in hw3.WORKBENCH.registry.values()]
    adapters = {ranker.name: ClickAdapter.wrap(ranker, simulation) for ranker in rankers}
    return {**unbiased.learners(simulation), **adapters}


def _limit_tree_size(ranker: Learner, train: Part, click_count: float) -> Learner:
    """Set the tree options that `ranker` has and the user has not set, so trees fit less noise."""
    leaf_rows = max(round(LEAF_CLICKS * len(train.labels) / click_count), DEFAULT_LEAF_ROWS)
    defaults = {
        "leaf_rows": limit_leaf_rows(leaf_rows, train),
        "leaves": min(LEAF_COUNTS) if click_count < MIN_CLICKS_FOR_LARGE_TREES else None,
    }
    options = get_option_values(ranker)
    return configured(ranker, {name: defaults[name] for name in defaults if not options.get(name)})


def _drop_choices(model: Model) -> dict[str, object]:
    """The harness would set `Stage.choices` as fields of the adapter, which lacks them."""
    return {name: value for name, value in model.settings.items() if name != "choices"}
