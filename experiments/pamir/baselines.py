"""PAMIR's baselines: annotation models, which give each image one score for each word.

Each is tuned on PAMIR's validation images, and then fitted to all the training images.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_expit, logit

from experiments.console.progress import show_progress
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.pamir import plsa
from experiments.pamir.corpus import Collection
from experiments.pamir.kernel import MAX_KERNEL_IMAGES, compute_rbf_kernel
from experiments.pamir.measures import QueryScorer, measure
from experiments.pamir.task import split_validation_task
from experiments.pamir.weighting import apply_tfidf, compute_idf

# (training collection, images, seed) -> log-odds or margins, (words, images).
type Annotator = Callable[[Collection, csr_array, int], np.ndarray]
type Features = csr_array | np.ndarray  # One row for each image.

# Balanced class weights give rare words far more weight, so they need a smaller C.
UNBALANCED_C_GRID = {"svm": (0.03, 0.1, 0.3), "logistic": (1.0, 3.0)}
BALANCED_C_GRID = {"svm": (0.001, 0.003, 0.01), "logistic": (0.03, 0.1, 0.3)}


class Classifier(Protocol):
    """The part of scikit-learn's classifier interface that the baselines use."""

    def fit(self, features: Features, labels: np.ndarray, sample_weight: np.ndarray) -> Self: ...

    def decision_function(self, features: Features) -> np.ndarray: ...


class Baseline(NamedTuple):
    """A tuned baseline: its scorer, a description of its settings, and their validation AvgP."""

    score: QueryScorer
    settings: str
    validation_avgp: float


def fit_baseline(name: str, collection: Collection, images: csr_array, seed: int = 0) -> Baseline:
    """Tune and fit one baseline.

    Args:
        name: "svm", "svm-rbf", "logistic" or "plsa".
        collection: The training images, including those held out for validation.
        images: The (images, blobs) counts that the baseline will rank.
        seed: The seed of the validation split and of the models.

    Returns:
        The baseline with the best validation AvgP, refitted to the whole `collection`.
    """
    train, validation = split_validation_task(collection, seed)
    annotators = dict(_iter_candidates(name, collection.captions.shape[1]))
    avgps = {}
    with show_progress(len(annotators), "fit") as advance:
        for settings, annotate in annotators.items():
            scorers = _create_scorers(annotate(train, validation.images, seed), train.captions)
            for rule, score in scorers.items():
                metrics = measure(score, validation.queries, validation.relevance)
                avgps[settings, rule] = metrics["avgp"]
            advance(1, settings)
    settings, rule = max(avgps, key=avgps.__getitem__)
    scorers = _create_scorers(annotators[settings](collection, images, seed), collection.captions)
    return Baseline(scorers[rule], f"{settings}, sum of {rule}", avgps[settings, rule])


