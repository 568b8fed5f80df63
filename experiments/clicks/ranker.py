"""`ClickRanker`: the base class of the networks that learn from clicks."""

import hashlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self, cast

import hw3
from experiments.training import Ranker

BASE_RANKER = cast(Ranker, hw3.RANKERS["lambdarank"])


@dataclass(frozen=True, kw_only=True)
class ClickRanker(Ranker):
    """A ranker that takes its network, update rule and defaults from hw3.py's LambdaRank."""

    @classmethod
    def from_base_ranker(cls, name: str, **overrides: Any) -> Self:
        """Return a ranker called `name` with the fields of `BASE_RANKER`, except `overrides`."""
        inherited = {f.name: getattr(BASE_RANKER, f.name) for f in fields(Ranker) if f.kw_only}
        return cls(name, **inherited | overrides)

    def compute_fingerprint(self) -> str:
        """Digest this package's source, since the step cannot be traced without a log or a user."""
        paths = sorted(Path(__file__).parent.glob("*.py"))
        return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
