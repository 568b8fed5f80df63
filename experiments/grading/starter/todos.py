"""The starter's instructions, and the docstring of each function that students write."""

from typing import NamedTuple

INSTRUCTIONS = """\
Learning to rank: a pointwise network, RankNet and LambdaRank, compared by NDCG@10.

    python hw3.py --algo pointwise --fold 1 --epochs 10    this works as it is
    python hw3.py check hw3.py                             feedback on each step
    python hw3.py --algo all --out runs/first              the experiment, and its report
    python hw3.py --algo pointwise,ranknet --out runs/two  the same, if you skip LambdaRank

Fill each TODO, write your conclusions below, and submit this file as <your id>hw3.py.

{rubric}

The formulas are in Burges (2010), "From RankNet to LambdaRank to LambdaMART: An Overview"; take
sigma = 1. masks_example.py shows how to vectorize a loop, and how to mask padding.

Conclusions (step 7).
TODO: compare the algorithms by their mean NDCG@10, and explain what you find.
"""
# The paragraph that the starter of release 0.2.0 has instead. It is not a student's text either.
RELEASED_INSTRUCTIONS = """\
Fill each TODO: RankNet (step 3, 70%), the experiment (step 5, 20%) and, for extra credit,
LambdaRank (step 6). Then write your conclusions below (step 7, 10%), and hand in this one file as
<your id>hw3.py. The formulas are in Burges (2010), "From RankNet to LambdaRank to LambdaMART: An
Overview"; take sigma = 1.
"""


class Todo(NamedTuple):
    """A function that students write: the assignment's step number, and its specification."""

    step: int
    docstring: str


TODOS = {
    "ranknet": Todo(
        3,
        """Step 3: RankNet's lambdas for one query.

    In: `scores` and `batch.labels`, NumPy arrays of shape (n,) in file order. A higher label is
    better, and 0 is not relevant. Python loops are accepted: with 1,000 documents in a query,
    they are fast enough if the outer loop skips the documents that have the lowest label.

    Out: an (n,) array in the same order. Each pair in which i has a higher label than j costs
    log(1 + exp(s_j - s_i)), and equal labels make no pair. A document's lambda is the derivative
    of the query's total cost by its score, so one that should rise gets a negative lambda.

    Example: labels [1, 0] and scores [0, 1] give [-0.731, 0.731].
    """,
    ),
    "lambdarank": Todo(
        6,
        """Step 6, for extra credit: LambdaRank's lambdas for one query.

    In and out: as for `ranknet`, but each pair's term is multiplied by the absolute change in NDCG
    if its two documents swapped ranks. The highest score has rank 1. NDCG is over the whole list,
    not the top ten: the sum of (2^label - 1) / log2(1 + rank), divided by that sum for the best
    order. A query with no relevant document gives zeros.

    Example: labels [1, 0, 2] and scores [0.5, 1, 0] give [-0.018, 0.365, -0.347].
    """,
    ),
    "lambda_loss": Todo(
        3,
        """Step 3: the loss that backpropagates the lambdas to the weights; see `gradients`.

    In: the network's scores `output` and their `lambdas`, JAX arrays of shape (n,). The lambdas
    count as constants. JAX differentiates this function, so use arithmetic or `jnp`, not NumPy.

    Out: an (n,) array, whose sum has the derivative lambdas[i] by output[i].
    """,
    ),
    "train_and_choose": Todo(
        5,
        """Step 5: train on `train`, and choose the epoch on `vali`.

    In: `ranker.stages(train, vali)` trains indefinitely, and yields a model after each epoch; use
    at most `ranker.epochs` of them. `vali.measure(model)` is a model's mean NDCG@10 on `vali`.

    Out: a `BestSoFar(ranker.patience)` on which `.offer(model, value)` was called for each epoch.
    It keeps the model with the highest value. Stop early when its `.stalled` is true.
    """,
    ),
    "run_fold": Todo(
        5,
        """Step 5: one fold of the cross-validation. The workbench calls it for each fold.

    In: `fold.train`, `fold.vali` and `fold.test` hold the queries of the fold's three files.

    Out: `Tested(best, part)`, which scores the model that a `BestSoFar` kept on the queries `part`.
    Those queries must not have been used for training, or for choosing the epoch.
    """,
    ),
    "mean_over_folds": Todo(
        5,
        """Step 5: the experiment's result, the mean NDCG@10.

    In: for each fold, an array with the NDCG@10 of each of its test queries. Their lengths differ.

    Out: a float. Average over each fold's queries first, and then over the folds.
    """,
    ),
}
