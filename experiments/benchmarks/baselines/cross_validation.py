"""The five-fold experiment in other libraries. Prints the mean test NDCG@10 as JSON.

torch and rax train the homework's network with one Adam step for each query, and select the best
validation epoch. lightgbm and xgboost train LambdaMART with their defaults and early stopping.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.baselines.letor import (
    HIDDEN_UNITS,
    ROLES,
    QueryList,
    Scorer,
    compute_mean_ndcg,
    concatenate_queries,
    read_queries,
)


def train_epochs(
    update: Callable, create_scorer: Callable, train: list, vali: QueryList, epoch_count: int
) -> Scorer:
    """Call `update` on the shuffled queries, and return the scorer of the best epoch on `vali`."""
    rng, candidates = np.random.default_rng(0), []
    for _ in range(epoch_count):
        for index in rng.permutation(len(train)):
            update(*train[index])
        score = create_scorer()
        candidates.append((compute_mean_ndcg(score, vali), score))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def fit_torch(train: QueryList, vali: QueryList, options: argparse.Namespace) -> Scorer:
    import torch
    from torch import nn

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(train[0][0].shape[1], HIDDEN_UNITS), nn.Tanh(), nn.Linear(HIDDEN_UNITS, 1)
    )
    for layer in network[::2]:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    adam = torch.optim.Adam(network.parameters(), fused=True)

    def precompute_terms(features: np.ndarray, labels: np.ndarray) -> tuple:
        gains, discounts = 2**labels - 1, (1 / np.log2(2 + np.arange(len(labels)))).astype("f4")
        relevant = np.flatnonzero(labels > labels.min())
        ideal_dcg = max(np.sort(gains)[::-1] @ discounts, 1e-9)
        weights = np.maximum(gains[relevant, None] - gains, 0) / ideal_dcg
        return torch.from_numpy(features), relevant, weights, discounts

    def update(features: Any, relevant: Any, weights: Any, rank_discounts: Any) -> None:
        output = network(features)[:, 0]
        scores, discounts = output.detach().numpy(), np.empty_like(rank_discounts)
        discounts[np.argsort(-scores)] = rank_discounts
        pairs = (
            weights
            * np.abs(discounts[relevant, None] - discounts)
            * 0.5
            * (1 + np.tanh((scores - scores[relevant, None]) / 2))
        )
        lambdas = pairs.sum(0)
        lambdas[relevant] -= pairs.sum(1)
        adam.zero_grad()
        output.backward(torch.from_numpy(lambdas / 1000))
        adam.step()

    def create_scorer() -> Scorer:
        w1, b1, w2, _ = (parameter.detach().clone() for parameter in network.parameters())
        return lambda x: (torch.addmm(b1, torch.from_numpy(x), w1.T).tanh_() @ w2[0]).numpy()

    return train_epochs(
        update, create_scorer, [precompute_terms(*query) for query in train], vali, options.epochs
    )


@cache
def compile_rax(objective: str) -> tuple[Callable, Callable, Callable]:
    """Return the optimizer's `init`, the training step and the network, shared by all folds."""
    import jax
    import optax
    import rax

    adam, lambda_weights = optax.adam(1e-3), partial(rax.dcg_lambdaweight, normalize=True)
    losses: dict[str, Any] = {
        "pointwise": rax.pointwise_mse_loss,
        "lambdarank": partial(rax.pairwise_logistic_loss, lambdaweight_fn=lambda_weights),
        "listnet": rax.softmax_loss,
        "listmle": rax.listmle_loss,
        "approxndcg": lambda *a, **k: -rax.ndcg_metric(*a, rank_fn=rax.utils.approx_ranks, **k),
    }

    def forward(params: Any, features: Any) -> Any:
        return (jax.numpy.tanh(features @ params[0] + params[1]) @ params[2])[:, 0]

    def train_step(params: Any, state: Any, features: Any, labels: Any, mask: Any) -> tuple:
        loss = losses[objective]
        gradients = jax.grad(lambda p: loss(forward(p, features), labels, where=mask))(params)
        updates, state = adam.update(gradients, state)
        return optax.apply_updates(params, updates), state

    return adam.init, jax.jit(train_step), jax.jit(forward)


def fit_rax(train: QueryList, vali: QueryList, options: argparse.Namespace) -> Scorer:
    import jax
    import jax.numpy as jnp

    init_optimizer, train_step, forward = compile_rax(options.objective)
    glorot, shape = jax.nn.initializers.glorot_uniform(), (train[0][0].shape[1], HIDDEN_UNITS)
    params: tuple = glorot(jax.random.key(0), shape), jnp.zeros(HIDDEN_UNITS)
    params += (glorot(jax.random.key(1), (HIDDEN_UNITS, 1)),)
    state = [params, init_optimizer(params)]

    def pad(array: np.ndarray) -> np.ndarray:
        length = next(bucket for bucket in (32, 128, 512, 1024, 4096) if bucket >= len(array))
        return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))

    def update(*query: Any) -> None:
        state[:] = train_step(*state, *query)

    def create_scorer() -> Scorer:
        params = state[0]
        return lambda features: np.asarray(forward(params, pad(features)))[: len(features)]

    padded = [tuple(jnp.asarray(pad(array)) for array in (x, y, y > -1)) for x, y in train]
    return train_epochs(update, create_scorer, padded, vali, options.epochs)


def fit_lightgbm(train: Any, vali: Any, _: argparse.Namespace) -> Scorer:
    import lightgbm

    train, vali = (
        lightgbm.Dataset(x, y, group=lengths)
        for x, y, lengths in map(concatenate_queries, (train, vali))
    )
    settings = {"objective": "lambdarank", "eval_at": [10], "verbose": -1}
    early_stopping = lightgbm.early_stopping(50, verbose=False)
    return lightgbm.train(settings, train, 1000, [vali], callbacks=[early_stopping]).predict


def fit_xgboost(train: Any, vali: Any, _: argparse.Namespace) -> Scorer:
    import xgboost

    train, vali = (
        xgboost.DMatrix(x, y, group=lengths)
        for x, y, lengths in map(concatenate_queries, (train, vali))
    )
    settings = {"objective": "rank:ndcg", "eval_metric": "ndcg@10"}
    model = xgboost.train(
        settings, train, 1000, evals=[(vali, "vali")], early_stopping_rounds=50, verbose_eval=False
    )
    return model[: model.best_iteration + 1].inplace_predict


if __name__ == "__main__":
    fit_functions = {
        "torch": fit_torch,
        "rax": fit_rax,
        "lightgbm": fit_lightgbm,
        "xgboost": fit_xgboost,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=fit_functions)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--fold", default="*")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--objective", default="lambdarank", help="for rax")
    options, values, load_seconds = parser.parse_args(), [], 0.0
    for fold in sorted(options.directory.glob(f"Fold{options.fold}")):
        start = time.perf_counter()
        train, vali, test = (read_queries(fold / f"{role}.txt") for role in ROLES)
        load_seconds += time.perf_counter() - start
        values.append(compute_mean_ndcg(fit_functions[options.library](train, vali, options), test))
    print(json.dumps({"mean_ndcg": sum(values) / len(values), "load_seconds": load_seconds}))
