"""`CourseInstance`: one interface to an object of a student's class, whatever it inherits from."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from experiments.training.course.discovery import (
    LAMBDA_METHODS,
    can_call,
    find_course_classes,
    find_spellings,
    iter_constructor_arguments,
)
from experiments.training.course.padding import strip_padding
from query import Queries, Query

if TYPE_CHECKING:
    from experiments.training.ranker import Ranker

# The constructor arguments that may select an algorithm: its name, its family, or its number.
ALGORITHM_NAMES = {
    "ranknet": ("ranknet", "pairwise", 1, 2),
    "lambdarank": ("lambdarank", "listwise", 2, 3),
}

type LambdaFunction = Callable[[np.ndarray, np.ndarray], ArrayLike]  # (labels, scores) -> lambdas


class LambdaSource(NamedTuple):
    """One way to obtain an instance's lambdas.

    Attributes:
        function: Maps one query's (n,) labels and scores to its (n,) lambdas.
        method_names: Training uses these lambdas only if it calls one of these methods. With no
            names, it always uses them.
        is_jitted: Whether `function` calls the ranker's jitted `lambdas`.
    """

    function: LambdaFunction
    method_names: tuple[str, ...] = ()
    is_jitted: bool = False


@dataclass(frozen=True)
class CourseInstance:
    """An object of a student's class, which need not inherit from `CourseRanker`.

    Attributes:
        model: The object.
        feature_count: The number of features that it was constructed for.
        has_source_spelling: Whether its constructor received an algorithm name that occurs in the
            student's source code, as opposed to a guess.
    """

    model: Any
    feature_count: int
    has_source_spelling: bool = False

    @property
    def ranker(self) -> Ranker | None:
        """The ranker that it trains, or None if it does not inherit from `CourseRanker`."""
        # `isinstance` would have to import JAX.
        return self.model._ranker if hasattr(self.model, "_overrides_lambdas") else None

    @property
    def uses_ranker_lambdas(self) -> bool:
        """Whether its lambdas come from a function such as `ranknet`, and not from a method."""
        return self.ranker is not None and not self.model._overrides_lambdas()

    @property
    def uses_jitted_lambdas(self) -> bool:
        """Whether its lambdas come from a function under `jax.jit`, which receives padding."""
        ranker = self.ranker
        if ranker is None or not self.uses_ranker_lambdas:
            return False
        return ranker.objective is None and not ranker.has_python_lambdas

    def defines_method(self, method_name: str, argument_count: int) -> bool:
        """Return whether the student wrote that method, and it accepts that many arguments."""
        is_inherited = self.ranker is not None and not self.model._is_overridden(method_name)
        return not is_inherited and self._has_method(method_name, argument_count)

    def iter_lambda_sources(self) -> Iterator[LambdaSource]:
        """Yield each way to obtain its lambdas. More than one method may select the algorithm."""
        if self.defines_method("compute_lambdas_theano", 2):
            function = partial(self._call_with_fixed_scores, _call_compute_lambdas)
            yield LambdaSource(function, LAMBDA_METHODS)
        if self.ranker is not None and self.uses_ranker_lambdas:
            if self.ranker.has_python_lambdas:
                yield LambdaSource(self.compute_unpadded_lambdas)
            else:
                yield LambdaSource(self._call_directly, is_jitted=self.uses_jitted_lambdas)
        elif self.defines_method("lambda_function", 2):
            yield LambdaSource(self._call_directly, LAMBDA_METHODS)
        has_iter_funcs = "iter_funcs" in vars(self.model)
        if self.has_source_spelling and self.defines_method("train_once", 3) and has_iter_funcs:
            yield LambdaSource(partial(self._call_with_fixed_scores, _capture_training_lambdas))

    def compute_unpadded_lambdas(self, labels: np.ndarray, scores: np.ndarray) -> ArrayLike:
        """Call its ranker's `lambdas` on (n,) arrays, without padding or validation."""
        from experiments.training.batch import Batch  # It imports JAX.

        return self.model._ranker.lambdas(scores, Batch.from_query(labels))

    def compute_padded_lambdas(
        self, labels: np.ndarray, scores: np.ndarray, padding_score: float = 0, length: int = 0
    ) -> np.ndarray:
        """Call its ranker's `lambdas` on (n,) arrays, padded to `length` or to their bucket."""
        from experiments.training.batch import Batch, pad_to_bucket  # It imports JAX.

        padded_scores, batch = pad_to_bucket((scores, Batch.from_query(labels)), length)
        padded_scores = np.where(batch.mask, padded_scores, np.float32(padding_score))
        return np.ravel(self.model._ranker.lambdas(padded_scores, batch))[: len(labels)]

    def score_query(self, query: Query) -> np.ndarray:
        """Return its (n,) scores for `query`."""
        return np.ravel(self.model.score(query))[: len(query)]

    def find_epoch_function(self) -> Callable[[Queries], None] | None:
        """Return a function that trains for one epoch; None if it cannot both train and score.

        It calls the outermost training method that takes the course's arguments. The inherited
        loop over the queries is skipped: it is slow to compile, and not the student's work.
        """
        if not self._has_method("score", 1):
            return None
        has_custom_loop = self.ranker is None or self.model._is_overridden(
            "train_with_queries", "train"
        )
        if has_custom_loop and self._has_method("train_with_queries", 2):
            return lambda queries: self.model.train_with_queries(queries, 1)
        return self._train_once_per_query if self._has_method("train_once", 3) else None

    @contextmanager
    def track_calls(self, method_names: Sequence[str]) -> Iterator[set[str]]:
        """Yield a set that receives the name of each of those methods that the block calls."""
        called_names: set[str] = set()

        def record_call(name: str, method: Callable, /, *args: object, **kwargs: object) -> object:
            called_names.add(name)
            return method(*args, **kwargs)

        attributes = vars(self.model)
        names = [name for name in method_names if hasattr(self.model, name)]
        previous_attributes = {name: attributes[name] for name in names if name in attributes}
        for name in names:
            attributes[name] = partial(record_call, name, getattr(self.model, name))
        try:
            yield called_names
        finally:
            for name in names:
                attributes.pop(name, None)
            attributes |= previous_attributes

    def _has_method(self, name: str, argument_count: int) -> bool:
        return can_call(getattr(self.model, name, None), argument_count)

    def _train_once_per_query(self, queries: Queries) -> None:
        for query in queries:
            self.model.train_once(query.get_feature_vectors(), query, query.get_labels())

    def _call_directly(self, labels: np.ndarray, scores: np.ndarray) -> ArrayLike:
        return _strip_lambda_padding(self.model.lambda_function(labels, scores), len(labels))

    def _call_with_fixed_scores(
        self, get_lambdas: Callable[[Any, Query], ArrayLike], labels: np.ndarray, scores: np.ndarray
    ) -> ArrayLike:
        """Call `get_lambdas` on a copy of the model whose network returns `scores`."""
        model = copy.copy(self.model)
        model.score = lambda query: scores[:, None]
        model.iter_funcs = {"out": model.score}
        query = Query("1", np.zeros((len(labels), self.feature_count), np.float32), labels)
        return _strip_lambda_padding(get_lambdas(model, query), len(labels))


