"""One epoch of allRank's and PT-Ranking's code, on networks of hw3's size. Prints seconds as JSON.

Arguments: LIBRARIES TRAIN_FILE. LIBRARIES contains the packages `allrank` and `ptranking`. allRank
runs with one query for each update, as hw3 does, and with its default of 64.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy
from torch.nn.utils.rnn import pad_sequence

from experiments.benchmarks.baselines.letor import HIDDEN_UNITS, read_queries

# The libraries import these only for files, logs and settings.
STUBBED_MODULES = (
    "gcsfs",
    "tensorboardX",
    "flatten_dict",
    "pkg_resources",
    "torchvision.transforms",
)


def create_allrank_model(name: str, feature_count: int, max_label: int) -> torch.nn.Module:
    layers = {"sizes": [HIDDEN_UNITS], "input_norm": False, "activation": "Tanh", "dropout": 0.0}
    head: dict[str, object] = {"d_output": 1, "output_activation": None}
    blocks = None
    if name == "ordinal":
        head = {"d_output": max_label, "output_activation": "Sigmoid"}
    if name == "listnet+transformer":
        layers |= {"sizes": [32], "activation": None}
        settings = import_module("allrank.config").TransformerConfig
        blocks = settings(N=2, d_ff=64, h=2, positional_encoding=None, dropout=0.2)
    return import_module("allrank.models.model").make_model(layers, blocks, head, feature_count)


def create_allrank_epoch(name: str, queries: list, batch_size: int) -> Callable:
    losses = import_module("allrank.models.losses")
    max_label = int(max(labels.max() for _, labels in queries))
    losses_by_name = {
        "ordinal": partial(losses.ordinal, n=max_label),
        "neuralndcg": losses.neuralNDCG,
    }
    loss = losses_by_name.get(name, losses.listNet)
    # allRank marks padding with the target -1, which current PyTorch rejects.
    vars(sys.modules["allrank.models.losses.ordinal"])["BCELoss"] = lambda reduction: (
        lambda output, target: binary_cross_entropy(output, target.clamp(0), reduction=reduction)
    )
    model = create_allrank_model(name, queries[0][0].shape[1], max_label)
    adam, batches = torch.optim.Adam(model.parameters(), fused=True), []
    for start in range(0, len(queries), batch_size):
        xs, ys = zip(*queries[start : start + batch_size], strict=True)
        batches.append((pad_sequence(list(xs), True), pad_sequence(list(ys), True, -1)))

    def run_epoch() -> None:
        for x, y in batches:
            value = loss(model(x, y == -1, None), y)
            if value.requires_grad:  # False if no document is relevant.
                adam.zero_grad()
                value.backward()
                adam.step()

    return run_epoch


def create_ptranking_epoch(kind: str, queries: list) -> Callable:
    module = import_module(f"ptranking.ltr_adversarial.{kind}wise.irgan_{kind}")
    network = {"num_features": queries[0][0].shape[1], "h_dim": HIDDEN_UNITS, "num_layers": 1}
    network |= {"AF": "T", "TL_AF": "S", "apply_tl_af": True, "BN": False, "dropout": 0.0}
    defaults = getattr(module, f"IRGAN_{kind.title()}Parameter").default_para_dict
    irgan = getattr(module, f"IRGAN_{kind.title()}")(
        {"mask_label": False},
        {"train_presort": True},
        {"sf_id": "pointsf", "opt": "Adam", "lr": 0.001, "pointsf": network},
        defaults(SimpleNamespace(model_id=kind)),
        device="cpu",
    )
    irgan.reset_generator()
    irgan.reset_discriminator()
    orders = [y.argsort(descending=True) for _, y in queries]
    data = [
        (k, x[order][None], y[order][None])
        for k, ((x, y), order) in enumerate(zip(queries, orders, strict=True))
    ]
    counts: dict = {}
    irgan.fill_global_buffer(data, counts)
    players = irgan.get_generator(), irgan.get_discriminator()
    return partial(irgan.mini_max_train, data, *players, counts)


def time_epoch(create_epoch: Callable, queries: list) -> float:
    create_epoch(queries[:20])()  # A warm-up.
    run_epoch, start = create_epoch(queries), time.perf_counter()
    run_epoch()
    return time.perf_counter() - start


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    sys.modules.update({name: MagicMock() for name in (*STUBBED_MODULES, "torchvision")})
    queries = [tuple(map(torch.from_numpy, query)) for query in read_queries(Path(sys.argv[2]))]
    queries = [queries[k] for k in np.random.default_rng(0).permutation(len(queries))]
    seconds: dict[str, dict[str, float]] = {}
    for name in ("ordinal", "neuralndcg", "listnet+transformer"):
        for batch_size in (1, 64):
            create = partial(create_allrank_epoch, name, batch_size=batch_size)
            seconds.setdefault(name, {})[f"allRank, batches of {batch_size}"] = time_epoch(
                create, queries
            )
    for kind in ("point", "pair", "list"):
        create = partial(create_ptranking_epoch, kind)
        seconds[f"irgan-{kind}"] = {"PT-Ranking": time_epoch(create, queries)}
    print(json.dumps(seconds))
