"""The conventions of published evaluation tools. docs/metrics.md compares them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Convention:
    """The rules on which evaluation tools disagree.

    Attributes:
        average_ties: Whether a metric is its mean over all orders of tied scores. Otherwise tied
            documents rank in row order.
        exponential_gain: Whether the gain is 2^label - 1. Otherwise it is the label.
        empty_query_ndcg: The NDCG of a query with no relevant document.
        letor_discount: Whether ranks 1 and 2 are undiscounted, and a query shorter than k scores 0.
        break_ties_by_id: If document ids are known, whether the higher id ranks first among
            equal scores.
        skip_unranked_queries: Whether a judged query that a run omits is excluded from the mean.
            Otherwise it counts as an empty ranking.
        skip_empty_queries_in_err: Whether the mean ERR omits queries with no relevant document.
        max_label: ERR's maximum label, unless the data has a higher one.
    """

    average_ties: bool = True
    exponential_gain: bool = True
    empty_query_ndcg: float = 0.0
    letor_discount: bool = False
    break_ties_by_id: bool = False
    skip_unranked_queries: bool = False
    skip_empty_queries_in_err: bool = False
    max_label: float = 0.0


CONVENTIONS = {
    "standard": Convention(),
    "letor": Convention(average_ties=False, letor_discount=True),
    "lightgbm": Convention(average_ties=False, empty_query_ndcg=1.0),
    "trec": Convention(
        exponential_gain=False,
        break_ties_by_id=True,
        skip_unranked_queries=True,
        skip_empty_queries_in_err=True,
        max_label=4,
    ),
}
