"""pyndeval on gzipped QRELS and RUN files, without validation. Prints alpha-nDCG@20 as JSON."""

import gzip
import sys

import pyndeval

with gzip.open(sys.argv[1], "rt") as lines:
    qrels = [
        (topic, subtopic, doc, int(grade)) for topic, subtopic, doc, grade in map(str.split, lines)
    ]
with gzip.open(sys.argv[2], "rt") as lines:
    run = [(fields[0], fields[2], float(fields[4])) for fields in map(str.split, lines)]
topics = pyndeval.ndeval(qrels, run, ["alpha-nDCG@20", "ERR-IA@20", "strec@20"])
mean = sum(metrics["alpha-nDCG@20"] for metrics in topics.values()) / len(topics)
print(f'{{"alpha_ndcg": {mean}}}')
