"""`Collection`: folds of topics with subtopic judgments, from ranked texts or rows of features."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from experiments.console.options import get_option_values
from experiments.data.dataset import QueryDataset
from experiments.data.folds import FoldedDataset, create_folds
from experiments.diversity import ambient, synthetic
from experiments.diversity.ambient import ResultList
from experiments.diversity.judgments import (
    SubtopicJudgments,
    describe_topic_mismatches,
    list_subtopics,
    read_judgments,
)
from experiments.diversity.runs import RunScores, create_run_scores
from experiments.diversity.text_features import create_text_dataset
from experiments.errors import InputError
from experiments.harness.runs import AlgorithmResult
from experiments.harness.synthetic import parse_fold
from experiments.io.entries import validate_unique_documents
from experiments.io.folds import load_folds
from experiments.io.ids import escape_ids
from experiments.io.settings import ReadSettings

QRELS_FILE = "subtopics.qrels"
MAX_SUBTOPICS = 256  # For one topic.
COVERAGE = "coverage"  # The key in the dataset's `extras`.


@dataclass(frozen=True)
class Collection:
    """The data of a cross-validation. Topic and document ids are formatted as in a TREC file.

    Attributes:
        folds: Each query is a topic. In its dataset, `extras[COVERAGE]` is (rows, m): whether a row
            covers its own topic's m-th subtopic. A label is 0 for a row without subtopics, and
            otherwise identifies its set of them, so that the harness can find topics with pairs.
        document_ids: (rows,) text objects.
        judgments: All judgments, including those of documents that the lists lack.
        result_lists: The texts by topic, if the rows were computed from texts.
        descriptions: The subtopics' descriptions by TOPIC.SUBTOPIC, if the data has them.
    """

    folds: FoldedDataset
    document_ids: np.ndarray
    judgments: SubtopicJudgments
    result_lists: Mapping[str, ResultList] = field(default_factory=dict)
    descriptions: Mapping[str, str] = field(default_factory=dict)

    def list_test_topics(self) -> list[str]:
        """Return the test topics of all folds."""
        return [topic for fold in self.folds.splits for topic in self.folds.get_qids(fold, "test")]

    def group_scores(self, indices: np.ndarray, scores: np.ndarray) -> RunScores:
        """Return the run of the topics at `indices` in the dataset, from their (rows,) `scores`."""
        dataset = self.folds.dataset
        topics = [dataset.qids[index] for index in indices]
        document_ids = self.document_ids[dataset.get_rows(indices)].tolist()
        return create_run_scores(topics, dataset.lengths[indices], document_ids, scores)

    def collect_test_scores(self, result: AlgorithmResult) -> RunScores:
        """Return one algorithm's run over the test topics of all folds."""
        scores: RunScores = {}
        for run in result.first_seed_runs:
            assert run.scores is not None
            scores |= self.group_scores(self.folds.splits[run.fold]["test"].indices, run.scores)
        return scores


