"""`Measure`: a ranking metric and its cutoff, as `--measure` names them."""

import re
from typing import NamedTuple

import numpy as np

from experiments.metrics.ranking import Ranking

DEFAULT_CUTOFF = 10
TITLES = {
    "ndcg": "NDCG",
    "map": "MAP",
    "mrr": "MRR",
    "precision": "P",
    "recall": "Recall",
    "err": "ERR",
}
UNTRUNCATED_FAMILIES = ("map", "mrr")  # Without a cutoff, these cover the entire list.
_ABBREVIATIONS = {"ap": "map", "rr": "mrr", "p": "precision", "r": "recall"}


class Measure(NamedTuple):
    """A key of `TITLES`, and a cutoff. `str` gives its name as an option, such as "ndcg@5"."""

    family: str
    cutoff: int | None = None

    @classmethod
    def parse(cls, name: str) -> Measure:
        """Parse a name such as "map" or "NDCG@5". Raise `ValueError` if it is not a measure."""
        if not (match := re.fullmatch(r"([a-z]+)(?:@([1-9][0-9]{0,8}))?", str.lower(name))):
            raise ValueError(name)
        if (family := _ABBREVIATIONS.get(match[1], match[1])) not in TITLES:
            raise ValueError(name)
        return cls(family, int(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return f"{self.family}@{self.cutoff}" if self.cutoff else self.family

    def resolve_cutoff(self, default: int = DEFAULT_CUTOFF) -> Measure:
        """Return this measure with the cutoff `default`, if it needs one and has none."""
        needs_cutoff = not self.cutoff and self.family not in UNTRUNCATED_FAMILIES
        return Measure(self.family, default) if needs_cutoff else self

    @property
    def title(self) -> str:
        """The name in results, such as "NDCG@5"."""
        return TITLES[self.family] + (f"@{self.cutoff}" if self.cutoff else "")

    def compute(self, ranking: Ranking, max_label: float | None = None) -> np.ndarray:
        """Return the (queries,) values of `ranking`. `max_label` is that of `Ranking.err`."""
        k = self.cutoff or DEFAULT_CUTOFF
        match self.family:
            case "map":
                return ranking.average_precision(self.cutoff)
            case "mrr":
                return ranking.reciprocal_rank(self.cutoff)
            case "precision":
                return ranking.precision(k)
            case "recall":
                return ranking.recall(k)
            case "err":
                return ranking.err(k, max_label)
        return ranking.ndcg(k)


def parse_measure_name(value: str) -> str:
    """ndcg, map, mrr, precision, recall or err, with an optional cutoff as in ndcg@5"""
    return str(Measure.parse(value))
