"""Settings as frozen dataclasses. One `option` defines a keyword, a flag and a config key.

Settings can nest: a ranker's scorer or objective may be a settings dataclass too. Nested options
share one flat namespace, which `get_option_values` reads and `configured` updates.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from typing import Any, NamedTuple

from experiments.errors import InputError, suggest_name

type OptionValues = dict[str, Any]  # By option name.


class SearchRange(NamedTuple):
    """A numeric range for `tune` to search."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Option:
    """The metadata of a field that `option` declares."""

    parse: Callable[[Any], Any]
    help: str
    metavar: str
    tune: SearchRange | Sequence[object] | None

    def parse_value(self, name: str, value: object) -> Any:
        """Return the parsed `value`, or raise an `InputError` that names the option."""
        try:
            return self.parse(value)
        except InputError as error:
            raise InputError(f"{name} {error}") from None
        except TypeError, ValueError, OverflowError:
            raise InputError(f"{name} must be {self.parse.__doc__}, got {value!r}") from None


def option[T](
    default: T,
    parse: Callable[[Any], Any],
    help: str,
    metavar: str = "",
    tune: SearchRange | Sequence[object] | None = None,
) -> T:
    """Declare a dataclass field that users can set.

    Args:
        default: The default value. None means "not given", and is never parsed.
        parse: Converts and validates a flag's text, a config value or a Python argument. Its
            docstring completes the error message "NAME must be ...".
        help: The text for `--help`.
        metavar: The flag's placeholder in `--help`.
        tune: The range or the choices that `tune` searches, if any.

    Returns:
        The dataclass field.
    """
    metavar = metavar or {int: "N", float: "X"}.get(type(default), "VALUE")
    return field(default=default, metadata={"option": Option(parse, help, metavar, tune)})


def _make_parser[T](
    description: str, convert: Callable[[Any], T], is_valid: Callable[[T], bool]
) -> Callable[..., T]:
    def parse(value: object) -> T:
        if isinstance(value, bool) or not is_valid(converted := convert(value)):
            raise ValueError
        return converted

    parse.__doc__ = description
    return parse


def integer(minimum: int, maximum: int = 2**32 - 1) -> Callable[..., int]:
    """Return a parser of integers from `minimum` to `maximum`, inclusive."""
    return _make_parser(
        f"an integer from {minimum:,} to {maximum:,}",
        lambda value: int(value) if isinstance(value, str) else operator.index(value),
        lambda value: minimum <= value <= maximum,
    )


def number(
    minimum: float = 0, maximum: float = math.inf, above: bool = False
) -> Callable[..., float]:
    """Return a parser of finite floats in a range. With `above`, `minimum` itself is excluded."""
    upper_bound = f" and at most {maximum:g}" if maximum < math.inf else ""
    return _make_parser(
        f"a finite number {'above' if above else 'of at least'} {minimum:g}{upper_bound}",
        float,
        lambda x: math.isfinite(x) and minimum <= x <= maximum and not (above and x == minimum),
    )


def one_of(*choices: str) -> Callable[..., str]:
    """Return a case-insensitive parser of the lowercase `choices`."""
    return _make_parser(f"one of {', '.join(choices)}", str.lower, choices.__contains__)


def expand_choices(name: str, selected: Sequence[str], choices: Sequence[str]) -> tuple[str, ...]:
    """Return the option `name`'s distinct `selected` values, or all `choices` if one is "all"."""
    if not selected:
        raise InputError(f"{name} must name at least one of {', '.join(choices)}")
    return tuple(choices if "all" in selected else dict.fromkeys(selected))


def list_of[T](
    parse_item: Callable[..., T], max_length: int = 10_000
) -> Callable[..., tuple[T, ...]]:
    """Return a parser that makes a tuple from a list, a single value, or text such as "64,32"."""

    def convert(value: object) -> tuple[T, ...]:
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        return tuple(map(parse_item, value if isinstance(value, Iterable) else [value]))

    description = f"a list in which each item is {parse_item.__doc__}"
    return _make_parser(description, convert, lambda items: len(items) <= max_length)


def text(value: object) -> str:
    """text"""
    if not isinstance(value, str) and not hasattr(value, "__fspath__"):
        raise TypeError
    return str(value)


def boolean(value: object) -> bool:
    """true or false"""
    if value not in (False, True):
        raise ValueError
    return bool(value)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base class of settings dataclasses. Construction parses and validates every option.

    A subclass can list the inherited options and nested settings that it ignores in an attribute
    `unused_options`.
    """

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if "option" in spec.metadata and (value is not None or spec.default is not None):
                parsed = spec.metadata["option"].parse_value(spec.name, value)
                object.__setattr__(self, spec.name, parsed)


def iter_options(settings: object) -> Iterator[tuple[str, Option, Any]]:
    """Yield (name, option, value) for each option of a settings class or instance, recursively."""
    if not is_dataclass(settings):
        return
    unused = getattr(settings, "unused_options", ())
    for spec in fields(settings):
        value = getattr(settings, spec.name, MISSING)
        if "option" in spec.metadata:
            if spec.name not in unused:
                yield spec.name, spec.metadata["option"], value
        elif isinstance(value, Options) and spec.name not in unused:
            yield from iter_options(value)


def get_option_values(settings: object) -> OptionValues:
    """Return the value of every option that `settings` uses, by name."""
    return {name: value for name, _, value in iter_options(settings)}


def configured[T](settings: T, values: Mapping[str, object]) -> T:
    """Return a copy of `settings` with other option values.

    Args:
        settings: A settings dataclass, such as a ranker.
        values: New values by option name. None, and options that `settings` lacks, are ignored.

    Returns:
        The updated copy, with nested settings updated too.
    """
    if not isinstance(settings, Options):
        return settings
    used = get_option_values(settings)
    changes: OptionValues = {}
    for spec in fields(settings):
        if "option" not in spec.metadata:
            if isinstance(nested := getattr(settings, spec.name), Options):
                changes[spec.name] = configured(nested, values)
        elif spec.name in used and values.get(spec.name) is not None:
            changes[spec.name] = values[spec.name]
    return replace(settings, **changes)


def pop_settings[T](settings_class: type[T], values: OptionValues) -> T:
    """Remove the options of `settings_class` from `values`, and return an instance with them."""
    given = {name: values.pop(name) for name in get_option_values(settings_class) if name in values}
    return settings_class(**{name: value for name, value in given.items() if value is not None})


def reject_unused_options(
    values: Mapping[str, object], settings_by_name: Mapping[str, object]
) -> None:
    """Raise `InputError` if `values` sets an option that none of the settings objects uses."""
    used = {name for settings in settings_by_name.values() for name in get_option_values(settings)}
    for name, value in values.items():
        if name not in used and value is not None:
            raise InputError(
                f"{name} is not a setting of {' or '.join(settings_by_name)}"
                f"{suggest_name(name, used)}; the settings are {', '.join(sorted(used))}"
            )
