# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 2. From S_ij to lambdas
#
# Five documents, listed in the order in which the network now ranks them. The best one, with
# label 2, is third, and a fairly good one is last.

# %%
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot as plt

import hw3
from experiments.grading.exercises import check_exercise
from experiments.training import Params

scores = np.array([1.0, 0.8, 0.5, 0.3, 0.0])
labels = np.array([0, 0, 2, 0, 1])

# %% [markdown]
# ## RankNet
#
# S_ij is 1 if document i is better than j, -1 if it is worse, and 0 if their labels are equal.
# A pair with S_ij = 1 costs log(1 + exp(s_j - s_i)). The cost's derivative by s_i is
# lambda_ij = -1 / (1 + exp(s_i - s_j)), and its derivative by s_j is -lambda_ij.

# %%
S = np.sign(labels[:, None] - labels[None, :])
lambda_ij = np.where(S == 1, -1 / (1 + np.exp(scores[:, None] - scores[None, :])), 0)
ranknet = lambda_ij.sum(axis=1) - lambda_ij.sum(axis=0)
print(f"S_ij\n{S}\nlambda_ij\n{lambda_ij.round(2)}\nRankNet's lambdas {ranknet.round(2)}")
assert np.allclose(ranknet, hw3.ranknet_lambdas(scores, labels))

# %% [markdown]
# ## LambdaRank
#
# Each pair is weighted by how much NDCG would change if the two documents swapped ranks.

# %%
delta_ndcg = np.zeros((5, 5))
for i, j in np.argwhere(S == 1):
    swapped = scores.copy()
    swapped[[i, j]] = scores[[j, i]]
    delta_ndcg[i, j] = abs(hw3.ndcg(swapped, labels, k=5) - hw3.ndcg(scores, labels, k=5))
lambdarank = (lambda_ij * delta_ndcg).sum(axis=1) - (lambda_ij * delta_ndcg).sum(axis=0)
print(f"|delta NDCG|\n{delta_ndcg.round(2)}\nLambdaRank's lambdas {lambdarank.round(2)}")
assert np.allclose(lambdarank, hw3.lambdarank_lambdas(scores, labels))

# %% [markdown]
# ## Lambdas as arrows
#
# Training moves each score against its lambda, so a negative lambda is an arrow up. RankNet gives
# the three irrelevant documents about equal lambdas. LambdaRank gives the largest to the one at
# rank 1, and almost none to the one at rank 4, where a swap barely changes NDCG.

# %%
figure, panels = plt.subplots(1, 2, figsize=(7, 4), sharey=True, layout="constrained")
for axes, name, lambdas in zip(
    panels, ("RankNet", "LambdaRank"), (ranknet, lambdarank), strict=True
):
    for rank, (label, value) in enumerate(zip(labels, lambdas, strict=True), 1):
        color, x = "#0072B2" if value < 0 else "#D55E00", 1.1 + 0.16 * rank
        axes.barh(rank, 1, height=0.6, color=["#e3e3e3", "#b5d7ec", "#6db3dd"][label])
        axes.text(0.5, rank, f"label {label}", ha="center", va="center")
        axes.plot([1, x], [rank, rank], ":", color="grey", linewidth=0.8)
        axes.arrow(
            x, rank, 0, 1.2 * value / abs(lambdas).max(), width=0.02, head_length=0.08, color=color
        )
        axes.text(2.05, rank, f"{value:+.2f}", va="center", color=color)
    axes.set(title=name, xticks=[], xlim=(0, 2.4), ylim=(5.6, 0.4))
panels[0].set_ylabel("rank")
figure.supxlabel(
    "Each panel's arrows are scaled to its longest; the numbers are the lambdas.", size=9
)
figure.savefig("lambdas.png", dpi=120)
print("wrote lambdas.png")

# %% [markdown]
# ## Lambdas times score gradients are the cost's gradient
#
# By the chain rule, dC/dw = sum over i of lambda_i * ds_i/dw. So the network is differentiated once
# per document, not once per pair. Check that against differentiating the whole cost.

# %%
rng = np.random.RandomState(0)
params, features = hw3.init_network(rng, [3, 200]), jnp.asarray(rng.rand(5, 3))


def compute_scores(params: Params) -> jax.Array:
    return hw3.network(params, features, mask=jnp.ones(5, bool))


def compute_cost(params: Params) -> jax.Array:
    s = compute_scores(params)
    return jnp.where(S == 1, jnp.log1p(jnp.exp(s[None, :] - s[:, None])), 0).sum()


score_gradients = jax.jacobian(compute_scores)(params)["W1"]  # (5 documents, 3, 200)
lambdas = hw3.ranknet_lambdas(compute_scores(params), labels)
lambda_gradient = np.tensordot(lambdas, score_gradients, axes=1)
direct_gradient = jax.grad(compute_cost)(params)["W1"]
print(f"largest gradient:   {abs(direct_gradient).max():.3f}")
print(f"largest difference: {abs(direct_gradient - lambda_gradient).max():.1e}")
assert np.allclose(direct_gradient, lambda_gradient, atol=1e-5)

# %% [markdown]
# ## Exercises
#
# Replace each `return None` with your code, and run the cell again. It prints whether the function
# is right, or an input on which it fails. Lists are passed as NumPy arrays.
#
# 1. RankNet's cost has a steepness, sigma: log(1 + exp(-sigma (s_i - s_j))), where i is the better
#    document. Above it was 1. What is the cost's derivative by s_i?


# %%
def compute_pair_lambda(s_i: float, s_j: float, sigma: float) -> float | None:
    return None


check_exercise(
    compute_pair_lambda,
    ((0, 0, 1), -0.5),
    ((0, 1, 1), -0.7311),
    ((1, 0, 1), -0.2689),
    ((1, 0, 2), -0.2384),
)

# %% [markdown]
# 2. LambdaRank can optimize another metric: only the weight of a swap changes. The reciprocal rank
#    is 1 / the rank of the first relevant document. `ranked_labels` is in rank order. What is the
#    absolute change in reciprocal rank if the documents at indices i and j swap?


# %%
def compute_swap_weight(ranked_labels: np.ndarray, i: int, j: int) -> float | None:
    return None


check_exercise(
    compute_swap_weight,
    (([0, 1], 0, 1), 0.5),
    (([1, 0, 0], 0, 2), 0.6667),
    (([0, 2, 0, 1], 2, 3), 0),
    (([1, 0, 1, 0], 0, 3), 0.6667),
)