def create_instances(
    module: ModuleType, source: str, algorithm: str, feature_count: int
) -> tuple[list[CourseInstance], list[BaseException]]:
    """Construct each of a module's classes with each name for an algorithm, and with no name.

    Args:
        module: The student's module.
        source: Its source code, which may have other spellings of the algorithm's name.
        algorithm: "ranknet" or "lambdarank".
        feature_count: The number of features to construct for.

    Returns:
        The instances, and the exceptions that constructors raised.
    """
    spellings = find_spellings(source, algorithm)
    names = [*spellings, *ALGORITHM_NAMES[algorithm]]
    instances: list[CourseInstance] = []
    errors: list[BaseException] = []
    for cls in find_course_classes(module):
        for arguments in iter_constructor_arguments(cls, feature_count, names):
            np.random.seed(0)
            try:
                model = cls(*arguments)
            except (Exception, SystemExit) as error:  # Usually, it rejects this name.
                errors.append(error)
                continue
            has_source_spelling = any(argument in spellings for argument in arguments)
            instances.append(CourseInstance(model, feature_count, has_source_spelling))
            inherits_constructor = cls.__init__.__module__ != module.__name__  # type: ignore[misc]
            if instances[-1].uses_ranker_lambdas and inherits_constructor:
                break  # Every name selects the same ranker.
    if any(
        instance.ranker and instance.ranker.name == algorithm and not instance.uses_ranker_lambdas
        for instance in instances
    ):  # An overriding method is what trains, so the ranker's function does not count.
        instances = [instance for instance in instances if not instance.uses_ranker_lambdas]
    return instances, errors


def _call_compute_lambdas(model: Any, query: Query) -> ArrayLike:
    return model.compute_lambdas_theano(query, query.get_labels())


def _capture_training_lambdas(model: Any, query: Query) -> Any:
    """Return the lambdas that `train_once` passes to iter_funcs["train"], or None."""
    captured = None

    def capture_lambdas(rows: ArrayLike, lambdas: ArrayLike) -> float:
        nonlocal captured
        captured = lambdas
        return 0.0

    model.iter_funcs["train"] = capture_lambdas
    model.train_once(query.get_feature_vectors(), query, query.get_labels())
    return captured


def _strip_lambda_padding(lambdas: ArrayLike, length: int) -> ArrayLike:
    """A value that is not an array is returned unchanged, for the caller to report."""
    is_array = isinstance(lambdas, np.ndarray) and lambdas.ndim > 0
    return strip_padding(np.asarray(lambdas), length) if is_array else lambdas
