"""Mini-batch LambdaRank in PyTorch. Prints the median seconds of an epoch after the first as JSON.

Arguments: TRAIN_FILE cpu|cuda EPOCHS. Queries are bucketed by length and stay on the device.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from experiments.benchmarks.baselines.letor import (
    HIDDEN_UNITS,
    QueryList,
    apply_signed_log,
    read_queries,
)

BUCKET_LENGTHS = (64, 96, 128, 192, 256, 512, 1280)
BATCH_ROWS = 8192  # With padding; about 64 queries of MSLR-WEB.


def create_batches(queries: QueryList, device: str) -> Iterator[tuple[torch.Tensor, ...]]:
    """Yield (features, normalized gains, mask), each of shape (queries, length, ...)."""
    sample = np.concatenate([apply_signed_log(features) for features, _ in queries[:500]])
    mean, std = sample.mean(0), sample.std(0) + 1e-6
    for previous_length, length in zip((0, *BUCKET_LENGTHS), BUCKET_LENGTHS, strict=False):
        bucket_queries = [(x, y) for x, y in queries if previous_length < len(y) <= length]
        batch_size = BATCH_ROWS // length
        shape = -(-len(bucket_queries) // batch_size) * batch_size, length
        features = np.zeros((*shape, len(mean)), "f4")
        gains, mask = np.zeros(shape, "f4"), np.zeros(shape, bool)
        for index, (x, y) in enumerate(bucket_queries):
            ideal_dcg = np.sort(2**y - 1)[::-1] @ (1 / np.log2(2 + np.arange(len(y))))
            features[index, : len(y)] = (apply_signed_log(x) - mean) / std
            gains[index, : len(y)] = (2**y - 1) / max(ideal_dcg, 1e-9)
            mask[index, : len(y)] = True
        if bucket_queries:
            tensors = (torch.from_numpy(array).to(device) for array in (features, gains, mask))
            yield from zip(*(tensor.split(batch_size) for tensor in tensors), strict=True)


def time_epoch(network: nn.Module, optimizer: torch.optim.Optimizer, batches: list) -> float:
    """Train for one epoch, and return its seconds."""
    start = time.perf_counter()
    for index in np.random.permutation(len(batches)):
        features, gains, mask = batches[index]
        scores = network(features)[..., 0]
        with torch.no_grad():
            ranks = scores.masked_fill(~mask, -torch.inf).argsort(1, descending=True).argsort(1)
            discounts = 1 / torch.log2(2.0 + ranks)
            pairs = (gains[:, :, None] - gains[:, None]).clamp_(min=0).mul_(mask[:, None])
            pairs *= (discounts[:, :, None] - discounts[:, None]).abs_()
            pairs *= (scores[:, None] - scores[:, :, None]).sigmoid_()
        optimizer.zero_grad()
        scores.backward((pairs.sum(1) - pairs.sum(2)) / 1000)
        optimizer.step()
    scores.detach().sum().item()  # Waits for the device.
    return time.perf_counter() - start


if __name__ == "__main__":
    path, device, epoch_count = sys.argv[1:]
    batches = list(create_batches(read_queries(Path(path)), device))
    layers = nn.Linear(batches[0][0].shape[-1], HIDDEN_UNITS), nn.Tanh(), nn.Linear(HIDDEN_UNITS, 1)
    network = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    seconds = [time_epoch(network, optimizer, batches) for _ in range(1 + int(epoch_count))]
    print(json.dumps({"timed_seconds": np.median(seconds[1:])}))
