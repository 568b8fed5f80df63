"""Objectives: each maps one query's scores and its `Batch` to a scalar loss.

In the formulas, s is the (n,) scores, y the labels, r the ranks from 1, G = (2^y - 1) / ideal DCG,
and D(r) = 1 / log2(1 + r). docs/rankers.md cites each objective's source.
"""

from experiments.rankers.losses import listwise, pairwise
from experiments.rankers.losses.neuralndcg import NeuralNDCG
from experiments.training.ranker import Objective

# The registry combines each of these with every scorer.
OBJECTIVES: dict[str, Objective] = {
    "ranksvm": pairwise.ranksvm_loss,
    "listnet": listwise.listnet_loss,
    "listmle": listwise.listmle_loss,
    "rankcosine": listwise.rankcosine_loss,
    "approxndcg": listwise.ApproxNDCG(temperature=0.1),
    "neuralndcg": NeuralNDCG(),
    "lambdaloss": pairwise.lambdaloss,
}
