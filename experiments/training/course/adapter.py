"""Lets an experiment train through the methods that a student wrote in the course's class."""

import inspect
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import ArrayLike

from experiments.console.log import log_warning
from experiments.data.scaling import Scaling
from experiments.data.validation import as_vector
from experiments.errors import InputError
from experiments.training.batch import Batch
from experiments.training.course.discovery import (
    find_leaf_subclasses,
    find_spellings,
    get_class_source,
    iter_constructor_arguments,
)
from experiments.training.course.ranker import CourseRanker, create_scaled_queries
from experiments.training.learner import Learner, Stage
from experiments.training.model import Model
from experiments.training.part import Part
from experiments.training.ranker import Ranker
from experiments.training.registry import ALIASES
from experiments.training.scorer import Params

TRAINING_HOOKS = ("train_once", "train", "train_with_queries", "score")
STEP_HOOKS = ("compute_lambdas_theano", "train_once")
_global_rng_lock = threading.RLock()


@contextmanager
def _use_as_global_rng(rng: np.random.RandomState) -> Iterator[None]:
    """The course's code shuffles with `np.random`, but each fold needs its own stream."""
    with _global_rng_lock:
        previous_state = np.random.get_state()
        np.random.set_state(rng.get_state())
        try:
            yield
        finally:
            rng.set_state(np.random.get_state())
            np.random.set_state(previous_state)


def _construct_instance(
    course_class: type[CourseRanker], feature_count: int, name: str
) -> CourseRanker:
    """Construct the class. If it takes an algorithm, pass `name` as its source code spells it."""
    spellings = [
        spelling
        for spelling in find_spellings(get_class_source(course_class), name)
        if ALIASES.get(spelling.lower(), spelling.lower()) == name  # `CourseRanker` accepts it.
    ]
    arguments = next(
        iter_constructor_arguments(course_class, feature_count, [*spellings, name]), ()
    )
    if not arguments:
        raise InputError(
            f"expected {course_class.__name__} to take (feature_count, algorithm) or "
            f"(feature_count), got {inspect.signature(course_class)}"
        )
    with _use_as_global_rng(np.random.RandomState(0)):
        return course_class(*arguments)  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class CourseClassRanker(Ranker):
    """A ranker that trains like `course_class(...).train(queries)`."""

    course_class: type[CourseRanker]

    def create_instance(self, input_count: int, rng: np.random.RandomState) -> CourseRanker:
        """Return an instance of the class that has this ranker's settings, for scaled queries."""
        instance = _construct_instance(self.course_class, input_count, self.name)
        instance._configured_ranker, instance._seeded_rng = self, None
        instance._fitted_scaling = Scaling(input_count)
        instance._train_state = self.init_state(rng, input_count)
        return instance

    def create_score_gradient(
        self, input_count: int
    ) -> Callable[[np.ndarray, Batch], ArrayLike] | None:
        """Return the dloss/dscores that the class trains with.

        Args:
            input_count: The number of scaled features.

        Returns:
            A function from one unpadded query's (n,) scores and its batch to (n,) values. None if
            the class overrides `train_once` or `compute_lambdas_theano`, which may do anything.
        """
        instance = self.create_instance(input_count, np.random.RandomState(0))
        if instance._is_overridden(*STEP_HOOKS):
            return None
        if instance._overrides_lambdas():
            return lambda scores, batch: instance.lambda_function(batch.labels, scores)
        return lambda scores, batch: self.compute_score_gradient(scores, batch.labels)

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        instance = self.create_instance(train.scaling.output_count, rng)
        if self.stochastic_scores.score_noise and instance._is_overridden(*STEP_HOOKS):
            raise InputError(
                f"score_noise cannot reach the scores of {self.course_class.__name__}, which "
                f"overrides {' or '.join(STEP_HOOKS)}; override lambda_function instead"
            )
        queries = create_scaled_queries(train)
        epochs = instance.train(queries)
        summary: dict[str, float] | None
        while True:
            with (
                _use_as_global_rng(rng),
                instance._accumulate_batches(),
                instance._apply_weights(queries),
            ):
                if instance._is_overridden("train_with_queries"):
                    summary = instance.train_with_queries(queries, 1) or {}  # type: ignore[func-returns-value]
                elif (summary := next(epochs, None)) is None:
                    return
            has_loss = isinstance(summary, dict) and "train_loss" in summary
            metrics = {"loss": float(summary["train_loss"])} if has_loss else {}
            yield Stage(self.get_params(instance._train_state), metrics)

    def stages(self, train: Part, vali: Part) -> Iterator[Model]:
        models = super().stages(train, vali)
        if self.course_class.score is CourseRanker.score:
            return models
        return (replace(model, scorer=_CourseScorer(self.scorer.name, self)) for model in models)

    @property
    def is_data_parallel(self) -> bool:
        return False

    def get_max_stack_size(self, input_count: int) -> int:
        return 0

    def compute_fingerprint(self) -> str:
        with suppress(OSError, TypeError):
            return super().compute_fingerprint() + inspect.getsource(self.course_class)
        return super().compute_fingerprint() + str(id(self.course_class))


@dataclass(frozen=True)
class _CourseScorer:
    """Scores through the class's overridden `score` method."""

    name: str
    ranker: CourseClassRanker

    def score(self, params: Params, part: Part) -> np.ndarray:
        instance = self.ranker.create_instance(part.scaling.output_count, np.random.RandomState(0))
        instance._train_state = instance._train_state._replace(params=params)
        scores = [
            as_vector(np.ravel(instance.score(query))[: len(query)], "scores")
            for query in create_scaled_queries(part)
        ]
        return np.concatenate(scores).astype(np.float32)


def adapt_to_overrides(
    learner: Learner, course_class: type[CourseRanker], modules: Collection[str]
) -> Learner:
    """Return `learner`, adapted to train through a student's methods if there are any.

    Args:
        learner: The selected learner. Only an unmodified `Ranker` of the registry is adapted.
        course_class: The course's class. It or a subclass may override methods. If there is one
            subclass for each algorithm, each trains the algorithm that it passes to `super()`.
        modules: The names of the modules whose subclasses count.

    Returns:
        A `CourseClassRanker`, or `learner` itself.
    """
    if type(learner) is not Ranker or course_class.rankers.get(learner.name) is not learner:
        return learner
    matches, mismatches = [], []
    for candidate in dict.fromkeys(find_leaf_subclasses(course_class, modules)):
        if candidate is course_class and not any(map(callable, vars(course_class).values())):
            continue
        instance = _construct_instance(candidate, 1, learner.name)
        if instance._is_overridden(*TRAINING_HOOKS) or instance._overrides_lambdas():
            if instance._ranker_name == learner.name:
                matches.append(candidate)
            else:
                mismatches.append(f"{candidate.__name__} trains {instance._ranker_name}")
    if len(matches) > 1:
        names = " and ".join(match.__name__ for match in matches)
        raise InputError(
            f"the classes {names} could each train {learner.name}; let each take no algorithm, "
            'and pass a fixed name, as in super().__init__(feature_count, "ranknet")'
        )
    if not matches:
        if mismatches:
            log_warning(f"{learner.name} runs without your methods: {', '.join(mismatches)}")
        return learner
    log_warning(f"{learner.name} trains through the methods of {matches[0].__name__}")
    settings = {spec.name: getattr(learner, spec.name) for spec in fields(learner)}
    return CourseClassRanker(**settings, course_class=matches[0])
