"""One RBF SVM for each label, with Platt's probabilities. Prints the ranking loss as JSON.

Arguments: TRAIN TEST LABEL_COUNT. The files are dense, gzipped ARFF with the labels last.
"""

import json
import sys

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import label_ranking_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

train, test = (np.loadtxt(path, delimiter=",", comments=("@", "%")) for path in sys.argv[1:3])
features, labels = slice(-int(sys.argv[3])), slice(-int(sys.argv[3]), None)
scaler = StandardScaler().fit(train[:, features])
train_rows, test_rows = scaler.transform(train[:, features]), scaler.transform(test[:, features])
train_kernel, test_kernel = rbf_kernel(train_rows), rbf_kernel(test_rows, train_rows)
svm = CalibratedClassifierCV(SVC(kernel="precomputed"), ensemble=False)
scores = [
    svm.fit(train_kernel, y).predict_proba(test_kernel)[:, 1]
    for y in train[:, labels].astype(int).T
]
print(json.dumps({"ranking_loss": label_ranking_loss(test[:, labels], np.column_stack(scores))}))
