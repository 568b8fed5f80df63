"""Online learning with Pairwise Differentiable Gradient Descent (PDGD).

The training labels reach only the simulated user and the online NDCG. The last model is tested.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from experiments.clicks.ranker import BASE_RANKER, ClickRanker
from experiments.clicks.settings import OnlineSettings, PdgdSettings, UserSettings
from experiments.clicks.simulation import sample_rankings, simulate_clicks
from experiments.clicks.users import Page, get_user, resolve_top_grade, sample_clicks
from experiments.metrics.ranking import Judgments
from experiments.training import Batch, BestSoFar, Fold, Model, Params, Part, lists
from experiments.training.batching import QuerySource
from experiments.training.learner import Learner, Stage, Tested
from experiments.training.step import run_epoch

PAGE_LENGTH = 10
CHECKPOINT_COUNT = 50  # The number of stages in a run, and of points on its learning curve.
LEARNING_RATE_DECAY = 0.9999977  # For each impression.
MAX_RR_SAMPLE_COUNT = 500  # The simulated pages of each test query, for the expected MaxRR.


def add_normalized_gains(part: Part) -> Part:
    """Return `part` with the extra "gain" that `create_page` needs: gain / ideal DCG@10."""
    ideal_dcg = Judgments(part.labels, part.lengths).ideal_dcg(PAGE_LENGTH)
    divisors = np.where(ideal_dcg > 0, ideal_dcg, 1).repeat(part.lengths)
    return replace(part, extras={"gain": (np.exp2(part.labels) - 1) / divisors})


def create_page(scores: Array, batch: Batch, user: UserSettings) -> tuple[Array, Page, Array]:
    """Return the rows of a query's top `PAGE_LENGTH` documents, their page, and its NDCG@10."""
    rows = lax.top_k(jnp.where(batch.mask, scores, -jnp.inf), PAGE_LENGTH)[1]
    features = batch.features[rows, : None if get_user(user.user).needs_features else 0]
    ndcg = batch.extras["gain"][rows] @ lists.rank_discounts(PAGE_LENGTH)
    return rows, Page(batch.labels[rows], batch.mask[rows], features), ndcg


def compute_pdgd_loss(scores: Array, mask: Array, rows: Array, clicks: Array) -> Array:
    """Return -sum_ij rho_ij sigmoid(s_i - s_j). Oosterhuis and de Rijke (2018).

    i is clicked, and j is unclicked and at most one rank below the last click. The constant weight
    rho_ij = P(R') / (P(R) + P(R')) removes position bias; R' is the page R with i and j swapped.

    Args:
        scores: (n,).
        mask: (n,).
        rows: (ranks,): the page R, sampled from the Plackett-Luce distribution of `scores`.
        clicks: (ranks,) booleans.
    """
    fixed_scores = lax.stop_gradient(jnp.where(mask, scores, -jnp.inf))
    odds = jnp.exp(jnp.maximum(fixed_scores - fixed_scores.max(), -80))
    # P(R) is the product over the ranks of odds / (the total odds of the remaining documents).
    remaining = _create_remaining_mask(len(rows)) @ odds[rows] + odds.at[rows].set(0).sum()
    rho = 1 / (1 + (remaining / remaining[:1, :1]).prod(axis=2))
    ranks, s = jnp.arange(len(rows)), scores[rows]
    is_skipped = mask[rows] & ~clicks & (ranks <= (ranks * clicks).max() + 1)
    pairs = clicks[:, None] & is_skipped[None]
    return -(jnp.where(pairs, rho, 0) * jax.nn.sigmoid(s[:, None] - s[None])).sum()


@cache
def _create_remaining_mask(length: int) -> np.ndarray:
    """Entry [i, j, r, k] is 1 if result k is at or below rank r after swapping i and j."""
    i, j, r, k = np.ogrid[:length, :length, :length, :length]
    return (np.where(k == i, j, np.where(k == j, i, k)) >= r).astype(np.float32)


def compute_pdgd_gradients(
    ranker: OnlineRanker, params: Params, batch: Batch
) -> tuple[Array, Params]:
    """Sample one page and its clicks. Return its loss and NDCG@10, and the loss's gradient."""
    assert batch.key is not None
    network_key, page_key, user_key = jax.random.split(batch.key, 3)

    def compute_loss(params: Params) -> tuple[Array, Array]:
        scores = ranker.scorer.apply(params, batch.features, batch.mask, network_key)
        noisy_scores = lax.stop_gradient(scores) + jax.random.gumbel(page_key, scores.shape)
        rows, page, ndcg = create_page(noisy_scores, batch, ranker.user_settings)
        clicks = sample_clicks(ranker.user_settings, page, user_key)
        return compute_pdgd_loss(scores, batch.mask, rows, clicks), ndcg

    metrics, grads = jax.value_and_grad(compute_loss, has_aux=True)(params)
    return jnp.stack(metrics), grads


