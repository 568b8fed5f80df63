"""Learning from a click log: naive, inverse propensity scoring (IPS) and dual learning (DLA).

All three minimize the same cross-entropy. They differ in the examination probability that a click
is divided by: 1, an estimate from before training, or one that is learned with the ranker.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import hw3
from experiments.clicks import propensity, settings
from experiments.clicks.counts import ClickCounts
from experiments.clicks.ranker import ClickRanker
from experiments.clicks.settings import OfflineSettings, SimulationSettings
from experiments.clicks.simulation import PageBatch, simulate_logs
from experiments.console.options import configured, get_option_values
from experiments.errors import InputError
from experiments.metrics.metric import Metric, QueryMetric
from experiments.metrics.ranking import Judgments
from experiments.training import Batch, Fold, Model, Params, Part, Ranker, Scorer
from experiments.training.batching import QuerySource
from experiments.training.early_stopping import BestSoFar, select_best_stage
from experiments.training.learner import Learner, Stage, Tested

MIN_EPOCH_STEPS = 500  # On a small log, an epoch makes several passes.
EXAMINATION_PARAM = "log_examination"  # DLA's (ranks,) logits, divided by `EXAMINATION_SCALE`.
EXAMINATION_SCALE = 10  # Under Adam, this multiplies the logits' learning rate.
DLA_FALLBACK_MESSAGE = (
    "dla relies on the features to separate them, which may fail. If features change between "
    "pages, name the documents' ids with --docid"
)
FIXED_ORDER_ERROR = (
    f"{propensity.FIXED_ORDER_MESSAGE}; pass --propensities, or use dla, which then relies on the "
    "features alone"
)


def compute_cross_entropy(logits: Array, weights: Array, impressions: Array) -> Array:
    """Return -sum_i w_i log p_i / sum_i w_i, where p_i is proportional to n_i exp(logit_i).

    At the minimum, exp(logit) is proportional to the weight for each impression.

    Args:
        logits: (n,).
        weights: (n,): the targets w.
        impressions: (n,): the counts n. Entries with 0 are ignored.
    """
    is_shown = impressions > 0
    offsets = jnp.log(jnp.where(is_shown, impressions, 1))
    log_p = jax.nn.log_softmax(jnp.where(is_shown, logits + offsets, -1e30))
    return -jnp.where(is_shown, weights * log_p, 0).sum() / jnp.maximum(weights.sum(), 1e-30)


def compute_label_loss(scores: Array, batch: Batch) -> Array:
    """Return the cross-entropy of one query's (n,) `scores` with the gains 2^label - 1."""
    return compute_cross_entropy(scores, jnp.exp2(batch.labels) - 1, batch.mask)


def compute_click_loss(scores: Array, batch: Batch) -> Array:
    """Return the cross-entropy of one query's (n,) `scores` with its weighted click counts."""
    return compute_cross_entropy(scores, batch.labels, batch.extras["impressions"])


