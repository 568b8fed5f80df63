"""Finds a student's versions of the course's class, and the arguments to construct them with."""

import inspect
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

LAMBDA_METHODS = ("lambda_function", "compute_lambdas_theano")
_SPELLING_PATTERNS = {
    "ranknet": r"rank_?net|pair[_ -]?(?:wise)?",
    "lambdarank": r"lambda_?rank|list[_ -]?(?:wise)?",
}


def can_call(function: Any, argument_count: int) -> bool:
    """Return whether `function` is a callable that accepts that many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * argument_count)
    except TypeError, ValueError:
        return False
    return True


def find_course_classes(module: ModuleType, include_hw3: bool = False) -> list[type]:
    """Return the classes in `module` that have one of `LAMBDA_METHODS`, in definition order.

    Without `include_hw3`, those that it imports from hw3 are left out.
    """
    classes: list[type] = [value for value in vars(module).values() if inspect.isclass(value)]
    return [
        cls
        for cls in dict.fromkeys(classes)
        if any(hasattr(cls, name) for name in LAMBDA_METHODS)
        and (include_hw3 or cls.__module__.partition(".")[0] not in ("hw3", "experiments"))
    ]


def find_leaf_subclasses(base: type, module_names: Collection[str]) -> list[type]:
    """Return the most derived subclasses of `base` in those modules, or `[base]` if none exists."""
    subclasses: list[type] = base.__subclasses__()
    subclasses = [cls for cls in subclasses if cls.__module__ in module_names]
    leaves = [leaf for cls in subclasses for leaf in find_leaf_subclasses(cls, module_names)]
    return leaves or [base]


def get_class_source(cls: type) -> str:
    """Return the source code of `cls`, preceded by the string constants that it refers to."""
    source = ""
    with suppress(OSError, TypeError):  # A class from an interactive session has no source.
        source = inspect.getsource(cls)
    module_globals = vars(sys.modules[cls.__module__])
    constants = [module_globals.get(name) for name in re.findall(r"\b[A-Z_]+\b", source)]
    return "".join(f"{value!r}\n" for value in constants if isinstance(value, str)) + source


def find_spellings(source: str, algorithm: str) -> list[str]:
    """Return the string literals in `source` that name `algorithm`: "PairWise" names "ranknet"."""
    pattern = _SPELLING_PATTERNS.get(algorithm, re.escape(algorithm))
    return re.findall(rf"""["']({pattern})["']""", source, re.IGNORECASE)


def iter_constructor_arguments(
    cls: type, feature_count: int, algorithm_names: Iterable[object]
) -> Iterator[tuple[object, ...]]:
    """Yield the positional arguments that the signature of `cls` accepts, the most specific first.

    Args:
        cls: A version of the course's class.
        feature_count: It is the first argument, unless the second parameter is named for it.
        algorithm_names: The values to try as the algorithm.

    Yields:
        `feature_count` with each name, then `feature_count` alone, and then no argument.
    """
    constructor = cls.__init__  # type: ignore[misc]
    if constructor is object.__init__:
        yield ()
        return
    parameter_names = list(inspect.signature(constructor).parameters)[1:]  # Without `self`.
    is_algorithm_first = len(parameter_names) > 1 and "feature" in parameter_names[1]
    pairs = [
        (name, feature_count) if is_algorithm_first else (feature_count, name)
        for name in dict.fromkeys(algorithm_names)
    ]
    for arguments in (*pairs, (feature_count,), ()):
        if can_call(constructor, 1 + len(arguments)):
            yield arguments