def load_collection(
    data: str | None = None,
    qrels: str | None = None,
    fold: int | str = "all",
    read_settings: ReadSettings | None = None,
) -> Collection:
    """Load the topics and their judgments.

    Args:
        data: A directory of ranked texts, or any source of `load_folds`, whose own labels are not
            used. By default, synthetic texts.
        qrels: The subtopic qrels. By default, `QRELS_FILE` in `data`, or else STRel.txt.
        fold: A fold's number, or "all".
        read_settings: Only for rows of features.

    Returns:
        The collection.
    """
    fold_number, read_settings = parse_fold(fold), read_settings or ReadSettings()
    if data is None:
        if qrels:
            raise InputError("qrels needs --data, the lists that it judges")
        reject_read_options(read_settings)
        result_lists, judgments = synthetic.generate_results()
        dataset = create_text_dataset(result_lists)
        folds = create_folds("synthetic", dataset, fold_number, synthetic=True)
        return replace(_create_collection(folds, judgments), result_lists=result_lists)
    directory = Path(data).expanduser()
    directory.stat()  # Raises FileNotFoundError, which is clearer than the errors below.
    qrels_path = qrels or ambient.find_file(directory, QRELS_FILE)
    if contains_texts(data):
        reject_read_options(read_settings)
        judgments = read_judgments(qrels_path) if qrels_path else ambient.read_judgments(directory)
        result_lists = ambient.read_result_lists(directory)
        folds = create_folds(data, create_text_dataset(result_lists), fold_number)
        collection = _create_collection(folds, judgments)
        descriptions = ambient.read_descriptions(directory)
        return replace(collection, result_lists=result_lists, descriptions=descriptions)
    if not qrels_path:
        raise InputError(
            f"{data}: has neither {QRELS_FILE} nor ranked texts (results.txt and STRel.txt); "
            "name the subtopic judgments with --qrels"
        )
    judgments = read_judgments(qrels_path)
    options = get_option_values(read_settings) | {"negative_labels": "irrelevant"}  # TREC spam: -2
    return _create_collection(
        load_folds(data, fold_number, keep_comments=True, **options), judgments
    )


def contains_texts(data: str) -> bool:
    """Return whether `data` is a directory of ranked texts."""
    directory = Path(data).expanduser()
    return any(ambient.find_file(directory, name) for name in ("results.txt", "STRel.txt"))


def reject_read_options(settings: ReadSettings) -> None:
    """Raise `InputError` if any option is set, since none applies to ranked texts."""
    if names := [name for name, value in get_option_values(settings).items() if value]:
        raise InputError(f"{names[0]} is an option for rows of features, not for ranked texts")


def _create_collection(folds: FoldedDataset, judgments: SubtopicJudgments) -> Collection:
    """Replace the dataset's labels by those that `judgments` give."""
    dataset = replace(folds.dataset, qids=escape_ids(list(folds.dataset.qids)))
    document_ids = escape_ids(dataset.get_document_ids())
    coverage = _compute_coverage(dataset, document_ids, judgments)
    is_relevant = coverage.any(axis=1)
    if not is_relevant.any():
        describe_topic_mismatches(judgments, dataset.qids)  # Raises if the topic ids differ.
        raise InputError(
            f"{folds.name}: the judgments give none of its documents a subtopic; they must use its "
            f"ids, such as {document_ids[0]!r} (in a LETOR file, the comment `# docid = ID` on "
            "each row)"
        )
    labels = np.zeros(dataset.row_count, np.float32)
    labels[is_relevant] = 1 + np.unique(coverage[is_relevant], axis=0, return_inverse=True)[1]
    dataset = replace(dataset, labels=labels, extras={COVERAGE: coverage})
    return Collection(replace(folds, dataset=dataset), np.array(document_ids, object), judgments)


def _compute_coverage(
    dataset: QueryDataset, document_ids: list[str], judgments: SubtopicJudgments
) -> np.ndarray:
    columns_by_topic = {}
    for topic, relevant in judgments.items():
        if len(subtopics := list_subtopics(relevant)) > MAX_SUBTOPICS:
            raise InputError(f"topic {topic} has more than {MAX_SUBTOPICS} subtopics")
        columns_by_topic[topic] = {subtopic: column for column, subtopic in enumerate(subtopics)}
    column_count = max(map(len, columns_by_topic.values()), default=0)
    coverage = np.zeros((dataset.row_count, column_count), bool)
    for index, topic in enumerate(dataset.qids):
        rows, relevant = dataset.get_row_slice(index), judgments.get(topic, {})
        validate_unique_documents("the data", topic, document_ids[rows])
        for row, document_id in enumerate(document_ids[rows], rows.start):
            for subtopic in relevant.get(document_id, ()):
                coverage[row, columns_by_topic[topic][subtopic]] = True
    return coverage
