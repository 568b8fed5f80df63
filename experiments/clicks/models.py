"""Click models, fitted to a log by counting or by expectation maximization (EM), in NumPy.

A result is clicked if it is examined and attractive. Attractiveness belongs to a document, and the
models differ in what determines examination. Chuklin, Markov and de Rijke (2015), "Click Models for
Web Search", describes all six.

A per-document array has two additional entries: for an unknown document, and for `NO_DOCUMENT`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from experiments.clicks.logs import NO_DOCUMENT, ClickLog, PageBlock
from experiments.clicks.settings import Fitting

TOLERANCE = 1e-4  # EM stops when no parameter changes by this much.
MIN_RANK_FRACTION = 0.01  # Ranks that a smaller fraction of the pages reach are not evaluated.


@dataclass(frozen=True)
class PositionBasedModel:
    """P(click) = examination[rank] * attractiveness. In rctr and dctr, one of the factors is 1."""

    attractiveness: np.ndarray
    examination: np.ndarray

    def predict_examination(self, block: PageBlock) -> np.ndarray:
        """Return (ranks, pages): P(examined) for each result of `block`."""
        return self.examination[_get_ranks(block, len(self.examination))]

    def predict_conditional_examination(self, block: PageBlock) -> np.ndarray:
        """Return (ranks, pages): P(examined | the clicks above), which equals P(examined)."""
        return self.predict_examination(block)


@dataclass(frozen=True)
class UserBrowsingModel:
    """Examination depends on the rank and on the previous click. Dupret and Piwowarski (2008)."""

    attractiveness: np.ndarray
    examination: np.ndarray  # By the zero-based rank, and by `_find_previous_clicks`.

    def predict_examination(self, block: PageBlock) -> np.ndarray:
        """Return (ranks, pages): P(examined), marginalized over the rank of the previous click."""
        attractive = self.attractiveness[block.documents]
        ranks = _get_ranks(block, len(self.examination))[:, 0]
        examined = np.empty_like(attractive)
        previous_click = np.zeros((len(ranks) + 1, len(block.counts)))  # Its rank's distribution.
        previous_click[0] = 1
        for r, rank in enumerate(ranks):
            joint = previous_click[: r + 1] * self.examination[rank, ranks[: r + 1], None]
            examined[r] = joint.sum(axis=0)
            previous_click[: r + 1] -= joint * attractive[r]
            previous_click[r + 1] = examined[r] * attractive[r]
        return examined

    def predict_conditional_examination(self, block: PageBlock) -> np.ndarray:
        """Return (ranks, pages): P(examined | the clicks above) for each result of `block`."""
        rank_count = len(self.examination)
        previous_clicks = _find_previous_clicks(block).clip(max=rank_count - 1)
        return self.examination[_get_ranks(block, rank_count), previous_clicks]


@dataclass(frozen=True)
class DynamicBayesianModel:
    """The user reads downward, and stops after a satisfying click. Chapelle and Zhang (2009)."""

    attractiveness: np.ndarray
    satisfaction: np.ndarray  # P(satisfied | click), by document.
    continuation: float  # P(the next result is examined | not satisfied).

    def predict_examination(self, block: PageBlock) -> np.ndarray:
        """Return (ranks, pages): P(examined) for each result of `block`."""
        above = block.documents[:-1]
        continues = self.continuation * (1 - self.attractiveness[above] * self.satisfaction[above])
        examined = np.ones(block.documents.shape)
        examined[1:] = continues.cumprod(axis=0)
        return examined

    def predict_conditional_examination(self, block: PageBlock) -> np.ndarray:
        """Return (ranks, pages): P(examined | the clicks above) for each result of `block`."""
        attractive = self.attractiveness[block.documents]
        unsatisfied = 1 - self.satisfaction[block.documents]
        examined = np.ones(attractive.shape)
        for r in range(len(examined) - 1):
            skipped = examined[r] * (1 - attractive[r]) / (1 - examined[r] * attractive[r])
            examined[r + 1] = self.continuation * np.where(block.clicks[r], unsatisfied[r], skipped)
        return examined


type ClickModel = PositionBasedModel | UserBrowsingModel | DynamicBayesianModel


def fit_rctr(log: ClickLog, fitting: Fitting) -> PositionBasedModel:
    """Fit one click-through rate for each rank of `log`, with the prior in `fitting`."""
    size = log.rank_count
    clicks = _sum_by_index(size, ((_get_ranks(b, size), b.counts * b.clicks) for b in log.blocks))
    impressions = _sum_by_index(size, ((_get_ranks(b, size), b.impressions) for b in log.blocks))
    attractiveness = np.r_[np.ones(log.document_count + 1), 0]
    return PositionBasedModel(attractiveness, _estimate_rate(clicks, impressions, fitting))


def fit_dctr(log: ClickLog, fitting: Fitting) -> PositionBasedModel:
    """Fit one click-through rate for each document of `log`, with the prior in `fitting`."""
    clicks = _count_clicks(log)
    impressions = _sum_by_index(len(clicks), ((b.documents, b.impressions) for b in log.blocks))
    return PositionBasedModel(_estimate_by_document(clicks, impressions, fitting), np.ones(1))


def fit_pbm(log: ClickLog, fitting: Fitting) -> PositionBasedModel:
    """Fit the position-based model to `log` by EM, with the options in `fitting`."""
    size = log.rank_count
    return PositionBasedModel(*_fit_factors(log, lambda b: _get_ranks(b, size), size, fitting))


def fit_ubm(log: ClickLog, fitting: Fitting) -> UserBrowsingModel:
    """Fit the user browsing model to `log` by EM, with the options in `fitting`."""
    size = log.rank_count
    attractiveness, examination = _fit_factors(
        log, lambda b: _get_ranks(b, size) * size + _find_previous_clicks(b), size**2, fitting
    )
    return UserBrowsingModel(attractiveness, examination.reshape(size, size))


def fit_sdbn(log: ClickLog, fitting: Fitting) -> DynamicBayesianModel:
    """Fit the simplified DBN, in which a page is examined down to its last click, or entirely."""
    clicks = _count_clicks(log)
    examined, satisfied = np.zeros(len(clicks)), np.zeros(len(clicks))
    for block in log.blocks:
        is_last, is_below = _find_last_clicks(block)
        is_examined = ~is_below | is_below[:1]
        np.add.at(examined, block.documents.ravel(), (block.counts * is_examined).ravel())
        np.add.at(satisfied, block.documents.ravel(), (block.counts * is_last).ravel())
    attractiveness = _estimate_by_document(clicks, examined, fitting)
    return DynamicBayesianModel(attractiveness, _estimate_rate(satisfied, clicks, fitting), 1.0)


def fit_dbn(log: ClickLog, fitting: Fitting) -> DynamicBayesianModel:
    """Fit the DBN by EM. The latent variables are where the user stopped, and whether satisfied."""
    clicks, masks = _count_clicks(log), [_find_last_clicks(block) for block in log.blocks]
    attractiveness, satisfaction, gamma = np.full(len(clicks), 0.5), np.full(len(clicks), 0.5), 0.9
    attractiveness[NO_DOCUMENT] = 0
    for _ in range(fitting.rounds):
        examined, satisfied = np.zeros(len(clicks)), np.zeros(len(clicks))
        continued = unsatisfied = 0.0
        for block, (is_last, is_below) in zip(log.blocks, masks, strict=True):
            # From the last click down: the probabilities of passing and of stopping at each result.
            satisfies = is_last * satisfaction[block.documents]
            passes = 1 - satisfies - is_below * attractiveness[block.documents]
            passes[1:] *= np.where(is_below[1:], gamma, 1)
            stops = passes.cumprod(axis=0) * (is_last | is_below)
            stops[:-1] *= 1 - gamma
            stops += satisfies
            weights = block.counts / (stops.sum(axis=0) + 1e-300)
            reaches, satisfies = _compute_suffix_sums(stops) * weights, satisfies * weights
            np.add.at(examined, block.documents.ravel(), reaches.ravel())
            np.add.at(satisfied, block.documents.ravel(), satisfies.ravel())
            continued += reaches[1:].sum()
            unsatisfied += reaches[:-1].sum() - satisfies[:-1].sum()
        previous_gamma = gamma
        gamma = (continued + fitting.prior_clicks) / (unsatisfied + fitting.prior_trials)
        change = max(
            _update_in_place(attractiveness, _estimate_by_document(clicks, examined, fitting)),
            _update_in_place(satisfaction, _estimate_rate(satisfied, clicks.copy(), fitting)),
            abs(gamma - previous_gamma),
        )
        if change < TOLERANCE:
            break
    return DynamicBayesianModel(attractiveness, satisfaction, float(gamma))


FIT_FUNCTIONS: dict[str, Callable[[ClickLog, Fitting], ClickModel]] = {
    "rctr": fit_rctr,
    "dctr": fit_dctr,
    "pbm": fit_pbm,
    "ubm": fit_ubm,
    "sdbn": fit_sdbn,
    "dbn": fit_dbn,
}


class ClickModelMetrics(NamedTuple):
    """A model's metrics on a log. The perplexity at a rank is 2^-mean(log2 P(click or skip))."""

    perplexity: float  # The mean over the ranks.
    conditional_perplexity: float  # The same, given the clicks above each result.
    perplexity_by_rank: list[float]
    examination: list[float]  # By rank, relative to the first.
    ranks: list[int]  # The one-based ranks that both lists cover.


