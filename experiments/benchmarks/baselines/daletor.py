"""hw3's `daletor` in PyTorch, on the same rows and folds. Prints the test alpha-nDCG@10 as JSON.

Arguments: DIRECTORY EPOCHS.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import partial
from multiprocessing import get_context
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from experiments.data.scaling import Scaling
from experiments.diversity.collection import COVERAGE, load_collection
from experiments.diversity.metrics import MetricSettings, evaluate_topic
from experiments.diversity.text_features import EMBEDDING_DIM

TOP_COUNT = 128
METRIC_SETTINGS = MetricSettings()


class Topic(NamedTuple):
    features: Tensor
    embeddings: Tensor
    coverage: Tensor
    document_ids: list[str]
    judgments: dict


def compare_scores(rows: Tensor, columns: Tensor, temperature: float) -> Tensor:
    """Return the smoothed indicator that a column's score exceeds a row's."""
    return torch.sigmoid((columns[None] - rows[:, None]) / temperature)


def score_topic(network: Any, novelty: Any, topic: Topic, noise_std: float = 0.0) -> Tensor:
    x = topic.features
    relevance = network(x + noise_std * torch.randn_like(x) if noise_std else x)[:, 0]
    unit_embeddings = nn.functional.normalize(topic.embeddings * novelty["scale"])
    top = relevance.topk(min(TOP_COUNT, len(x))).indices
    redundancy = (
        compare_scores(relevance, relevance[top], 0.1)
        * (unit_embeddings @ unit_embeddings[top].T).relu() ** 2
    )
    redundancy[top, torch.arange(len(top))] = 0
    return relevance - novelty["weight"] * redundancy.sum(1).log1p()


def compute_loss(scores: Tensor, coverage: Tensor) -> Tensor:
    top_scores, top = scores.topk(min(TOP_COUNT, len(scores)))
    is_ranked_above = compare_scores(top_scores, top_scores, 0.3) - 0.5 * torch.eye(len(top))
    labels = coverage[top]
    gains = (labels * 0.5 ** (is_ranked_above @ labels)).sum(1) / torch.log2(
        2 + is_ranked_above.sum(1)
    )
    return (
        -0.3 * scores.log_softmax(0)[coverage.any(1)].mean() - gains.sum() / coverage.any(0).sum()
    )


@torch.no_grad()
def compute_alpha_ndcg(network: Any, novelty: Any, topic: Topic) -> float:
    top = score_topic(network, novelty, topic).argsort(descending=True)[:10].tolist()
    ranked_ids = [topic.document_ids[row] for row in top]
    return evaluate_topic(topic.judgments, ranked_ids, METRIC_SETTINGS).alpha_ndcg


def create_topic(scaling: Scaling, index: int) -> Topic:
    dataset, has_texts = DATA.folds.dataset, bool(DATA.result_lists)
    rows = dataset.get_row_slice(index)
    x = torch.tensor(scaling.transform(dataset.features[rows]))
    scalars = x[:, :-EMBEDDING_DIM] if has_texts else x
    z = ((scalars - scalars.mean(0)) / (scalars.std(0, correction=0) + 1e-4)).clamp(-5, 5)
    coverage = torch.tensor(dataset.extras[COVERAGE][rows]).float()
    embeddings, judgments = (
        x[:, -EMBEDDING_DIM:] if has_texts else z,
        DATA.judgments.get(dataset.qids[index], {}),
    )
    return Topic(
        z, embeddings, coverage[:, coverage.any(0)], DATA.document_ids[rows].tolist(), judgments
    )


def run_fold(epoch_count: int, fold: int) -> list[float]:
    splits, has_texts = DATA.folds.splits[fold], bool(DATA.result_lists)
    scaling = Scaling.fit(
        "none" if has_texts else "auto", DATA.folds.dataset, splits["train"].indices
    )
    train, vali, test = (
        [topic for i in splits[role].indices if (topic := create_topic(scaling, i)).coverage.any()]
        for role in ("train", "vali", "test")
    )
    torch.manual_seed(fold)
    embedding_dim = train[0].embeddings.shape[1]
    network = nn.Sequential(nn.Linear(train[0].features.shape[1], 64), nn.Tanh(), nn.Linear(64, 1))
    scale = (
        (1 + torch.arange(embedding_dim) / 4) ** -0.5 if has_texts else torch.ones(embedding_dim)
    )
    novelty = nn.ParameterDict({"scale": scale, "weight": torch.ones(())})
    adam = torch.optim.Adam([*network.parameters(), *novelty.parameters()], 0.003, fused=True)
    candidates = []
    for _ in range(epoch_count):
        for index in torch.randperm(len(train)):
            adam.zero_grad()
            compute_loss(
                score_topic(network, novelty, train[index], 0.5), train[index].coverage
            ).backward()
            adam.step()
        value = fmean(compute_alpha_ndcg(network, novelty, topic) for topic in vali)
        candidates.append((value, deepcopy((network, novelty))))
    network, novelty = max(candidates, key=lambda candidate: candidate[0])[1]
    return [compute_alpha_ndcg(network, novelty, topic) for topic in test]


if __name__ == "__main__":
    torch.set_num_threads(1)  # The folds run in parallel.
    DATA = load_collection(sys.argv[1])
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        folds = pool.map(partial(run_fold, int(sys.argv[2])), DATA.folds.splits)
        print(json.dumps({"alpha_ndcg": fmean(value for fold in folds for value in fold)}))
