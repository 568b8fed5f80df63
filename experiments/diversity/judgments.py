"""Subtopic judgments: which subtopics each relevant document covers."""

from collections.abc import Collection

from experiments.errors import InputError, format_names
from experiments.io.trec import read_qrels
from experiments.storage.atomic import FilePath

# By topic and document id. A judged topic with no relevant document has an empty entry.
type SubtopicJudgments = dict[str, dict[str, set[str]]]


def read_judgments(path: FilePath) -> SubtopicJudgments:
    """Read TREC subtopic qrels. Any label above 0 means that the document covers the subtopic."""
    qrels = read_qrels(path, keep_subtopics=True)
    judgments: SubtopicJudgments = {}
    for topic, rows in qrels.iter_queries():
        rows = rows[qrels.values[rows] > 0]
        subtopics = map(bytes.decode, qrels.extras["SUBTOPIC"][rows].tolist())
        relevant = judgments[topic] = {}
        for document_id, subtopic in zip(qrels.decode_document_ids(rows), subtopics, strict=True):
            relevant.setdefault(document_id, set()).add(subtopic)
    return judgments


def list_subtopics(relevant: dict[str, set[str]]) -> list[str]:
    """Return the sorted subtopics that any of one topic's `relevant` documents covers."""
    return sorted(set().union(*relevant.values()))


def describe_topic_mismatches(
    judgments: SubtopicJudgments, ranked_topics: Collection[str]
) -> list[str]:
    """Return warnings about the topics that a mean omits, or counts as 0.

    Raises:
        InputError: None of `ranked_topics` is judged.
    """
    shared = [topic for topic in ranked_topics if topic in judgments]
    if not shared:
        raise InputError(
            f"none of the ranked topics ({_format_topics(ranked_topics)}) is among the judged ones "
            f"({_format_topics(judgments)})"
        )
    unjudged = [topic for topic in ranked_topics if topic not in judgments]
    ranked = set(ranked_topics)
    unranked = [topic for topic in judgments if topic not in ranked]
    without_subtopics = [topic for topic in shared if not judgments[topic]]
    topics_by_reason = {
        "ranked but not judged, so left out of the mean": unjudged,
        "judged but not ranked, so left out of the mean": unranked,
        "no document covers a subtopic, so counted as 0": without_subtopics,
    }
    warnings = [
        f"{reason}: {_format_topics(topics)}"
        for reason, topics in topics_by_reason.items()
        if topics
    ]
    if all(len(list_subtopics(judgments[topic])) < 2 for topic in shared):
        warnings.append("no topic has two subtopics; do the judgments name them in column 2?")
    return warnings


def _format_topics(topics: Collection[str]) -> str:
    return f"topic{'s' * (len(topics) != 1)} {format_names(list(topics), 3)}"
