"""The errors that the checks recognize: the message for each, and its name in a rubric."""

FLIPPED_SIGN = "flipped sign: a document that should rise needs a negative lambda"
HALF_OF_PAIRS = "only half of the pairs are counted"
LABEL_IN_SIGMOID = "a label is inside the sigmoid, where only the two documents' scores belong"
WORSE_DOCUMENT_SIGN = (
    "the worse document's sign is wrong: a pair adds opposite terms to its two documents"
)
LIST_INDEX_AS_RANK = (
    "the discount is taken from the list index (file order), not from the document's rank by score"
)
TIMES_IDEAL_DCG = "the change in DCG is multiplied by the ideal DCG, where it should be divided"
ARGSORT_AS_RANK = "argsort gives the document at each rank, but it is used as each document's rank"
_CUTOFF_AT_10 = "NDCG@10 instead of NDCG@max: the swap must be measured over the whole list"
_FIRST_RELEVANT_ONLY = "only the first relevant document is counted, but a query may have several"
_TIES_AS_PAIRS = "tied labels are counted as pairs"

NO_ERROR = "none"
# By the name under which the answer key reproduces the error. The first match is reported.
KNOWN_ERRORS = {
    "ties_in_both_orders": f"{_TIES_AS_PAIRS}; only pairs with different labels count",
    "ties_at_half_weight": f"{_TIES_AS_PAIRS} with S_ij = 0; leave such pairs out",
    "ties_in_list_order": f"{_TIES_AS_PAIRS}, as if the earlier document were better",
    "better_first_only": f"{HALF_OF_PAIRS}: those whose better document comes first in the list",
    "better_last_only": f"{HALF_OF_PAIRS}: those whose better document comes last in the list",
    "later_partners_only": f"{HALF_OF_PAIRS}: each document is paired only with later ones",
    "earlier_partners_only": f"{HALF_OF_PAIRS}: each document is paired only with earlier ones",
    "misordered_only": "only the pairs that are in the wrong order are counted; all pairs count",
    "first_relevant_only": _FIRST_RELEVANT_ONLY,
    "first_relevant_against_all": _FIRST_RELEVANT_ONLY,
    "reversed_margin": "the score difference is reversed in the sigmoid",
    "label_as_better_score": LABEL_IN_SIGMOID,
    "label_as_worse_score": LABEL_IN_SIGMOID,
    "labels_as_scores": LABEL_IN_SIGMOID,
    "better_document_only": "only half of each pair is counted: its worse document gets no term",
    "same_sign_for_both": WORSE_DOCUMENT_SIGN,
    "reversed_margin_for_worse": (
        "the worse document's sign is wrong inside the sigmoid: a pair adds terms of equal "
        "magnitude to its two documents"
    ),
    "sorted_output": "the lambdas are returned sorted by score; they must be in the input's order",
    "list_index_as_rank": LIST_INDEX_AS_RANK,
    "argsort_as_rank": ARGSORT_AS_RANK,
    "argsort_as_rank_off_by_one": ARGSORT_AS_RANK,
    "ascending_argsort_as_rank": ARGSORT_AS_RANK,
    "ascending_ranks": "documents are ranked by ascending score; the highest score has rank 1",
    "rank_off_by_one": "the ranks are off by one: the first document's discount must be 1",
    "ndcg_at_10": _CUTOFF_AT_10,
    "dcg_at_10": _CUTOFF_AT_10,
    "linear_gain": "the gain is the label itself; it should be 2^label - 1",
    "gain_without_minus_one": "a document with label 0 has a gain of 1; it should be 0",
    "unnormalized": "the change in DCG is not divided by the ideal DCG",
    "times_ideal_dcg": TIMES_IDEAL_DCG,
    "signed_delta": "the change in NDCG keeps its sign; a pair's weight is its absolute value",
}

# A rubric has one name for the variants of an error, and otherwise uses those of `KNOWN_ERRORS`.
_VARIANTS = {
    "ties_as_pairs": ("ties_in_both_orders", "ties_at_half_weight", "ties_in_list_order"),
    "half_of_pairs": (
        "better_first_only",
        "better_last_only",
        "later_partners_only",
        "earlier_partners_only",
    ),
    "first_relevant_only": ("first_relevant_against_all",),
    "label_in_sigmoid": ("label_as_better_score", "label_as_worse_score", "labels_as_scores"),
    "worse_document_sign": ("same_sign_for_both", "reversed_margin_for_worse"),
    "argsort_as_rank": ("argsort_as_rank_off_by_one", "ascending_argsort_as_rank"),
    "ndcg_at_10": ("dcg_at_10",),
}
RUBRIC_NAMES = {error: error for error in KNOWN_ERRORS} | {
    variant: name for name, variants in _VARIANTS.items() for variant in variants
}
LAMBDA_ERROR_NAMES = (
    *(name for name in dict.fromkeys(RUBRIC_NAMES.values()) if name != "linear_gain"),  # It passes.
    "flipped_sign",
    "fails_on_edge_case",
    "short_lists_only",
    "ignores_mask",
    "numpy_in_loss",
    "wrong_update",
)
EXPERIMENT_ERROR_NAMES = (
    "trains_on_wrong_queries",
    "selects_on_test",
    "selects_on_train",
    "wrong_epoch",
    "ignores_epochs",
    "reports_wrong_file",
    "skips_folds",
    "pools_queries",
)
