"""Synthetic search results, which are used when no data is given."""

import numpy as np

from experiments.diversity.ambient import ResultList, SearchResult
from experiments.diversity.judgments import SubtopicJudgments

TOPIC_COUNT, RESULT_COUNT, SUBTOPIC_COUNT = 30, 32, 4
# A result belongs to one of five clusters: the four subtopics, and then the irrelevant results.
CLUSTER_PROBABILITIES = (0.4, 0.2, 0.1, 0.1, 0.2)
VOCABULARY_SIZES = (12, 12, 12, 12, 200)
SYLLABLES = [consonant + vowel for consonant in "bdklmnprst" for vowel in "aeiou"]


def generate_results() -> tuple[dict[str, ResultList], SubtopicJudgments]:
    """Return each topic's list, and the judgments. The order favors the first subtopics."""
    rng = np.random.RandomState(0)

    def draw_words(count: int) -> list[str]:
        return ["".join(syllables) for syllables in rng.choice(SYLLABLES, (count, 3))]

    result_lists: dict[str, ResultList] = {}
    judgments: SubtopicJudgments = {}
    for topic in map(str, range(1, TOPIC_COUNT + 1)):
        [query], vocabularies = draw_words(1), list(map(draw_words, VOCABULARY_SIZES))
        clusters = rng.choice(len(vocabularies), RESULT_COUNT, p=CLUSTER_PROBABILITIES)
        clusters = clusters[np.argsort(clusters + rng.normal(0, 1.5, RESULT_COUNT))]
        result_lists[topic], judgments[topic] = ResultList(query, []), {}
        for rank, cluster in enumerate(clusters, 1):
            words = rng.permutation([*rng.choice(vocabularies[cluster], 5), *draw_words(5)])
            title, snippet = " ".join([query, *words[:3]]), " ".join(words[3:])
            result = SearchResult(f"{topic}.{rank}", "", title, snippet)
            result_lists[topic].results.append(result)
            if cluster < SUBTOPIC_COUNT:
                judgments[topic][result.id] = {str(cluster + 1)}
    return result_lists, judgments
