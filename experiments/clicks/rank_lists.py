"""`RankLists`: the lists that a new ranker would reorder, and the ranks that it would fill."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from experiments.clicks.counts import ClickCounts, aggregate_clicks
from experiments.clicks.groups import factorize_pairs, find_example_rows
from experiments.metrics.segments import QuerySegments
from experiments.metrics.ties import TieGroups


@dataclass(frozen=True, eq=False, kw_only=True)
class RankLists:
    """A log as lists of items. A list is a query's documents, or the results of one page.

    A slot is a rank above the cutoff at which the log showed a result of a list. A ranker fills the
    same slots, so it shows as many pages as the log did, of the same lengths.

    Attributes:
        item_lists: (items,): the index of each item's list, ascending.
        list_queries: (lists,): the index of each list's query.
        counts: The clicks and impressions by rank. An item that was never shown has no row.
        row_items: (rows,): the item of each row of `counts`.
        slot_lists: (slots,): the index of each slot's list, ascending.
        slot_weights: (slots,): its impressions / log2(1 + rank), by ascending rank in each list.
        page_counts: (lists,): how often each list was shown.
        cutoff: The number of ranks that count.
        logged_exposure: (items,): the sum of the log's own propensities, or None.
    """

    item_lists: np.ndarray
    list_queries: np.ndarray
    counts: ClickCounts
    row_items: np.ndarray
    slot_lists: np.ndarray
    slot_weights: np.ndarray
    page_counts: np.ndarray
    cutoff: int
    logged_exposure: np.ndarray | None = None

    @classmethod
    def from_impressions(
        cls,
        *,
        items: np.ndarray,
        lists: np.ndarray,
        queries: np.ndarray,
        ranks: np.ndarray,
        clicks: np.ndarray,
        cutoff: int,
        propensities: np.ndarray | None = None,
    ) -> Self:
        """Aggregate (impressions,) arrays. Indices have no gaps, and items ascend with lists."""
        counts, row_items = aggregate_clicks(items, ranks, clicks)
        is_counted = ranks < cutoff
        counted_lists, counted_ranks = lists[is_counted], ranks[is_counted]
        slots = factorize_pairs(counted_lists, counted_ranks)
        slot_rows, slot_impressions = find_example_rows(slots), np.bincount(slots)
        list_queries = queries[find_example_rows(lists)]
        page_counts = np.zeros(len(list_queries), slot_impressions.dtype)
        np.maximum.at(page_counts, counted_lists[slot_rows], slot_impressions)
        return cls(
            item_lists=lists[find_example_rows(items)],
            list_queries=list_queries,
            counts=counts,
            row_items=row_items,
            slot_lists=counted_lists[slot_rows],
            slot_weights=slot_impressions / np.log2(2.0 + counted_ranks[slot_rows]),
            page_counts=page_counts,
            cutoff=cutoff,
            logged_exposure=None if propensities is None else np.bincount(items, propensities),
        )

    def add_unshown_items(self, lists: np.ndarray) -> tuple[Self, np.ndarray]:
        """Add an item that the log never showed to each of the (n,) `lists`.

        Returns:
            The new lists, and the permutation that maps values of the old items, followed by those
            of the added ones, to the new items.
        """
        item_lists = np.r_[self.item_lists, lists]
        order, exposure = item_lists.argsort(stable=True), self.logged_exposure
        extended = replace(
            self,
            item_lists=item_lists[order],
            row_items=order.argsort()[self.row_items],
            logged_exposure=None if exposure is None else np.pad(exposure, (0, len(lists)))[order],
        )
        return extended, order

    @cached_property
    def item_queries(self) -> np.ndarray:
        """(items,): the index of each item's query."""
        return self.list_queries[self.item_lists]

    @cached_property
    def clicks(self) -> np.ndarray:
        """(items,): the number of clicks."""
        return self.sum_by_item(self.counts.clicks)

    @cached_property
    def is_shown(self) -> np.ndarray:
        """(items,): whether the item has an impression."""
        return np.bincount(self.row_items, minlength=len(self.item_lists)) > 0

    def sum_by_item(self, values: np.ndarray) -> np.ndarray:
        """Return the (items,) float32 sums of `values`, which have the shape of `counts`."""
        sums = np.bincount(self.row_items, values.sum(axis=1), len(self.item_lists))
        return sums.astype(np.float32)

    def sum_over_impressions(self, rank_values: np.ndarray) -> np.ndarray:
        """Return (items,): the sum of the (ranks,) `rank_values` over each item's impressions."""
        values = rank_values.astype(np.float32)[self.counts.ranks]
        return self.sum_by_item(self.counts.impressions * values)

    def compute_logged_weights(self) -> np.ndarray:
        """Return (items,): the sum of the DCG discounts at which the log showed each item."""
        ranks = np.arange(self.counts.rank_count)
        return self.sum_over_impressions((ranks < self.cutoff) / np.log2(2 + ranks))

    def compute_weights(self, scores: np.ndarray) -> np.ndarray:
        """Return (items,): the weight of the slot that each item gets by its `scores`, or 0.

        Tied items share their slots equally. An item whose score is -inf is not ranked.
        """
        segments = QuerySegments(np.bincount(self.item_lists))
        items = segments.find_top_candidates(scores, self.cutoff)
        starts = items.searchsorted(segments.starts)
        items = items[segments.argsort_descending(scores, False, items)]
        lists = self.item_lists[items]
        slot_offsets = self.slot_lists.searchsorted(np.arange(len(segments) + 1))
        slots = slot_offsets[lists] + np.arange(len(items)) - starts[lists]
        has_slot = (slots < slot_offsets[lists + 1]) & (scores[items] > -np.inf)
        sorted_weights = self.slot_weights.take(slots, mode="clip") * has_slot
        weights = np.zeros(len(scores), np.float32)
        weights[items] = TieGroups.from_sorted(scores[items], starts).average_values(sorted_weights)
        return weights
