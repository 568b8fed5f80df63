"""The homework's LambdaRank in Theano and Lasagne, for Python 2.7. Prints one JSON line.

Arguments: FOLDS_DIRECTORY EPOCHS [FOLD]. Each query takes one Adam step, without padding: the loss
is sum / 1000, which equals the mean over 1,000 zero-padded rows. The graph is compiled once.
"""

from __future__ import division, print_function

import glob
import itertools
import json
import os
import sys
import time

import lasagne
import numpy as np
import theano
import theano.tensor as T
from scipy.special import expit

HIDDEN_UNITS, PADDED_LENGTH, CUTOFF = 200, 1000, 10


class Query(object):
    """One query, with the terms that depend only on its labels precomputed."""

    def __init__(self, features, labels):
        self.features, self.gains = features, 2**labels - 1
        self.discounts = (1 / np.log2(2 + np.arange(len(labels)))).astype("f4")
        ideal_terms = np.sort(self.gains)[::-1] * self.discounts
        self.ideal_dcg, self.ideal_dcg_at_cutoff = ideal_terms.sum(), ideal_terms[:CUTOFF].sum()
        # For each grade above the lowest: its rows, and the rows with a lower grade.
        self.blocks = [
            (np.flatnonzero(labels == grade), np.flatnonzero(labels < grade))
            for grade in np.unique(labels)[1:]
        ]


def read_queries(path):
    """Read a LETOR file in which every row lists every feature."""
    queries = []
    with open(path) as lines:
        rows = (line.partition("#")[0].split(None, 2) for line in lines)
        for _, group in itertools.groupby(itertools.ifilter(None, rows), key=lambda row: row[1]):
            labels, _, texts = zip(*group)
            numbers = np.fromstring(" ".join(texts).replace(":", " "), dtype="f4", sep=" ")
            features = numbers[1::2].reshape(len(labels), texts[0].count(":"))
            queries.append(Query(np.ascontiguousarray(features), np.array(labels, "f4")))
    return queries


def compute_lambdas(query, scores):
    lambdas, discounts = np.zeros(len(scores), "f4"), np.empty_like(query.discounts)
    discounts[np.argsort(-scores, kind="mergesort")] = query.discounts
    for higher, lower in query.blocks:
        pairs = expit(scores[lower] - scores[higher, None])
        pairs *= np.abs(discounts[higher, None] - discounts[lower])
        pairs *= (query.gains[higher[0]] - query.gains[lower]) / query.ideal_dcg
        lambdas[higher] -= pairs.sum(1)
        lambdas[lower] += pairs.sum(0)
    return lambdas


class Ranker(object):
    def __init__(self, feature_count):
        layers, nonlinearities = lasagne.layers, lasagne.nonlinearities
        hidden = layers.DenseLayer(
            layers.InputLayer((None, feature_count)), HIDDEN_UNITS, nonlinearity=nonlinearities.tanh
        )
        self.network = layers.DenseLayer(hidden, 1, nonlinearity=nonlinearities.linear)
        features, lambdas = T.fmatrix(), T.fvector()
        scores = layers.get_output(self.network, features).flatten()
        loss = (scores * lambdas).sum() / PADDED_LENGTH
        self.updates = lasagne.updates.adam(loss, layers.get_all_params(self.network))
        self.score = theano.function([features], scores)
        self.train = theano.function([features, lambdas], loss, updates=self.updates)
        self.score.trust_input = self.train.trust_input = True

    def reset(self):
        """Reinitialize the weights and Adam's state, without compiling again."""
        for variable in self.updates:
            variable.set_value(np.zeros_like(variable.get_value()))
        for layer in lasagne.layers.get_all_layers(self.network)[1:]:
            layer.W.set_value(lasagne.init.GlorotUniform()(layer.W.get_value().shape))

    def update(self, query):
        if query.blocks:
            self.train(query.features, compute_lambdas(query, self.score(query.features)))
        else:  # Without pairs, Adam still applies its momentum.
            self.train(query.features, np.zeros_like(query.gains))

    def compute_mean_ndcg(self, queries):
        total = 0.0
        for query in queries:
            if query.ideal_dcg_at_cutoff > 0:
                top = np.argsort(-self.score(query.features), kind="mergesort")[:CUTOFF]
                total += query.gains[top].dot(query.discounts[:CUTOFF]) / query.ideal_dcg_at_cutoff
        return total / len(queries)


def main(directory, epoch_count, fold_number="*"):
    if theano.config.floatX != "float32" or not theano.config.cxx or not theano.config.blas.ldflags:
        sys.exit("THEANO_FLAGS needs floatX=float32, a C++ compiler and blas.ldflags")
    model, values, epoch_seconds = None, [], []
    for fold in sorted(glob.glob(os.path.join(directory, "Fold" + fold_number))):
        train, vali, test = (
            read_queries("%s/%s.txt" % (fold, role)) for role in ("train", "vali", "test")
        )
        model = model or Ranker(train[0].features.shape[1])
        np.random.seed(int(os.path.basename(fold)[4:]))
        model.reset()
        best_ndcg, best_weights = -1, None
        for _ in range(int(epoch_count)):
            start = time.time()
            for index in np.random.permutation(len(train)):
                model.update(train[index])
            epoch_seconds.append(time.time() - start)
            ndcg = model.compute_mean_ndcg(vali)
            if ndcg > best_ndcg:
                best_ndcg, best_weights = ndcg, lasagne.layers.get_all_param_values(model.network)
        lasagne.layers.set_all_param_values(model.network, best_weights)
        values.append(model.compute_mean_ndcg(test))
    print(json.dumps({"mean_ndcg": np.mean(values), "epoch_seconds": np.mean(epoch_seconds)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
