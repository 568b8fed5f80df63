"""Learning to rank: a pointwise network, RankNet and LambdaRank, compared by NDCG@10.

    python hw3.py --fold all --algo lambdarank

All that this file defines is what that command runs. It reads in order: constants, network, the
three algorithms, the update, and the experiment. Comments give the assignment's step numbers.
Step 4, loading, is in query.py. The formulas follow Burges (2010), "From RankNet to LambdaRank to
LambdaMART: An Overview", with sigma = 1.

Conclusions (step 7; the results are in docs/analysis.md). LambdaRank has the highest mean NDCG@10
on all three real sets that we ran. Where few documents are relevant, as in home-page finding,
pointwise falls far behind, because most of its gradient goes to irrelevant documents. Where many
are relevant, RankNet falls behind, because it weighs pairs deep in the list like those at the top.
On short lists the three cannot be told apart.
"""

from experiments import cli

if __name__ == "__main__":
    cli.answer_early()  # --help and `evaluate` need not wait for the imports below

from collections.abc import Callable
from functools import partial
from itertools import islice, pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments.cli.workbench import Workbench, with_further_rankers
from experiments.training import (
    Batch, BestSoFar, CourseRanker, Fold, Learner, Params, Part, Ranker, Scorer, State, Tested,
    lists,
)  # fmt: skip

NUM_EPOCHS = 500  # at most; --epochs overrides it
PATIENCE = 20  # stop after this many epochs with no improvement on validation
BATCH_SIZE = 1000  # the course averages the pairwise loss over 1,000 rows, whatever the query
NUM_HIDDEN_UNITS = 200
LEARNING_RATE = 0.001


# ---- The network (step 2) ------------------------------------------------------------------------


def init_network(rng: np.random.RandomState, sizes: list[int]) -> Params:
    """Step 3.1: Glorot-uniform weights and zero biases, drawn as Lasagne draws them.

    `sizes` is [features, hidden units]; one output unit follows. Any other array that you put
    in `params`, under any name, is trained and saved too.
    """
    params = {}
    for k, (fan_in, fan_out) in enumerate(pairwise([*sizes, 1]), 1):
        limit = np.sqrt(6 / (fan_in + fan_out))
        params[f"W{k}"] = rng.uniform(-limit, limit, (fan_in, fan_out)).astype(np.float32)
        params[f"b{k}"] = np.zeros(fan_out, np.float32)
    return params


