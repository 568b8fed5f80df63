"""The text experiment: train encoders, and compare them with BM25 and TF-IDF."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from experiments.console.log import log_warning
from experiments.console.options import get_option_values
from experiments.errors import InputError
from experiments.similarity.metrics import find_best_threshold
from experiments.similarity.settings import TextSettings
from experiments.similarity.text.lstm import LstmEncoder
from experiments.similarity.text.lstm_training import train_lstm
from experiments.similarity.text.model import TextEncoder, TextModel
from experiments.similarity.text.ngram_training import add_word_vectors, train_ngram_encoder
from experiments.similarity.text.ngrams import NgramEncoder
from experiments.similarity.text.pairs import PairDataset, TextPairs
from experiments.similarity.text.scoring import TextVectors, vectorize_bm25, vectorize_tfidf
from experiments.similarity.text.vocabulary import build_vocabulary
from experiments.similarity.training import Metrics
from experiments.storage.model_file import Json

ARTICLE_LOSSES = ("contrastive", "triplet", "quadruplet")


def run_text_experiment(
    dataset: PairDataset, settings: TextSettings, word_vectors: Path | None = None
) -> tuple[TextModel, Json]:
    """Train an encoder for each loss of `settings`, and evaluate them and the baselines.

    Args:
        dataset: The pairs.
        settings: The losses and the hyperparameters.
        word_vectors: A word2vec or GloVe text file to initialize the encoders with.

    Returns:
        The model that is best on dev, and the report that `text --json` prints. The report's
        top-level metrics are that model's.
    """
    dataset = drop_shared_pairs(dataset)
    protocols = _build_protocols(dataset, settings)
    encoders: dict[str, TextEncoder] = {}
    results: list[Json] = []
    training_data = protocols[settings.negatives]
    for loss, encoder, record in _train_encoders(training_data, settings, word_vectors):
        encoders[loss] = encoder
        metrics = _evaluate_method(partial(_vectorize_with_encoder, encoder), protocols)
        results.append({"method": loss} | metrics | record)
    best = max(results, key=lambda result: result["validation"])
    for name, vectorize in (("bm25", vectorize_bm25), ("tf-idf", vectorize_tfidf)):
        results.append({"method": name} | _evaluate_method(vectorize, protocols))
    sizes = {name: len(pairs) for name, pairs in dataset.splits.items()}
    sizes["test_texts"] = len(dataset.test.texts)
    report = {
        "auc": best.get("labelled", {}).get("auc"),
        "accuracy": best.get("labelled", {}).get("accuracy"),
        **best["retrieval"],
        "chosen": best["method"],
        "data": {"name": dataset.name, "synthetic": dataset.synthetic} | sizes,
        "settings": get_option_values(settings)
        | {"word_vectors": word_vectors and word_vectors.name},
        "results": results,
    }
    return TextModel(encoders[best["method"]], best[settings.negatives]["threshold"]), report


def drop_shared_pairs(dataset: PairDataset) -> PairDataset:
    """Return disjoint splits. A pair that is in several stays in test, or else in dev."""
    splits = dataset.splits
    for name, other_name in (("train", "test"), ("dev", "test"), ("train", "dev")):
        is_shared = splits[name].find_shared_pairs(splits[other_name])
        if is_shared.all():
            raise InputError(
                f"{dataset.name}: all the {name} pairs are also {other_name} pairs; remove the "
                "dev or test file, so that training pairs are held out instead"
            )
        if is_shared.any():
            log_warning(f"{is_shared.sum():,} {name} pairs are {other_name} pairs, and are dropped")
            splits[name] = splits[name].take(np.flatnonzero(~is_shared))
    return replace(dataset, train=splits["train"], dev=splits["dev"])


def _build_protocols(dataset: PairDataset, settings: TextSettings) -> dict[str, PairDataset]:
    """Return the dataset with "random" negatives and, if it has them, with "labelled" ones."""
    for name, pairs in dataset.splits.items():
        if not pairs.is_duplicate.any():
            raise InputError(f"{dataset.name}: the {name} pairs hold no duplicate")
        if pairs.is_duplicate.all() and settings.negatives == "labelled":
            raise InputError(
                f"{dataset.name}: the {name} pairs are all duplicates; add --negatives random"
            )
    train, dev, test = (
        pairs.sample_random_negatives(settings.seed) for pairs in dataset.splits.values()
    )
    protocols = {"labelled": dataset, "random": replace(dataset, train=train, dev=dev, test=test)}
    if dataset.dev.is_duplicate.all() or dataset.test.is_duplicate.all():
        del protocols["labelled"]
    return protocols


def _train_encoders(
    dataset: PairDataset, settings: TextSettings, word_vectors: Path | None
) -> Iterator[tuple[str, TextEncoder, Json]]:
    """Yield the name of each loss, the encoder of its best epoch, and its training record."""
    train, dev = dataset.train, dataset.dev
    evaluate = partial(_compute_dev_metrics, dev)
    if settings.loss == "softmax":
        encoder = NgramEncoder.from_texts(train.texts, settings.max_words)
        if word_vectors:
            encoder = add_word_vectors(encoder, word_vectors, settings.seed)
        ngram_result = train_ngram_encoder(encoder, train, dev.texts, evaluate, settings)
        yield settings.loss, replace(encoder, vectors=ngram_result.params), ngram_result.to_json()
        return
    rng = np.random.default_rng(settings.seed)
    vocabulary, embeddings = build_vocabulary(train.texts, word_vectors, rng)
    for loss in ARTICLE_LOSSES if settings.loss == "all" else [settings.loss]:
        loss_settings = replace(settings, loss=loss)
        result = train_lstm(vocabulary, embeddings, train, dev.texts, evaluate, loss_settings)
        yield loss, LstmEncoder(result.params, vocabulary, settings.max_words), result.to_json()


def _compute_dev_metrics(dev: TextPairs, embeddings: np.ndarray) -> Metrics:
    vectors = TextVectors.from_embeddings(embeddings)
    return {
        "dev AUC": float(roc_auc_score(dev.is_duplicate, vectors.score_pairs(dev))),
        "dev Recall@10": vectors.evaluate_retrieval(dev)["recall_at_10"],
    }


def _vectorize_with_encoder(encoder: TextEncoder, texts: list[str]) -> TextVectors:
    return TextVectors.from_embeddings(encoder.embed_texts(texts))


def _evaluate_method(
    vectorize: Callable[[list[str]], TextVectors], protocols: dict[str, PairDataset]
) -> Json:
    """Return the test metrics. Each protocol's accuracy uses its best threshold on dev."""
    random = protocols["random"]  # All protocols have the same texts and the same duplicates.
    dev_vectors, test_vectors = vectorize(random.dev.texts), vectorize(random.test.texts)
    metrics: Json = {"retrieval": test_vectors.evaluate_retrieval(random.test)}
    for name, dataset in protocols.items():
        dev, test = dataset.dev, dataset.test
        dev_scores, test_scores = dev_vectors.score_pairs(dev), test_vectors.score_pairs(test)
        threshold = find_best_threshold(dev_scores, dev.is_duplicate)
        metrics[name] = {
            "auc": float(roc_auc_score(test.is_duplicate, test_scores)),
            "accuracy": float(np.mean((test_scores > threshold) == test.is_duplicate)),
            "threshold": threshold,
            "dev_auc": float(roc_auc_score(dev.is_duplicate, dev_scores)),
        }
    return metrics
