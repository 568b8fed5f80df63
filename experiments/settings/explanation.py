"""The settings of `explain`."""

from dataclasses import dataclass

from experiments.console.options import Options, integer, option


@dataclass(frozen=True, kw_only=True)
class ExplanationSettings(Options):
    """The options of sampled Shapley values. A forest's values are exact, and need none."""

    permutations: int = option(
        4, integer(1, 1000), "average N random orders of the features, and their reverses"
    )
    seed: int = option(0, integer(0), "seed of those orders")
