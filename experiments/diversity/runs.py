"""A run's scores by topic and document id: their order, their metrics and their TREC file."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from experiments.console.log import log_warning
from experiments.data.features import compute_offsets
from experiments.diversity.judgments import SubtopicJudgments
from experiments.diversity.metrics import MetricSettings, TopicMetrics, evaluate_topic
from experiments.io.entries import validate_unique_documents
from experiments.io.id_formats import align_ids
from experiments.io.ids import encode_ids
from experiments.io.trec import format_run, read_run
from experiments.storage.atomic import FilePath

type RunScores = dict[str, dict[str, float]]  # By topic and document id.


def create_run_scores(
    topics: Sequence[str],
    lengths: np.ndarray,
    document_ids: Sequence[str],
    scores: np.ndarray,
) -> RunScores:
    """Group flat scores by topic.

    Args:
        topics: The topics' ids.
        lengths: (topics,): their numbers of documents.
        document_ids: One for each row, topic after topic.
        scores: (rows,), in the same order.

    Returns:
        The run.
    """
    run: RunScores = {}
    for topic, (start, stop) in zip(topics, pairwise(compute_offsets(lengths)), strict=True):
        ids = list(document_ids[start:stop])
        validate_unique_documents("the data", topic, ids)
        run[topic] = dict(zip(ids, scores[start:stop].tolist(), strict=True))
    return run


def read_ranked_run(path: FilePath, judgments: SubtopicJudgments | None = None) -> RunScores:
    """Read a TREC run in ndeval's order, which is that of the rank column.

    A topic in which two documents have the same rank is ordered by score, then by rank and id.

    Args:
        path: The file.
        judgments: If given, numeric ids are formatted as they are there. See `align_ids`.

    Returns:
        The run. Each topic's documents are in order, and a score is minus the position in it.
    """
    entries = read_run(path, keep_ranks=True)
    topics, document_ids, ranks = entries.qids, entries.document_ids, entries.extras["RANK"]
    if judgments:
        names, judged_ids = (str(path), "the judgments"), set().union(*judgments.values())
        aligned = align_ids(encode_ids(topics), encode_ids(list(judgments)), *names).tolist()
        topics = list(map(bytes.decode, aligned)) if len(set(aligned)) == len(topics) else topics
        document_ids = align_ids(document_ids, encode_ids(list(judged_ids)), *names)
    run: RunScores = {}
    contradicted_count = 0
    for topic, (_, rows) in zip(topics, entries.iter_queries(), strict=True):
        rows = rows[np.argsort(ranks[rows], stable=True)]
        if (np.diff(ranks[rows]) == 0).any():
            rows = rows[np.lexsort((document_ids[rows], ranks[rows], -entries.values[rows]))]
        contradicted_count += bool((np.diff(entries.values[rows]) > 0).any())
        ids = list(map(bytes.decode, document_ids[rows].tolist()))
        validate_unique_documents(str(path), topic, ids)
        run[topic] = dict(zip(ids, range(0, -len(ids), -1), strict=True))
    if contradicted_count:
        log_warning(
            f"{path}: in {contradicted_count:,} of {len(run):,} topics, the ranks contradict the "
            "scores; as in ndeval, the ranks are used"
        )
    return run


def format_run_scores(run: RunScores, algorithm: str) -> str:
    """Return the TREC file of float32 scores, whose ranks follow `rank_documents`."""
    rows = [
        (topic, document_id, scores[document_id])
        for topic, scores in run.items()
        for document_id in rank_documents(scores)
    ]
    topics, document_ids, values = zip(*rows, strict=True)
    return format_run(topics, document_ids, np.array(values, np.float32), f"hw3-{algorithm}")


def rank_documents(scores: Mapping[str, float], k: int | None = None) -> list[str]:
    """Return the top `k` ids, or all, by descending score, and by ascending id among ties."""
    ids = sorted(scores, key=scores.__getitem__, reverse=True)
    if k and k < len(ids):  # Only the ids that tie with the top k need the second sort.
        ids = ids[: bisect_right(ids, -scores[ids[k - 1]], key=lambda other: -scores[other])]
    return sorted(ids, key=lambda document_id: (-scores[document_id], document_id))[:k]


def evaluate_run(
    judgments: SubtopicJudgments, run: RunScores, settings: MetricSettings
) -> dict[str, TopicMetrics]:
    """Return the metrics of each topic that is both ranked and judged, in the run's order."""
    return {
        topic: evaluate_topic(judgments[topic], rank_documents(scores, settings.k), settings)
        for topic, scores in run.items()
        if topic in judgments
    }
