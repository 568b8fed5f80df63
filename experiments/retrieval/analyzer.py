"""From text to index terms: tokenization, stopword removal and stemming."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer
from bm25s import stopwords

from experiments.errors import InputError, suggest_name
from experiments.similarity.words import split_words

type TermIds = np.ndarray  # (terms,), in the order of a text.


class Analyzer:
    """Maps texts to term ids, and builds the vocabulary.

    Args:
        language: A language of the Snowball stemmers, or "none" to keep every word as it is.

    Attributes:
        vocabulary: The id of each term that `analyze_documents` has seen.
    """

    def __init__(self, language: str) -> None:
        if language not in (languages := [*Stemmer.algorithms(), "none"]):
            raise InputError(
                f"language must be one of {', '.join(languages)}; got {language!r}"
                f"{suggest_name(language, languages)}"
            )
        list_name = "EN_PLUS" if language == "english" else language.upper()
        words = getattr(stopwords, f"STOPWORDS_{list_name}", ())
        self._stopwords = frozenset(split_words(" ".join(words)))
        self._stem_words = list if language == "none" else Stemmer.Stemmer(language).stemWords
        self.vocabulary: dict[str, int] = {}

    def extract_terms(self, text: str) -> list[str]:
        """Return the stems of the words of `text` that are not stopwords."""
        return self._stem_words([word for word in split_words(text) if word not in self._stopwords])

    def analyze_documents(self, texts: list[str]) -> list[TermIds]:
        """Return the term ids of each text, and add new terms to the vocabulary."""
        # Python analyzes only the distinct whitespace-separated tokens, which are few.
        token_lists = pc.utf8_split_whitespace(pa.array(texts, pa.large_string()))
        tokens, vocabulary = token_lists.values.dictionary_encode(), self.vocabulary
        ids_by_token = [
            [vocabulary.setdefault(term, len(vocabulary)) for term in self.extract_terms(token)]
            for token in tokens.dictionary.to_pylist()
        ]
        ids = pa.array(ids_by_token, pa.list_(pa.int32())).take(tokens.indices)
        offsets = ids.offsets.take(token_lists.offsets).to_numpy()
        return np.split(ids.values.to_numpy(), offsets[1:-1])

    def analyze_query(self, text: str) -> TermIds:
        """Return the ids of those terms of `text` that are in the vocabulary."""
        terms = self.extract_terms(text)
        return np.array([self.vocabulary[term] for term in terms if term in self.vocabulary], int)