def _iter_candidates(name: str, word_count: int) -> Iterator[tuple[str, Annotator]]:
    """Yield the description and the annotator of each point of a baseline's grid."""
    if name == "plsa":
        counts = {min(count, 512) for count in (word_count // 2 + 1, word_count, 2 * word_count)}
        for count, steps in product(sorted(counts), [(1, 1), (1, 2), (1, 4), (3, 2)]):
            yield f"{count} topics, EM steps {steps}", partial(_annotate_plsa, count, *steps)
    elif name == "svm-rbf":
        for gamma, c in product((0.5, 1.0, 2.0), (1.0, 3.0, 10.0)):
            yield f"gamma {gamma:g}, C {c:g}", partial(_annotate_rbf_svm, gamma, c)
    else:
        for c in UNBALANCED_C_GRID[name]:
            yield f"C {c:g}", partial(_annotate_linear, name, c, None)
        for c in BALANCED_C_GRID[name]:
            yield f"C {c:g}, balanced classes", partial(_annotate_linear, name, c, "balanced")


def _create_scorers(word_scores: np.ndarray, captions: csr_array) -> dict[str, QueryScorer]:
    """Return the two rules for combining (words, images) scores into a query's scores."""
    std = word_scores.std(axis=1, keepdims=True)
    z_scores = (word_scores - word_scores.mean(axis=1, keepdims=True)) / np.where(std, std, 1)
    weighted_z_scores = z_scores * compute_idf(captions)[:, None]
    log_probabilities = log_expit(word_scores)
    return {
        "z-scores": lambda queries: queries @ weighted_z_scores,
        "log-probabilities": lambda queries: queries @ log_probabilities,
    }


def _annotate_linear(
    name: str, c: float, class_weight: str | None, train: Collection, images: csr_array, seed: int
) -> np.ndarray:
    """Fit a linear SVM or a logistic regression for each word, on PAMIR's tf-idf vectors."""
    if name == "svm":
        create_classifier = import_extra("sklearn.svm", "pamir").LinearSVC
    else:
        logistic_regression = import_extra("sklearn.linear_model", "pamir").LogisticRegression
        create_classifier = partial(logistic_regression, solver="newton-cg", tol=1e-6)
    classifier = create_classifier(class_weight=class_weight, random_state=seed)
    train_features, features = _compute_tfidf_features(train, images)
    train_features = train_features.astype(np.float64)
    train_features.indices = train_features.indices.astype(np.int32)  # As liblinear requires.
    train_features.indptr = train_features.indptr.astype(np.int32)
    return _classify_words(classifier, c, train_features, train.captions, features)


def _annotate_rbf_svm(
    gamma: float, c: float, train: Collection, images: csr_array, seed: int
) -> np.ndarray:
    """Fit an SVM for each word, with PAMIR's kernel."""
    if len(train) > MAX_KERNEL_IMAGES:
        raise InputError(
            f"svm-rbf takes at most {MAX_KERNEL_IMAGES:,} training images, got {len(train):,}"
        )
    classifier = import_extra("sklearn.svm", "pamir").SVC(kernel="precomputed", random_state=seed)
    train_features, features = _compute_tfidf_features(train, images)
    train_kernel, kernel = (
        compute_rbf_kernel(train_features, rows, gamma).T.astype(np.float64)
        for rows in (train_features, features)
    )
    return _classify_words(classifier, c, train_kernel, train.captions, kernel)


def _annotate_plsa(
    topic_count: int,
    topic_steps: int,
    mixture_steps: int,
    train: Collection,
    images: csr_array,
    seed: int,
) -> np.ndarray:
    """Fit topics to the captions, then each topic's blobs, then the mixtures of `images`."""
    mixtures, word_topics = plsa.fit_plsa(train.captions, topic_count, seed)
    blob_topics = plsa.fit_topics(train.pictures, mixtures, topic_steps)
    probabilities = word_topics @ plsa.fit_mixtures(images, blob_topics, mixture_steps).T
    return logit(np.clip(probabilities, 1e-30, 1 - 1e-6, dtype=np.float64))


def _compute_tfidf_features(train: Collection, images: csr_array) -> tuple[csr_array, csr_array]:
    idf = compute_idf(train.pictures)
    return apply_tfidf(train.pictures, idf), apply_tfidf(images, idf)


def _classify_words(
    classifier: Classifier,
    c: float,
    train_features: Features,
    captions: csr_array,
    features: Features,
) -> np.ndarray:
    """Fit `classifier` to each word, and return its (words, images) scores for `features`.

    C multiplies every image's loss, so it is passed as the sample weight: the name of its own
    parameter differs between scikit-learn's releases.
    """
    scores = np.zeros((captions.shape[1], features.shape[0]))
    for word, column in enumerate(captions.T.tocsr()):
        labels = column.toarray()
        if labels.min() < labels.max():  # A word of no caption, or of all, keeps the score 0.
            classifier.fit(train_features, labels, sample_weight=np.full(len(labels), c))
            scores[word] = classifier.decision_function(features)
    return scores
