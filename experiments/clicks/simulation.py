"""Simulates a click log from judged queries, a logging ranker and a user."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.random import Generator

import hw3
from experiments.clicks.settings import SimulationSettings, UserSettings
from experiments.clicks.users import Page, get_user, resolve_top_grade, sample_batch_clicks
from experiments.data.dataset import QueryDataset
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.training import Part

MIN_WEAK_RANKER_QUERIES = 3
NO_ROW = -1  # Pads a page whose query has too few documents.
MAX_BATCH_CELLS, MAX_BATCH_PAGES = 2**22, 4096


class PageBatch(NamedTuple):
    """Simulated result pages."""

    rows: np.ndarray  # (pages, ranks): indices into the part's flat arrays, or `NO_ROW`.
    clicks: np.ndarray  # (pages, ranks) booleans.

    @property
    def mask(self) -> np.ndarray:
        """(pages, ranks): False for padding."""
        return self.rows != NO_ROW


def simulate_logs(
    parts: Sequence[Part], settings: SimulationSettings, seed: int
) -> list[Iterator[PageBatch]]:
    """Simulate one log for each part, all with the same logging ranker.

    Args:
        parts: Judged queries. The first part trains the weak ranker, and gives the top grade.
        settings: The user and the logging policy.
        seed: Determines all draws, together with the fold number.

    Returns:
        For each part, a lazy iterator over its pages, query after query.
    """
    ranker_rng, *rngs = np.random.default_rng([seed, parts[0].fold]).spawn(1 + len(parts))
    if settings.logger:
        model = hw3.load_model(settings.logger)
        scores = [model.score(Part.of(p.dataset.select(p.indices), model.scaling)) for p in parts]
    else:
        weights = _fit_weak_ranker(parts[0], settings.logger_share, ranker_rng)
        scores = [np.concatenate([x @ weights for x in part.features()]) for part in parts]
    user = resolve_top_grade(settings, parts[0].labels)
    policy = settings.pages, settings.shown, settings.shuffle
    return [
        simulate_clicks(part, sample_rankings(part, part_scores, rng, *policy), user, rng)
        for part, part_scores, rng in zip(parts, scores, rngs, strict=True)
    ]


def simulate_dataset_log(
    dataset: QueryDataset, settings: SimulationSettings, seed: int
) -> Iterator[PageBatch]:
    """Like `simulate_logs`, for all the queries of one dataset."""
    return simulate_logs([Part.of(dataset, Scaling.fit("auto", dataset))], settings, seed)[0]


def sample_rankings(
    part: Part, scores: np.ndarray, rng: Generator, page_count: int, length: int, noise: float = 0
) -> Iterator[np.ndarray]:
    """Yield each query's (pages, length) rows, by standardized `scores` plus Gumbel `noise`."""
    for offset, values in zip(part.offsets[:-1], part.split_by_query(scores), strict=True):
        order = rng.permutation(len(values))  # File order may reveal labels, so it breaks no ties.
        standardized = values[order] / (values.std() or 1)
        batch_size = max(MAX_BATCH_CELLS // len(values), 1)
        for start in range(0, page_count, batch_size):
            draws = rng.gumbel(size=(min(batch_size, page_count - start), len(values)))
            top = np.argsort(-standardized[None] - noise * draws, stable=True)[:, :length]
            rows = np.full((len(top), length), NO_ROW)
            rows[:, : top.shape[1]] = offset + order[top]
            yield rows


def simulate_clicks(
    part: Part, rankings: Iterable[np.ndarray], user: UserSettings, rng: Generator
) -> Iterator[PageBatch]:
    """Yield `rankings` with the clicks of `user`, in batches of one size, which compile once."""
    features = np.zeros((len(part.labels), 0), np.float32)
    if get_user(user.user).needs_features:
        features = np.concatenate(list(part.features()))

    def simulate_batch(rows: np.ndarray, batch_size: int) -> PageBatch:
        padded = np.pad(rows, ((0, batch_size - len(rows)), (0, 0)), constant_values=NO_ROW)
        pages = Page(part.labels[padded], padded != NO_ROW, features[padded])  # type: ignore[arg-type]
        clicks = sample_batch_clicks(user, pages, jax.random.key(rng.integers(2**31)))
        return PageBatch(rows, np.asarray(clicks)[: len(rows)])

    pending: list[np.ndarray] = []
    pending_count = 0
    for rows in rankings:
        cells_per_page = rows.shape[1] ** 2 * max(features.shape[1], 1)
        size = min(max(MAX_BATCH_CELLS // cells_per_page, 1), MAX_BATCH_PAGES)
        pending.append(rows)
        if (pending_count := pending_count + len(rows)) >= size:
            *batches, rest = np.split(np.concatenate(pending), range(size, pending_count + 1, size))
            yield from (simulate_batch(batch, size) for batch in batches)
            pending, pending_count = [rest], len(rest)
    if pending_count:
        yield simulate_batch(np.concatenate(pending), size)


def _fit_weak_ranker(part: Part, fraction: float, rng: Generator) -> np.ndarray:
    """Return the (features,) weights of a least-squares fit to a `fraction` of the queries."""
    if not part.has_pairs.any():
        raise InputError("no query has two different labels, so no logging ranker can be trained")
    query_count = max(round(fraction * len(part)), MIN_WEAK_RANKER_QUERIES)
    positions = rng.permutation(np.flatnonzero(part.has_pairs))[:query_count]
    queries = [part.get_batch(position) for position in positions.tolist()]
    x = np.concatenate([q.features - q.features.mean(axis=0) for q in queries], dtype=np.float64)
    y = np.concatenate([q.labels - q.labels.mean() for q in queries])
    return np.linalg.lstsq(x, y, rcond=1e-3)[0]
