# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 4. Clicks and position bias
#
# Clicks are cheap and judgments are expensive, so it is tempting to train on clicks. But users
# click only what they examine, and they mostly examine the top. The position-based model says:
#
#     P(click) = examination[rank] * attractiveness[document]
#
# We want the second factor, and a log holds only the product. Here is one synthetic query with ten
# documents, whose true parameters we know. The logging ranker shows the best one, F, at rank 6.

# %%
import matplotlib.pyplot as plt
import numpy as np

from experiments.clicks import propensity, unbiased
from experiments.console.options import configured
from experiments.data.scaling import Scaling
from experiments.grading.exercises import check_exercise
from experiments.training import Part
from query import Query

names, ranks = np.array(list("ABCDEFGHIJ")), np.arange(10)
attractiveness = np.array([0.35, 0.3, 0.45, 0.2, 0.6, 0.9, 0.25, 0.7, 0.15, 0.4])
examination = 1 / (ranks + 1)

rng = np.random.default_rng(0)
pages = np.argsort(ranks + rng.normal(0, 0.6, (50_000, 10)))  # Adjacent results sometimes swap.
is_clicked = rng.random(pages.shape) < examination * attractiveness[pages]

impressions, clicks = np.zeros((2, 10, 10))  # Both are indexed by [document, rank].
np.add.at(impressions, (pages, ranks), 1)
np.add.at(clicks, (pages, ranks), is_clicked)
print("by attractiveness:", *names[np.argsort(-attractiveness)])
print("by clicks:        ", *names[np.argsort(-clicks.sum(axis=1))])

# %% [markdown]
# ## Inverse propensity scoring
#
# If a rank is examined one time in six, each click there represents six. So divide a click by its
# rank's examination probability, its *propensity*. In expectation, that cancels the first factor at
# any rank. More data does not fix the raw count, because its error is bias and not variance.

# %%
ips_estimate = (clicks / examination).sum(axis=1) / impressions.sum(axis=1)
print("by IPS:           ", *names[np.argsort(-ips_estimate)])
print(f"largest error: {abs(ips_estimate - attractiveness).max():.3f}")

# %% [markdown]
# ## Estimating propensities
#
# A real log does not contain the examination. But a document that was shown at two ranks was
# equally attractive at both, so the ratio of its click rates is the ratio of their propensities.
# `propensity.estimate` pools all such documents. If the order never changed, there would be none,
# and no number of clicks could distinguish "rarely examined" from "examined and skipped".

# %%
click_rates = clicks[0, :2] / impressions[0, :2]
print(f"A is clicked {click_rates[1] / click_rates[0]:.2f} times as often at rank 2 as at rank 1")
print("true:     ", examination.round(2))
print("estimated:", propensity.estimate(clicks, impressions).examination.round(2))

# %% [markdown]
# ## Two learners
#
# `naive` and `ips` have the same model and the same loss, a softmax cross-entropy, and see only the
# log. `ips` estimates the propensities and divides by them. The features here are one-hot, so
# exp(score) is the learner's estimate of a document's attractiveness, up to a factor.

# %%
documents = Part.of([Query(1, np.eye(10), np.zeros(10))], Scaling(10))
log = unbiased.with_counts(documents, clicks, impressions)

estimates = {"true": attractiveness}
for name in ("naive", "ips"):
    settings = {"hidden": (), "learning_rate": 0.01, "epochs": 3}
    model = configured(unbiased.learners()[name], settings).fit(log, log).model
    estimates[name] = np.exp(model.score(documents))
    print(f"{name:>5} ranks them", *names[np.argsort(-estimates[name])])

figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
fractions = {name: values / values.sum() for name, values in estimates.items()}
axes.bar(names, fractions["true"], color="#cccccc", label="true attractiveness")
axes.plot(names, fractions["naive"], "s-", color="#D55E00", label="naive: keeps the logged order")
axes.plot(names, fractions["ips"], "o-", color="#0072B2", label="ips: finds F and H")
axes.set_title("Two learners' estimates from the same clicks", loc="left")
axes.set(xlabel="documents, in the logging ranker's order", ylabel="fraction of the total")
axes.legend(frameon=False)
figure.savefig("position_bias.png", dpi=120)
print("wrote position_bias.png")

# %% [markdown]
# The naive learner ranks A first because A was shown first. Once it is deployed, the next log
# confirms that order.
#
# IPS trades bias for variance: one random click at a rank that is examined one time in a hundred
# has weight 100. So weights are clipped, at 20 by default, which reintroduces a little bias.
# `python -m experiments.clicks learn` makes this comparison on many queries with shared features.
#
# ## Exercises
#
# Replace each `return None` with your code, and run the cell again. It reports whether the function
# is right, or shows an input on which it fails. Lists are passed as NumPy arrays.
#
# 1. One document has these clicks and impressions, by rank. Estimate its attractiveness by IPS,
#    with each click's weight clipped to `max_weight`.


# %%
def estimate_clipped_ips(
    clicks: np.ndarray, impressions: np.ndarray, examination: np.ndarray, max_weight: float
) -> float | None:
    return None


check_exercise(
    estimate_clipped_ips,
    (([30, 0], [100, 0], [1, 0.5], 20), 0.3),
    (([30, 45], [100, 300], [1, 0.5], 20), 0.3),
    (([0, 2, 1], [0, 50, 150], [1, 0.1, 0.01], 20), 0.2),
)

# %% [markdown]
# 2. Examination can depend on more than the rank. A *cascade* user reads downward, clicks each
#    result with a probability equal to its attractiveness, and stops after the first click. Return
#    each rank's examination probability. Why does one propensity for each rank not fit this user?


# %%
def compute_cascade_examination(attractiveness: np.ndarray) -> np.ndarray | None:
    return None


check_exercise(
    compute_cascade_examination,
    (([0.5, 0.5, 0.5],), [1, 0.5, 0.25]),
    (([0.9, 0.1, 0.3],), [1, 0.1, 0.09]),
    (([0.1, 0.9, 0.3],), [1, 0.9, 0.09]),
)