def _init_params(rng: np.random.RandomState, sizes: list[int]) -> Params:
    """A linear model starts at zero. Hidden layers need random weights to break symmetry."""
    params = BASE_RANKER.scorer.init(rng, sizes)
    return params if sizes[1:] else {name: np.zeros_like(w) for name, w in params.items()}


def _create_decaying_sgd(learning_rate: float) -> optax.GradientTransformation:
    return optax.sgd(lambda step: learning_rate * jnp.exp(np.log(LEARNING_RATE_DECAY) * step))


def split_into_checkpoints(step_count: int) -> list[int]:
    """Return the nearly equal numbers of steps before each of up to `CHECKPOINT_COUNT` stages."""
    boundaries = np.linspace(0, step_count, min(step_count, CHECKPOINT_COUNT) + 1)
    return np.diff(boundaries.round().astype(int)).tolist()


@dataclass(frozen=True, kw_only=True)
class OnlineRanker(ClickRanker):
    """A ranker that interacts with a user. Its stages have "impressions" and "seen_ndcg"."""

    user_settings: UserSettings = field(default_factory=UserSettings)
    unused_options = OnlineSettings.unused_options
    uses_validation = False

    @classmethod
    def from_base_ranker(cls, name: str, **overrides: Any) -> Self:
        """Return a linear ranker with PDGD's gradient and optimizer, except for `overrides`."""
        defaults = {
            "scorer": replace(BASE_RANKER.scorer, init=_init_params),
            "objective": compute_pdgd_loss,
            "gradients": compute_pdgd_gradients,
            "metric_names": ("loss", "seen_ndcg"),
            "make_optimizer": _create_decaying_sgd,
            "hidden": OnlineSettings.hidden,
            "learning_rate": OnlineSettings.learning_rate,
            "epochs": CHECKPOINT_COUNT,
        }
        return super().from_base_ranker(name, **defaults | overrides)

    def bind_user(self, train: Part) -> Self:
        """Return this ranker with the user's default top grade taken from the labels of `train`."""
        return replace(self, user_settings=resolve_top_grade(self.user_settings, train.labels))


@dataclass(frozen=True)
class _RandomQuerySource(QuerySource):
    """Samples `step_count` queries with replacement. `pass_count` only sizes the buffers."""

    step_count: int = 1

    def draw_batches(self, rng: np.random.RandomState) -> list[np.ndarray]:
        return list(rng.randint(len(self.part), size=(self.step_count, 1)))


@dataclass(frozen=True, kw_only=True)
class PdgdRanker(OnlineRanker, PdgdSettings):
    """Takes one step after each impression."""

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        state, train = self.init_state(rng, train.scaling.output_count), add_normalized_gains(train)
        step_counts = split_into_checkpoints(self.impressions)
        pass_count = -(-max(step_counts) // len(train))
        for step_count in step_counts:
            source = _RandomQuerySource(train, pass_count=pass_count, step_count=step_count)
            state, metrics = run_epoch(self.trainer, state, source.iter_chunks(rng))
            loss, ndcg = metrics.mean(axis=0, dtype=np.float64).tolist()
            metrics_by_name = {"loss": loss, "seen_ndcg": ndcg, "impressions": int(state.step)}
            yield Stage(state.params, metrics_by_name)


LEARNERS = {"pdgd": PdgdRanker.from_base_ranker("pdgd")}


def compute_max_rr[T: (Array, np.ndarray)](clicks: T) -> T:
    """Map (..., ranks) clicks to (...): 1 / the rank of the first click, or 0 without a click."""
    return clicks.any(axis=-1) / (clicks.argmax(axis=-1) + 1)


def estimate_max_rr(part: Part, scores: np.ndarray, user: UserSettings) -> float:
    """Return the mean MaxRR of `user` on the top ten of each query, by the flat `scores`."""
    rng = np.random.default_rng(0)
    rankings = sample_rankings(part, scores, rng, MAX_RR_SAMPLE_COUNT, PAGE_LENGTH)
    batches = simulate_clicks(part, rankings, user, rng)
    total = sum(compute_max_rr(batch.clicks).sum() for batch in batches)
    return float(total / (MAX_RR_SAMPLE_COUNT * len(part)))


def run_fold(learner: Learner, fold: Fold) -> Tested:
    """Train to the end. Each stage is scored on the test queries, only for the learning curve."""
    assert isinstance(learner, OnlineRanker)
    learner = learner.bind_user(fold.train)
    tracker, history = BestSoFar[Model](), []
    for model in learner.stages(fold.train, fold.vali):
        history.append({**model.history[-1], "test_ndcg": fold.test.measure(model) or 0.0})
        tracker.offer(replace(model, history=tuple(history)), None)
    tested = Tested(tracker, fold.test)
    metadata = {"expected_max_rr": estimate_max_rr(fold.test, tested.scores, learner.user_settings)}
    tested.model = replace(tested.model, settings=tested.model.settings | metadata)
    return tested