def network(params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
    """tanh(x W1 + b1) W2 + b2: (n, d) features -> (n,) scores, each document on its own.

    `key` is a fresh random key in each update, for dropout or noise, and None when scoring.
    """
    k = 1
    while f"W{k + 1}" in params:  # every layer but the last
        x = jnp.tanh(x @ params[f"W{k}"] + params[f"b{k}"][None])
        k += 1
    W, b = params[f"W{k}"], params[f"b{k}"]
    return (x * W.T).sum(axis=1) + b[0]  # x W + b: with one output unit, this form is faster


# ---- The three algorithms ------------------------------------------------------------------------
# Each takes one query: its (n,) scores, and a batch that holds its (n,) `labels` and `mask`.
# Compiled code needs fixed shapes, so the query is padded, and `mask` is True for real documents.
# Without @jax.jit, `ranknet` and `lambdarank` get NumPy arrays with no padding, and may use loops.


@jax.jit
def pointwise(scores: Array, batch: Batch) -> Array:
    """Step 2: the loss is the mean of (score - label)^2."""
    error = jnp.where(batch.mask, scores - batch.labels, 0)
    return (error**2).sum() / batch.mask.sum()


def pair_lambda(scores: Array, labels: Array, i: int, j: int) -> Array:
    """lambda_ij: the derivative by s_i of log(1 + exp(s_j - s_i)), if i should rank above j."""
    S_ij = jnp.sign(labels[i] - labels[j])  # step iii.1
    lambda_ij = -jax.nn.sigmoid(scores[j] - scores[i])  # step iii.2: -1 / (1 + exp(s_i - s_j))
    return jnp.where(S_ij == 1, lambda_ij, 0)  # each pair counts once; equal labels make no pair


def aggregate_lambdas(lambda_ij: Callable[[int, int], Array], batch: Batch) -> Array:
    """Step iv.1: lambda_i = sum_j lambda_ij - sum_j lambda_ji. It is negative if i should rise."""
    # Step 3.2.a.ii visits every pair (i, j). A document with the lowest label is never the better
    # one, so it is skipped as i: with one home page in 1,000, that leaves 1,000 pairs of a million.
    can_be_better = lists.above_lowest(batch.labels, batch.mask)
    as_better, as_worse = lists.sum_over_pairs(lambda_ij, rows=can_be_better, columns=batch.mask)
    return as_better - as_worse


@jax.jit
def ranknet(scores: Array, batch: Batch) -> Array:
    """Step 3: RankNet's (n,) lambdas."""
    return aggregate_lambdas(partial(pair_lambda, scores, batch.labels), batch)


@jax.jit
def lambdarank(scores: Array, batch: Batch) -> Array:
    """Step 6: RankNet's lambdas, each pair weighted by the change in NDCG@max if it swapped."""
    labels = jnp.where(batch.mask, batch.labels, 0)
    # The gain is 2^label - 1. Dividing it by 2^max(label) prevents overflow, and cancels in NDCG.
    gain = jnp.exp2(labels - labels.max()) - jnp.exp2(-labels.max())
    rank = lists.compute_ranks(scores, batch.mask)  # step 3.2.a.i: the highest score has rank 1
    discount = 1 / jnp.log2(1 + rank)
    ideal_rank = jnp.arange(1.0, len(gain) + 1, dtype=jnp.float32)
    ideal_dcg = (lists.sort_descending(gain) / jnp.log2(1 + ideal_rank)).sum()

    def lambda_ij(i: int, j: int) -> Array:
        delta_ndcg = jnp.abs((gain[i] - gain[j]) * (discount[i] - discount[j])) / ideal_dcg
        return pair_lambda(scores, labels, i, j) * delta_ndcg

    return aggregate_lambdas(lambda_ij, batch)


def lambda_loss(output: Array, lambdas: Array) -> Array:
    """score * lambda for each document, (n,). Its sum's gradient is sum(lambda_i ds_i/dw)."""
    output, lambdas = lists.matching_vectors(output, lambdas)  # (n, 1) must not broadcast
    return output * lambdas


# ---- The update ----------------------------------------------------------------------------------
# An epoch is `gradients` and then `update` for each training query, shuffled (step 3.2.a).
# With --batch-queries N, `update` receives the mean of N queries' `gradients`.


def gradients(ranker: Ranker, params: Params, batch: Batch) -> tuple[Array, Params]:
    """One query's (loss, dloss/dweights), from a single pass through the network."""

    def loss(params: Params) -> Array:
        scores = ranker.scorer.apply(params, batch.features, batch.mask, batch.key)  # `network`
        if ranker.objective:  # pointwise
            return ranker.objective(scores, batch)
        # RankNet and LambdaRank. No gradient flows through the lambdas: they count as constants.
        lambdas = ranker.lambdas(jax.lax.stop_gradient(scores), batch)
        return lambda_loss(scores, lambdas).sum() / BATCH_SIZE

    return jax.value_and_grad(loss)(params)  # steps iv.2 and iv.3: the sum of lambda_i * ds_i/dw


def update(ranker: Ranker, state: State, grads: Params) -> State:
    """Step iv.4: one Adam step. A query with no pairs still takes it, on momentum alone."""
    params, adam_state = state
    updates, adam_state = ranker.optimizer.update(grads, adam_state, params)
    return optax.apply_updates(params, updates), adam_state


def lasagne_adam(learning_rate: float) -> optax.GradientTransformation:
    """Lasagne adds epsilon before Adam's bias correction and optax after it, so ours shrinks."""
    adam = optax.inject_hyperparams(optax.adam, ("learning_rate", "b1", "b2", "eps_root"))
    return adam(learning_rate, eps=lambda step: 1e-8 / jnp.sqrt(1 - 0.999 ** (step + 1)))


# The three rankers share all of this, and differ only in the objective or lambdas.
homework = partial(
    Ranker,
    scorer=Scorer("network", init_network, network),
    gradients=gradients,
    update=update,
    make_optimizer=lasagne_adam,  # or optax.sgd, optax.adamw, ...
    hidden=(NUM_HIDDEN_UNITS,),  # (200, 50) has a second layer
    learning_rate=LEARNING_RATE,
    batch_queries=1,  # queries in each update
    epochs=NUM_EPOCHS,
    patience=PATIENCE,
)
RANKERS = with_further_rankers(
    homework("pointwise", objective=pointwise),
    homework("ranknet", lambdas=ranknet),
    homework("lambdarank", lambdas=lambdarank),
)


class LambdaRankHW(CourseRanker):
    """The course's class: LambdaRankHW(feature_count, algorithm). Its methods are inherited.

    Write your own `lambda_function(self, labels, scores)`, `compute_lambdas_theano` or
    `train_once` here or in a subclass, and training goes through it, on the command line too.
    """

    rankers = RANKERS


# ---- The experiment (step 5) ---------------------------------------------------------------------


def train_and_choose(ranker: Learner, train: Part, vali: Part) -> BestSoFar:
    """Step 3.2: train epoch after epoch, and keep the model that is best on validation."""
    best: BestSoFar = BestSoFar(ranker.patience, ranker.smoothing)
    for model in islice(ranker.stages(train, vali), ranker.epochs):  # one model after each epoch
        best.offer(model, vali.measure(model))  # its mean NDCG@10
        if best.stalled:
            break
    return best


def run_fold(ranker: Learner, fold: Fold) -> Tested:
    """Train on train.txt, choose the epoch on vali.txt, and only then score test.txt, once."""
    best = train_and_choose(ranker, fold.train, fold.vali)
    return Tested(best, fold.test)


def mean_over_folds(folds: list[np.ndarray]) -> float:
    """Step 7's result, from each fold's test NDCG@10 by query: first over queries, then folds."""
    return float(np.mean([ndcg_by_query.mean() for ndcg_by_query in folds]))


# The workbench reads the files, runs the folds in parallel, and prints. See docs/usage.md.
WORKBENCH = Workbench(LambdaRankHW, train_and_choose, run_fold, mean_over_folds)
main, cross_validate, train = WORKBENCH.main, WORKBENCH.cross_validate, WORKBENCH.train
predict, load_model, evaluate = WORKBENCH.predict, WORKBENCH.load_model, WORKBENCH.evaluate
from_loss, from_lambdas, ndcg = WORKBENCH.from_loss, WORKBENCH.from_lambdas, WORKBENCH.ndcg
ranknet_lambdas = partial(lists.on_one_query, ranknet)  # (scores, labels), as lists or arrays
lambdarank_lambdas = partial(lists.on_one_query, lambdarank)

if __name__ == "__main__":
    main()
