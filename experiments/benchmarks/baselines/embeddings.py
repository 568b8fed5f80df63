"""PyTorch embeddings. Prints the test metric and the seconds since the imports as JSON.

Arguments: quora|omniglot DIRECTORY MAX_EPOCHS THRESHOLD. Training stops once the metric reaches
THRESHOLD. quora trains a Siamese BiLSTM with a contrastive loss; omniglot, a triplet ResNet.
"""

import collections
import gzip
import io
import json
import re
import sys
import time
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F

RNG = np.random.default_rng(0)


def train_quora(directory: Path) -> Iterator[dict]:
    """Train indefinitely, and yield the test AUC after each epoch."""

    def read_pairs(name: str) -> tuple[list, torch.Tensor]:
        with gzip.open(directory / f"{name}.tsv.gz", "rt", encoding="utf-8", newline="\n") as file:
            rows = [line.rstrip("\n").split("\t") for line in file][1:]
        words = [[re.findall(r"\w+", text.lower())[:30] or ["?"] for text in r[1:3]] for r in rows]
        return words, torch.tensor([float(r[3]) for r in rows])

    (train, labels), (test, test_labels) = read_pairs("train"), read_pairs("test")
    counts = collections.Counter(word for pair in train for text in pair for word in text)
    ids = {word: n + 2 for n, word in enumerate(w for w, c in counts.items() if c > 1)}
    embedding = nn.Embedding(len(ids) + 2, 40, padding_idx=0)
    layers = nn.ModuleList(
        nn.LSTM(input_dim, hidden_dim, batch_first=True, bidirectional=True)
        for input_dim, hidden_dim in ((40, 48), (96, 32), (64, 16))
    )
    adam = torch.optim.AdamW([*embedding.parameters(), *layers.parameters()], fused=True)

    def compute_distances(pairs: list) -> torch.Tensor:
        texts = [torch.tensor([ids.get(w, 1) for w in text]) for pair in pairs for text in pair]
        x = embedding(nn.utils.rnn.pad_sequence(texts, batch_first=True))
        for layer in layers[:2]:
            x = layer(x)[0].relu()
        vectors = layers[2](x)[1][0][1]
        return F.pairwise_distance(vectors[::2], vectors[1::2])

    while True:
        for batch in np.array_split(RNG.permutation(len(train)), len(train) // 64):
            d, y = compute_distances([train[k] for k in batch]), labels[batch]
            adam.zero_grad()
            (y * d**2 + (1 - y) * (1 - d).relu() ** 2).mean().div(2).backward()
            adam.step()
        with torch.no_grad():
            d = torch.cat([compute_distances(test[k : k + 64]) for k in range(0, len(test), 64)])
        yield {"auc": roc_auc_score(test_labels, -d)}


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(
                nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)
            )
            for _ in range(2)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.second(self.first(x).relu())).relu()


def train_omniglot(directory: Path) -> Iterator[dict]:
    """Train indefinitely, and yield the test recall at 1 after each epoch."""

    def read_images(
        number: int, excluded_alphabets: Sequence[str] = ()
    ) -> tuple[torch.Tensor, torch.Tensor]:
        with zipfile.ZipFile(directory / f"images_background_small{number}.zip") as archive:
            names = sorted(
                n for n in archive.namelist() if n.endswith(".png") and "MACOSX" not in n
            )
            names = [n for n in names if n.split("/")[-3] not in excluded_alphabets]
            images = [Image.open(io.BytesIO(archive.read(n))).convert("L") for n in names]
        x = np.stack([np.asarray(p.resize((28, 28), Image.Resampling.LANCZOS)) for p in images])
        return 1 - torch.tensor(x[:, None] / 255, dtype=torch.float32), torch.arange(len(x)) // 20

    (x, y), (test_x, test_y) = read_images(1), read_images(2, excluded_alphabets=("Greek", "Latin"))
    layers = []
    for in_channels, out_channels in ((1, 16), (16, 32), (32, 64)):
        layers += [
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.MaxPool2d(2),
            nn.ReLU(),
            ResidualBlock(out_channels),
        ]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(576, 128))
    adam = torch.optim.Adam(network.parameters(), fused=True)
    while True:
        network.train()
        for _ in range(len(x) // 128):
            classes = RNG.choice(len(x) // 20, 32, replace=False)
            batch = np.concatenate([20 * c + RNG.choice(20, 4, replace=False) for c in classes])
            affine_matrices = torch.eye(2, 3) + 0.08 * torch.randn(128, 2, 3)
            grid = F.affine_grid(affine_matrices, [128, 1, 28, 28], align_corners=False)
            vectors = F.normalize(network(F.grid_sample(x[batch], grid, align_corners=False)))
            d, is_same_class = 2 - 2 * vectors @ vectors.T, y[batch, None] == y[batch]
            anchor, positive = (is_same_class & ~torch.eye(128, dtype=bool)).nonzero().T
            losses = (d[anchor, positive, None] - d[anchor] + 0.2).relu() * ~is_same_class[anchor]
            adam.zero_grad()
            (losses.sum() / (losses > 0).sum().clamp(min=1)).backward()
            adam.step()
        with torch.no_grad():
            vectors = F.normalize(network.eval()(test_x))
            nearest = (vectors @ vectors.T).fill_diagonal_(-2).argmax(1)
        yield {"recall_at_1": (test_y[nearest] == test_y).float().mean()}


if __name__ == "__main__":
    name, directory, max_epochs, threshold = sys.argv[1:]
    torch.manual_seed(0)
    start = time.perf_counter()
    epochs = {"quora": train_quora, "omniglot": train_omniglot}[name](Path(directory))
    for _ in range(int(max_epochs)):
        ((metric, value),) = next(epochs).items()
        if value >= float(threshold):
            break
    print(json.dumps({metric: float(value), "timed_seconds": time.perf_counter() - start}))