@dataclass(frozen=True, kw_only=True)
class OfflineRanker(ClickRanker):
    """A ranker whose epochs have at least `MIN_EPOCH_STEPS` updates."""

    def create_batch_source(self, train: Part) -> QuerySource:
        steps_per_pass = -(-len(train) // self.batch_queries)
        return QuerySource(train, self.batch_queries, -(-MIN_EPOCH_STEPS // steps_per_pass))


# The skyline, which trains on the judgments. The click learners replace its objective.
LABEL_RANKER = OfflineRanker.from_base_ranker(
    "labels",
    objective=compute_label_loss,
    hidden=OfflineSettings.hidden,
    epochs=OfflineSettings.epochs,
    patience=OfflineSettings.patience,
)


@dataclass(frozen=True, kw_only=True)
class LogLearner(Learner):
    """The base class of the learners that train on a log. A subclass defines `fit`.

    Attributes:
        simulation: How `run_fold` simulates the log, or None for a real one.
        max_weight: The largest weight of a click. Subclasses make it an option.
    """

    simulation: SimulationSettings | None = None
    max_weight: float = 1.0

    def fit(self, train: Part, vali: Part) -> BestSoFar[Model]:
        """Train on a log, and select the epoch by NDCG@10 on another log's weighted clicks.

        Args:
            train: A result of `with_counts` or `attach_counts`.
            vali: The same. If it is empty, the last epoch is selected.

        Returns:
            The tracker. Its model's settings have "examination", by rank and relative to the first.
        """
        raise NotImplementedError

    def compute_fingerprint(self) -> str:
        logger = self.simulation and self.simulation.logger
        checksum = logger and zlib.crc32(Path(logger).read_bytes())
        return f"{LABEL_RANKER.compute_fingerprint()} {checksum}"


@dataclass(frozen=True, kw_only=True)
class ClickLearner(OfflineSettings, LogLearner):
    """Trains a network on a log's weighted clicks. In this class, "naive", all weights are 1."""

    @property
    def scorer(self) -> Scorer:
        return LABEL_RANKER.scorer

    def fit(self, train: Part, vali: Part) -> BestSoFar[Model]:
        examination = self.estimate_examination(train)
        stages = self.stages(weight_clicks(train, examination, self.max_weight), vali)
        return self._select_stage(stages, vali, examination, self.patience)

    def estimate_examination(self, log: Part) -> np.ndarray:
        """Return the (ranks,) examination probabilities, up to a factor."""
        return np.ones(_count_ranks(log))

    def create_ranker(self, train: Part) -> Ranker:
        """Return the ranker that runs on the shared step, with this learner's options."""
        ranker = replace(LABEL_RANKER, objective=compute_click_loss)
        return configured(ranker, get_option_values(self))

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        return self.create_ranker(train).learn(train, vali, rng)

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        replace(LABEL_RANKER, hidden=self.hidden).validate_data_shape(input_count, max_length)

    def _select_stage(
        self, stages: Iterable[Model], vali: Part, examination: np.ndarray, patience: int
    ) -> BestSoFar[Model]:
        if len(vali):
            vali = create_validation_part(vali, examination, self.max_weight)
        metadata = describe_examination(examination)
        models = (replace(model, settings=model.settings | metadata) for model in stages)
        return select_best_stage(models, vali.measure, self.epochs, patience, self.smoothing)


@dataclass(frozen=True, kw_only=True)
class IpsLearner(settings.IpsSettings, ClickLearner):
    """Divides each click by its rank's examination probability. Joachims et al. (2017)."""

    def estimate_examination(self, log: Part) -> np.ndarray:
        if self.propensities:
            return propensity.select_given_examination(self.propensities, _count_ranks(log))
        estimate = propensity.estimate_from_counts(ClickCounts(**log.extras))
        if not estimate.document_count:
            raise InputError(FIXED_ORDER_ERROR)
        return estimate.examination


@dataclass(frozen=True, kw_only=True)
class DlaLearner(settings.WeightingSettings, ClickLearner):
    """Learns examination and relevance, each from clicks divided by the other. Ai et al. (2018)."""

    unused_options = ("patience",)

    def fit(self, train: Part, vali: Part) -> BestSoFar[Model]:
        """Run all epochs, and compare them under the examination of the last one."""
        stages = list(islice(self.stages(train, vali), self.epochs))
        logits = EXAMINATION_SCALE * np.asarray(stages[-1].params[EXAMINATION_PARAM], np.float64)
        return self._select_stage(stages, vali, np.exp(logits), patience=0)

    def create_ranker(self, train: Part) -> Ranker:
        return replace(
            super().create_ranker(train),
            scorer=replace(self.scorer, init=_DlaInit(self.scorer.init, _count_ranks(train))),
            gradients=_DlaGradients(self.max_weight),
            metric_names=("loss", "examination_loss"),
        )


@dataclass(frozen=True)
class _DlaInit:
    """Adds the examination logits to a network's parameters."""

    init_network: Callable[[np.random.RandomState, list[int]], Params]
    rank_count: int

    def __call__(self, rng: np.random.RandomState, sizes: list[int]) -> Params:
        return {**self.init_network(rng, sizes), EXAMINATION_PARAM: np.zeros(self.rank_count)}


@dataclass(frozen=True)
class _DlaGradients:
    """Returns one query's relevance and examination losses, and the gradient of their sum."""

    max_weight: float

    def __call__(self, ranker: Ranker, params: Params, batch: Batch) -> tuple[Array, Params]:
        clicks, impressions, ranks = (batch.extras[name] for name in ClickCounts._fields)
        totals = impressions.sum(axis=1)

        def sum_by_rank(values: Array) -> Array:
            return jnp.zeros_like(params[EXAMINATION_PARAM]).at[ranks].add(values)

        def compute_losses(params: Params) -> tuple[Array, Array]:
            scores = ranker.scorer.apply(params, batch.features, batch.mask, batch.key)
            logits = EXAMINATION_SCALE * params[EXAMINATION_PARAM]
            fixed_scores, fixed_logits = lax.stop_gradient((scores, logits))
            rank_weights = _compute_click_weights(jnp.exp(fixed_logits), self.max_weight)
            log_mean = jax.nn.logsumexp(fixed_scores, b=totals / totals.sum().clip(1))
            document_weights = jnp.minimum(jnp.exp(log_mean - fixed_scores), self.max_weight)
            rank_targets = sum_by_rank(document_weights[:, None] * clicks)
            losses = jnp.stack([
                compute_cross_entropy(scores, (clicks * rank_weights[ranks]).sum(axis=1), totals),
                compute_cross_entropy(logits, rank_targets, sum_by_rank(impressions)),
            ])  # fmt: skip
            return losses.sum(), losses

        grads, losses = jax.grad(compute_losses, has_aux=True)(params)
        return losses, grads


def weight_clicks(log: Part, examination: np.ndarray, max_weight: float) -> Part:
    """Return `log` with weighted click counts as labels, and (rows,) impression counts."""
    weights = _compute_click_weights(examination, max_weight).astype(np.float32)
    clicks, impressions, ranks = ClickCounts(**log.extras)
    labels = np.vecdot(clicks, weights.take(ranks, mode="clip"))
    return replace(log, labels=labels, extras={"impressions": impressions.sum(axis=1)})


def create_validation_part(log: Part, examination: np.ndarray, max_weight: float) -> Part:
    """Return `log` with labels whose gain, 2^label - 1, is the weighted clicks for each page."""
    log = weight_clicks(log, examination, max_weight)
    page_counts = np.maximum.reduceat(log.extras["impressions"], log.offsets[:-1])
    labels = np.log2(1 + log.labels / page_counts.repeat(log.lengths).clip(1))
    # With one page for each query, the ideal DCG would cancel the weight of a single click.
    metric = Metric("DCG@10", _bind_scaled_dcg) if page_counts.mean() < 2 else log.metric
    return replace(log, labels=labels, metric=metric)


def _bind_scaled_dcg(labels: np.ndarray, lengths: np.ndarray) -> QueryMetric:
    """Each query's DCG@10 is divided by the mean of all queries' ideal DCG."""
    judgments = Judgments(labels, lengths)
    factors = judgments.ideal_dcg(10) / max(judgments.ideal_dcg(10).mean(), 1e-30)
    return lambda scores: judgments.rank_by(scores).ndcg(10) * factors


def describe_examination(examination: np.ndarray) -> dict[str, list[float]]:
    """Return the (ranks,) `examination`, relative to the first rank, as a model's settings."""
    return {"examination": (examination / examination[0]).tolist()}


def _compute_click_weights[T: (Array, np.ndarray)](examination: T, max_weight: float) -> T:
    return (examination[0] / examination).clip(max=max_weight)


def _count_ranks(log: Part) -> int:
    return ClickCounts(**log.extras).rank_count


def learners(simulation: SimulationSettings | None = None) -> dict[str, ClickLearner]:
    """Return "naive", "ips" and "dla". `simulation` is how `run_fold` simulates their log."""
    values = {name: getattr(LABEL_RANKER, name) for name in get_option_values(OfflineSettings)}
    classes = {"naive": ClickLearner, "ips": IpsLearner, "dla": DlaLearner}
    return {name: cls(name, simulation=simulation, **values) for name, cls in classes.items()}


def with_counts(part: Part, clicks: np.ndarray, impressions: np.ndarray) -> Part:
    """Replace a part's judgments with a click log.

    Args:
        part: The queries.
        clicks: (rows, ranks): how often each document was clicked at each rank.
        impressions: (rows, ranks): how often it was shown there.

    Returns:
        The result of `attach_counts`.
    """
    return attach_counts(part, ClickCounts.from_dense(clicks, impressions))


def attach_counts(part: Part, counts: ClickCounts) -> Part:
    """Return `part` with the arrays of `counts` as extras, and each row's clicks as its label."""
    return replace(part, labels=counts.clicks.sum(axis=1), extras=counts._asdict())


def aggregate_log(part: Part, batches: Iterable[PageBatch], rank_count: int) -> Part:
    """Return `with_counts` of a simulated log of `part`, whose pages have `rank_count` ranks."""
    clicks, impressions = np.zeros((2, len(part.labels), rank_count), np.float32)
    for batch in batches:
        is_shown = batch.mask
        cells = batch.rows[is_shown] * rank_count + is_shown.nonzero()[1]
        np.add.at(impressions.ravel(), cells, np.float32(1))
        np.add.at(clicks.ravel(), cells, np.float32(batch.clicks[is_shown]))
    return with_counts(part, clicks, impressions)


def run_fold(learner: Learner, fold: Fold) -> Tested:
    """Train on simulated logs of the training and validation queries, and test on the labels."""
    if not isinstance(learner, LogLearner):
        return hw3.run_fold(learner, fold)
    simulation = learner.simulation or SimulationSettings()
    parts = [part for part in (fold.train, fold.vali) if len(part)]
    logs = zip(parts, simulate_logs(parts, simulation, learner.seed), strict=True)
    train, *vali = (aggregate_log(part, log, simulation.shown) for part, log in logs)
    if not train.labels.any():
        raise InputError("the simulated log has no clicks, so there is nothing to learn from")
    return Tested(learner.fit(train, vali[0] if vali else fold.vali), fold.test)