def measure(model: ClickModel, log: ClickLog) -> ClickModelMetrics:
    """Evaluate `model` on `log`, which must be `numbered_as` the log that it was fitted to."""
    sums = np.zeros((4, log.rank_count))
    for block in log.blocks:
        attractive, impressions = model.attractiveness[block.documents], block.impressions
        examined = model.predict_examination(block)
        bits = [
            -np.log2(np.where(block.clicks, p, 1 - p).clip(1e-300))
            for p in attractive * [examined, model.predict_conditional_examination(block)]
        ]
        sums[:, : len(examined)] += [(impressions * x).sum(axis=1) for x in (1, examined, *bits)]
    ranks = np.flatnonzero(sums[0] >= MIN_RANK_FRACTION * sums[0].max())
    examination, entropy, conditional_entropy = sums[1:, ranks] / sums[0, ranks]
    return ClickModelMetrics(
        float(np.exp2(entropy).mean()),
        float(np.exp2(conditional_entropy).mean()),
        np.exp2(entropy).tolist(),
        (examination / examination[0]).tolist(),
        (ranks + 1).tolist(),
    )


def _fit_factors(
    log: ClickLog, get_slots: Callable[[PageBlock], np.ndarray], slot_count: int, fitting: Fitting
) -> tuple[np.ndarray, np.ndarray]:
    """Fit P(click) = a[document] * e[slot] by EM, and return a and e.

    Updating a and e alternately needs fewer iterations than updating both at once.
    """
    skips: list[tuple[np.ndarray, ...]] = []  # Each block's skipped documents, slots and counts.
    for block in log.blocks:
        skipped = ~block.clicks & (block.documents != NO_DOCUMENT)
        pairs = block.documents[skipped].astype(np.int64) * slot_count + get_slots(block)[skipped]
        pairs, inverse = np.unique(pairs, return_inverse=True)
        counts = np.bincount(inverse, block.impressions[skipped]).astype(np.float32)
        skips.append((*np.array(np.divmod(pairs, slot_count), np.int32), counts))
    clicks = _count_clicks(log)
    terms = ((get_slots(block), block.counts * block.clicks) for block in log.blocks)
    slot_clicks = _sum_by_index(slot_count, terms)

    def compute_posterior(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return P(X | no click), if a click needs independent events of probabilities x and y."""
        return (x - x * y) / (1 - x * y)

    a, e = np.full(len(clicks), 0.5), np.full(slot_count, 0.5)
    for _ in range(fitting.rounds):
        terms = ((d, n * compute_posterior(e[s], a[d])) for d, s, n in skips)
        examined = clicks + _sum_by_index(len(a), terms)
        change = _update_in_place(a, _estimate_by_document(clicks, examined, fitting))
        terms = ((s, n * compute_posterior(a[d], e[s])) for d, s, n in skips)
        attractive = slot_clicks + _sum_by_index(slot_count, terms)
        if (
            max(change, _update_in_place(e, _estimate_rate(slot_clicks, attractive, fitting)))
            < TOLERANCE
        ):
            break
    return a, e


def _get_ranks(block: PageBlock, rank_count: int) -> np.ndarray:
    """Return each result's zero-based rank, clipped to the `rank_count` ranks that were fitted."""
    ranks = np.arange(len(block.documents)).clip(max=rank_count - 1)
    return np.broadcast_to(ranks[:, None], block.documents.shape)


def _find_previous_clicks(block: PageBlock) -> np.ndarray:
    """Return the one-based rank of the nearest click above each result, or 0 if there is none."""
    ranks = np.zeros(block.clicks.shape, np.intp)
    ranks[1:] = block.clicks[:-1] * np.arange(1, len(ranks))[:, None]
    return np.maximum.accumulate(ranks)


def _find_last_clicks(block: PageBlock) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of each page's last click, and of the results below it (all, with no click)."""
    is_below = _compute_suffix_sums(block.clicks) == 0
    return block.clicks & np.vstack([is_below[1:], np.ones_like(is_below[:1])]), is_below


def _compute_suffix_sums(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum(axis=0)[::-1]


def _sum_by_index(size: int, terms: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    sums = np.zeros(size)
    for indices, values in terms:
        np.add.at(sums, indices.ravel(), values.ravel())
    return sums


def _count_clicks(log: ClickLog) -> np.ndarray:
    terms = ((block.documents, block.counts * block.clicks) for block in log.blocks)
    return _sum_by_index(log.document_count + 2, terms)


def _estimate_rate(successes: np.ndarray, trials: np.ndarray, fitting: Fitting) -> np.ndarray:
    """Return the posterior means. The result reuses the buffer of `trials`."""
    trials += fitting.prior_trials
    return np.divide(successes + fitting.prior_clicks, trials, out=trials)


def _estimate_by_document(clicks: np.ndarray, trials: np.ndarray, fitting: Fitting) -> np.ndarray:
    attractiveness = _estimate_rate(clicks, trials, fitting)
    attractiveness[NO_DOCUMENT] = 0
    return attractiveness


def _update_in_place(target: np.ndarray, values: np.ndarray) -> float:
    """Copy `values` into `target`, and return the largest absolute change."""
    target -= values
    change = max(target.max(), -target.min())
    target[:] = values
    return change
