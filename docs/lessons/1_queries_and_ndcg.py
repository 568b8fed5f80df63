# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 1. Queries, NDCG and the pointwise network
#
# A ranking data set is a table with one row for each (query, document) pair: a label that says
# how relevant the document is, the query's id, and numbered features.

# %%
import io

import numpy as np

import hw3
from experiments.grading.exercises import check_exercise
from experiments.harness import synthetic
from query import Queries

text = """
0 qid:tea 1:0.9 2:0.1 # docid = tea-towels
2 qid:tea 1:0.7 2:0.8 # docid = how-to-brew
0 qid:tea 1:0.4 2:0.3 # docid = golf-tees
1 qid:tea 1:0.2 2:0.6 # docid = history-of-tea
"""
queries = Queries(io.StringIO(text), preserve_comments=True)  # from a file: load_queries(path)
query = queries["tea"]
print(query)

# %% [markdown]
# ## NDCG by hand
#
# Rank the documents by feature 1. A document has a gain of 2^label - 1, and at rank r the gain
# is divided by log2(1 + r). The sum is the DCG. Dividing by the DCG of the best possible order
# gives a number from 0 to 1.

# %%
labels, scores = query.get_labels(), query.get_feature_vectors()[:, 0]
gains = 2**labels - 1
discounts = 1 / np.log2(1 + np.arange(1, len(labels) + 1))
dcg = gains[np.argsort(-scores)] @ discounts
ideal_dcg = np.sort(gains)[::-1] @ discounts
print(f"DCG {dcg:.4f} / ideal DCG {ideal_dcg:.4f} = {dcg / ideal_dcg:.4f}")
assert np.isclose(dcg / ideal_dcg, hw3.ndcg(scores, labels))

# %% [markdown]
# Only the order of the scores matters. If they all tie, the result is the mean over all orders,
# so a constant model cannot benefit from the order of the file.

# %%
print("scores times 100:", round(hw3.ndcg(100 * scores, labels), 4))
print("all tied:        ", round(hw3.ndcg([0, 0, 0, 0], labels), 4))

# %% [markdown]
# ## The pointwise network
#
# In the built-in synthetic set, a query has one relevant home page among about 1,000 documents. The
# simplest learner predicts each document's label independently, and minimizes the squared error.

# %%
parts = synthetic.parts()  # Five sets of queries.
train, test = Queries.of([*parts[0], *parts[1], *parts[2]]), parts[4]
print("synthetic training set:", train)

model = hw3.LambdaRankHW(feature_count=64, algorithm="pointwise", seed=0)
print(f"test NDCG@10 before training: {model.ndcg(test).mean():.3f}")
model.train_with_queries(train, num_epochs=20)
print(f"test NDCG@10 after 20 epochs: {model.ndcg(test).mean():.3f}")

# %% [markdown]
# Compare that loss with the loss of predicting 0 for every document. The 999 irrelevant documents
# dominate the squared error, so it says little about the order. Lesson 2 optimizes the order.

# %%
print(f"loss of always predicting 0: {np.mean([(q.get_labels() ** 2).mean() for q in train]):.6f}")

# %% [markdown]
# ## Exercises
#
# Replace each `return None` with your code, and run the cell again. It prints whether the function
# is right, or an input on which it fails. Lists are passed as NumPy arrays.
#
# 1. NDCG@k counts only the first k ranks, both in the ranking and in the best order. A query with
#    no relevant document scores 0. No scores tie here.


# %%
def compute_ndcg(scores: np.ndarray, labels: np.ndarray, k: int) -> float | None:
    return None


check_exercise(
    compute_ndcg,
    (([3, 2, 1], [0, 1, 0], 10), 0.6309),
    (([1, 3, 2], [0, 1, 2], 10), 0.7967),
    (([3, 2, 1], [1, 0, 1], 1), 1),
    (([3, 2, 1], [0, 1, 2], 2), 0.1738),
    (([2, 1], [0, 0], 10), 0),
)

# %% [markdown]
# 2. A query has one relevant document among n, and the ranker shuffles them. What is its expected
#    NDCG@10? That is the baseline for a model that has learned nothing.


# %%
def compute_random_ndcg(n: int) -> float | None:
    return None


check_exercise(compute_random_ndcg, ((1,), 1), ((3,), 0.7103), ((20,), 0.2272), ((1000,), 0.00454))
