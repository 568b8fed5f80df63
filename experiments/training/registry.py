"""Resolves algorithm names to learners, and applies their options."""

from collections.abc import Mapping, Sequence

from experiments.console.options import (
    OptionValues,
    configured,
    get_option_values,
    reject_unused_options,
)
from experiments.errors import InputError, suggest_name
from experiments.training.learner import Learner
from experiments.training.model import Model

DEFAULT_ALGORITHM = "lambdarank"
ALIASES = {"all": "pointwise,ranknet,lambdarank", "pairwise": "ranknet", "listwise": "lambdarank"}

type Algorithm = str | Learner | Sequence[str | Learner] | None
type LearnerRegistry = Mapping[str, Learner]


def select_learners(registry: LearnerRegistry, algorithm: Algorithm) -> list[Learner]:
    """Return the learners for a case-insensitive name, "a,b", a learner, or a list of those."""
    if isinstance(algorithm, Learner):
        return [algorithm]
    if isinstance(algorithm, list | tuple):
        selected: dict[str, Learner] = {}
        for item in algorithm:
            for learner in select_learners(registry, item):
                if selected.setdefault(learner.name, learner) != learner:
                    raise InputError(f"two different rankers are named {learner.name!r}")
        if not selected:
            raise InputError("name at least one algorithm")
        return list(selected.values())
    if not isinstance(algorithm, str | None):
        raise InputError(
            f"expected an algorithm's name, got {algorithm!r}; wrap a custom function with "
            "hw3.from_loss or hw3.from_lambdas"
        )
    name = DEFAULT_ALGORITHM if algorithm is None else algorithm.strip().lower()
    name = ALIASES.get(name, name)
    if "," in name:
        return select_learners(registry, [item for item in name.split(",") if item.strip()])
    if name not in registry:
        known_names = [*registry, *ALIASES]
        choices = ", ".join(known for known in known_names if "+" not in known)
        hint = suggest_name(name, known_names)
        raise InputError(f"unknown algorithm {algorithm!r}{hint}; choose from {choices}")
    return [registry[name]]


def configure_learners(
    selected: LearnerRegistry, options: OptionValues, initial_model: Model | None = None
) -> list[Learner]:
    """Return the `selected` learners with `options`, continuing from `initial_model` if given."""
    for name, learner in selected.items():  # Unlike other options, a constraint must hold for all.
        if options.get("monotone") and "monotone" not in get_option_values(learner):
            raise InputError(
                f"{name} cannot guarantee monotone constraints; use lambdamart or gbrank"
            )
    reject_unused_options(options, selected)
    learners = [configured(learner, options) for learner in selected.values()]
    if initial_model:
        return [learner.continue_from(initial_model, options) for learner in learners]
    return learners


def select_learner(registry: LearnerRegistry, algorithm: Algorithm) -> Learner:
    """Like `select_learners`, for exactly one algorithm."""
    learner, *others = select_learners(registry, algorithm)
    if others:
        raise InputError(f"one model takes one algorithm, got {algorithm!r}")
    return learner
