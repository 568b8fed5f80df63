"""Simulated users: JAX functions from a page and a random key to clicks.

The same code generates logs, and runs inside the compiled step of the online learners.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from experiments.clicks.settings import MAX_PAGE_LENGTH, UserSettings
from experiments.console import options
from experiments.console.options import Options, integer, list_of, number, option
from experiments.errors import InputError, suggest_name
from experiments.training.compiling import jit_with_static_first

_parse_probabilities = list_of(number(0, 1), MAX_PAGE_LENGTH)


class Page(NamedTuple):
    """The n results of one page, from the top."""

    labels: Array  # (n,)
    mask: Array  # (n,): False for the padding at the end of a short page.
    features: Array  # (n, d); d may be 0 unless the user `needs_features`.


@dataclass(frozen=True, kw_only=True)
class User(Options):
    """The base class of simulated users."""

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        """Return (n,) boolean clicks. `top_grade` is the highest possible label."""
        raise NotImplementedError

    @property
    def needs_features(self) -> bool:
        """Whether the clicks depend on `Page.features`."""
        return False


def _interpolate_by_grade(table: tuple[float, ...], relative_grades: Array) -> Array:
    """Interpolate linearly in `table`, whose entries are evenly spaced over [0, 1]."""
    index = jnp.clip(relative_grades, 0, 1) * (len(table) - 1)
    weights = jnp.maximum(1 - abs(index[:, None] - np.arange(len(table))[None]), 0)
    return (weights * np.array(table, np.float32)[None]).sum(axis=1)


@dataclass(frozen=True, kw_only=True)
class CascadeUser(User):
    """Reads downward, and may stop after a click. With `continuation` below 1, this is the DBN."""

    click: tuple[float, ...] = option((0.0, 1.0), _parse_probabilities, "P(click), by grade")
    stop: tuple[float, ...] = option((1.0,), _parse_probabilities, "P(stop | click), by grade")
    continuation: float = option(1.0, number(0, 1), "the probability of continuing otherwise")

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        click_draws, stop_draws, continuation_draws = jax.random.uniform(key, (3, len(page.mask)))
        clicks = page.mask & (
            click_draws < _interpolate_by_grade(self.click, page.labels / top_grade)
        )
        is_satisfied = clicks & (
            stop_draws < _interpolate_by_grade(self.stop, page.labels / top_grade)
        )
        stops = is_satisfied | (continuation_draws >= self.continuation)
        return clicks & (jnp.arange(len(clicks)) <= jnp.argmax(stops.at[-1].set(True)))


@dataclass(frozen=True)
class StandardCascadeUser(User):
    """A cascade from the literature, which defines it for three grades and for five."""

    three_grades: CascadeUser
    five_grades: CascadeUser

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        return (self.three_grades if top_grade <= 2 else self.five_grades)(page, top_grade, key)


@dataclass(frozen=True, kw_only=True)
class PositionBasedUser(User):
    """P(click) = examination[rank]^eta * (noise + (1 - noise) * gain / top gain), as in ULTRA."""

    examination: tuple[float, ...] = option(
        (0.68, 0.61, 0.48, 0.34, 0.28, 0.20, 0.11, 0.10, 0.08, 0.06),
        _parse_probabilities,
        "by rank; the last entry also applies to deeper ranks",
    )
    eta: float = option(1.0, number(), "the strength of the position bias")
    noise: float = option(0.1, number(0, 1), "the attractiveness of grade 0")

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        examination = np.take(self.examination, np.arange(len(page.mask)), mode="clip") ** self.eta
        gains = jnp.minimum((jnp.exp2(page.labels) - 1) / (2**top_grade - 1), 1)
        probabilities = examination * (self.noise + (1 - self.noise) * gains)
        return page.mask & (jax.random.uniform(key, page.mask.shape) < probabilities)


@dataclass(frozen=True, kw_only=True)
class ThresholdUser(User):
    """Examines rank r with probability r^-eta, and clicks if the grade is at least `threshold`."""

    eta: float = option(1.0, number(), "the strength of the position bias")
    threshold: float = option(1.0, number(), "the lowest grade that is clicked")

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        ranks = np.arange(1.0, len(page.mask) + 1)
        is_examined = jax.random.uniform(key, ranks.shape) < ranks**-self.eta
        return page.mask & is_examined & (page.labels >= self.threshold)


@dataclass(frozen=True, kw_only=True)
class CompositeUser(User):
    """Combines the clicks of the users `of`, with `jnp.any` or `jnp.all`."""

    of: tuple[User, ...] = (ThresholdUser(),)
    reduce: Callable[..., Array] = jnp.any

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        return self.reduce(self._sample_components(page, top_grade, key), axis=0)

    @property
    def needs_features(self) -> bool:
        return any(user.needs_features for user in self.of)

    def _sample_components(self, page: Page, top_grade: float, key: Array) -> Array:
        keys = jax.random.split(key, len(self.of))
        return jnp.stack([user(page, top_grade, k) for user, k in zip(self.of, keys, strict=True)])


@dataclass(frozen=True, kw_only=True)
class DiverseUser(CompositeUser):
    """Drops a click on a result whose features are close to those of a kept click above it."""

    quantile: float = option(0.5, number(0, 1), "of the page's Euclidean distances: the threshold")
    needs_features = True

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        distances = jnp.linalg.norm(page.features[:, None] - page.features[None], axis=2)
        pairs = jnp.triu(page.mask[:, None] & page.mask[None], 1)
        threshold = jnp.nanquantile(jnp.where(pairs, distances, jnp.nan), self.quantile)
        is_close = pairs & (distances <= threshold)

        def filter_click(rank: Array, clicks: Array) -> Array:
            return clicks.at[rank].min(~(clicks & is_close[:, rank]).any())

        clicks = super().__call__(page, top_grade, key)
        return lax.fori_loop(0, len(clicks), filter_click, clicks)


@dataclass(frozen=True, kw_only=True)
class MaxClicksUser(CompositeUser):
    """Keeps only the first clicks of a page."""

    most: int = option(1, integer(1, MAX_PAGE_LENGTH), "the maximum number of clicks on a page")

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        clicks = super().__call__(page, top_grade, key)
        return clicks & (clicks.cumsum() <= self.most)


@dataclass(frozen=True, kw_only=True)
class MixtureUser(CompositeUser):
    """Samples one of its users for each page."""

    weights: tuple[float, ...] | None = option(
        None, list_of(number(above=True)), "one for each user (default: equal)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights and len(self.weights) != len(self.of):
            raise InputError(
                f"expected {len(self.of)} weights, one for each user, got {len(self.weights)}"
            )

    def __call__(self, page: Page, top_grade: float, key: Array) -> Array:
        choice_key, key = jax.random.split(key)
        index = jax.random.categorical(choice_key, np.log(self.weights or np.ones(len(self.of))))
        return self._sample_components(page, top_grade, key)[index]


_PERFECT = StandardCascadeUser(
    CascadeUser(click=(0, 0.5, 1), stop=(0,)), CascadeUser(click=(0, 0.2, 0.4, 0.8, 1), stop=(0,))
)
_NAVIGATIONAL = StandardCascadeUser(
    CascadeUser(click=(0.05, 0.5, 0.95), stop=(0.2, 0.5, 0.9)),
    CascadeUser(click=(0.05, 0.3, 0.5, 0.7, 0.95), stop=(0.2, 0.3, 0.5, 0.7, 0.9)),
)
_INFORMATIONAL = StandardCascadeUser(
    CascadeUser(click=(0.4, 0.7, 0.9), stop=(0.1, 0.3, 0.5)),
    CascadeUser(click=(0.4, 0.6, 0.7, 0.8, 0.9), stop=(0.1, 0.2, 0.3, 0.4, 0.5)),
)
USERS: dict[str, User] = {
    "perfect": _PERFECT,
    "navigational": _NAVIGATIONAL,
    "informational": _INFORMATIONAL,
    "cascade": CascadeUser(),
    "position-based": PositionBasedUser(),
    "dbn": CascadeUser(click=(0.1, 0.5, 0.9), stop=(0.1, 0.4, 0.7), continuation=0.9),
    "threshold": ThresholdUser(),
    "diverse": DiverseUser(),
    "max-clicks": MaxClicksUser(),
    "mixture": MixtureUser(of=(_NAVIGATIONAL, _INFORMATIONAL)),
    "all": CompositeUser(reduce=jnp.all),
    "any": CompositeUser(),
}
_ALIASES = {"pbm": "position-based"}  # The name that `fit` uses.


@cache
def get_user(description: str) -> User:
    """Return the user for a parsed `user` option, a name or JSON. Raise if it is invalid."""
    return _create_user(json.loads(description) if description.startswith("{") else description)


def _create_user(description: object) -> User:
    values: dict[str, Any] = (
        dict(description) if isinstance(description, Mapping) else {"name": description}
    )
    if "name" not in values:
        raise InputError("a table that describes a user needs a name")
    name = str(values.pop("name")).lower().replace("_", "-")
    if (user := USERS.get(_ALIASES.get(name, name))) is None:
        hint = suggest_name(name, USERS)
        raise InputError(f"unknown user {name!r}{hint}; choose from {', '.join(USERS)}")
    if isinstance(user, StandardCascadeUser) and values:
        raise InputError(f"the {name} user has no settings; describe a cascade instead")
    components = values.pop("of", None) if isinstance(user, CompositeUser) else None
    options.reject_unused_options(values, {f"the {name} user": user})
    if components is not None:
        components = components if isinstance(components, list) else [components]
        values["of"] = tuple(map(_create_user, components))
    for key, value in values.items():
        if value in ([], (), "", None):
            raise InputError(f"the {name} user's {key} is empty")
    return replace(user, **values)


def resolve_top_grade(settings: UserSettings, labels: np.ndarray) -> UserSettings:
    """Return the user of `settings`, with the maximum of `labels` as the default `top_grade`."""
    top_grade = settings.top_grade or float(labels.max()) or 1.0
    return UserSettings(user=settings.user, top_grade=top_grade)


def sample_clicks(settings: UserSettings, page: Page, key: Array) -> Array:
    """Return one page's (n,) boolean clicks. `settings` comes from `resolve_top_grade`."""
    assert settings.top_grade
    return get_user(settings.user)(page, settings.top_grade, key)


@jit_with_static_first
def sample_batch_clicks(settings: UserSettings, pages: Page, key: Array) -> Array:
    """Like `sample_clicks`, with a leading axis of pages on each array."""
    return jax.vmap(partial(sample_clicks, settings))(pages, jax.random.split(key, len(pages.mask)))
