# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 3. Cross-validation and significance
#
# The queries are split into five parts. Each fold trains on three, selects its best epoch on the
# fourth, and is tested once on the fifth. Every query is thus tested exactly once. Here that runs
# on the built-in synthetic set, with few epochs to keep it short.

# %%
import numpy as np

import hw3
from experiments.analysis.significance import randomisation_test
from experiments.grading.exercises import check_exercise

result = hw3.cross_validate("synthetic", "all", epochs=6)
print("On synthetic data:")
for run in result["lambdarank"].folds:
    print(run)

# %% [markdown]
# ## Paired comparison
#
# Some queries are easy for every ranker and some are hard. So compare two rankers query by query,
# not by whether their intervals overlap.

# %%
a, b = (np.concatenate(result[name].per_query()) for name in ("lambdarank", "ranknet"))
differences = a - b
print(f"standard deviation of NDCG@10 {a.std():.3f}; of the differences {differences.std():.3f}")
print(f"LambdaRank wins {(a > b).sum()}, ties {(a == b).sum()} and loses {(a < b).sum()}")

# %% [markdown]
# ## A randomisation test by hand
#
# The null hypothesis is that the two are equally good. Each query's difference is then equally
# likely to have either sign. Flip the signs at random, many times, and count how often the mean is
# at least as far from 0 as the observed one. That fraction is the p-value.

# %%
signs = np.random.default_rng(0).choice([-1, 1], (10_000, len(differences)))
null_means = (signs * differences).mean(axis=1)
p = np.mean(abs(null_means) >= abs(differences.mean()) - 1e-12)  # Ties count, despite rounding.
print(f"difference {differences.mean():+.4f}, p = {p:.3f}")
assert abs(p - randomisation_test(differences)) < 0.03

# %% [markdown]
# ## The whole comparison
#
# Three rankers make three pairs, and each test can give a false positive, so the table's p-values
# are corrected upward. "Not significant" means that these queries cannot distinguish the two
# rankers. It does not mean that they are equal.

# %%
print(result)

# %% [markdown]
# ## Exercises
#
# Replace each `return None` with your code, and run the cell again. It prints whether the function
# is right, or an input on which it fails. Lists are passed as NumPy arrays.
#
# 1. With few queries there is no need to sample: enumerate all ways to flip the signs. Which
#    fraction of them gives a mean at least as far from 0 as the observed one?


# %%
def compute_exact_p_value(differences: np.ndarray) -> float | None:
    return None


check_exercise(
    compute_exact_p_value,
    (([0.5],), 1),
    (([0.5, 0.25, 0.125],), 0.25),
    (([-0.5, -0.25, -0.125, -0.125, -0.25],), 0.0625),
    (([0.5, -0.25, 0.125, 0.5],), 0.375),
)

# %% [markdown]
# 2. Holm's correction multiplies the smallest of m p-values by m, the next by m - 1, and so on.
#    No result may be below that of a smaller p-value, or above 1. Return them in the input order.


# %%
def apply_holm_correction(p_values: np.ndarray) -> np.ndarray | None:
    return None


check_exercise(
    apply_holm_correction,
    (([0.01, 0.04],), [0.02, 0.04]),
    (([0.04, 0.01, 0.03],), [0.06, 0.03, 0.06]),
    (([0.6, 0.7],), [1, 1]),
)
