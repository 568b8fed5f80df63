"""`Learner`: any training method. It yields a model after each epoch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from experiments.console.options import OptionValues, configured, get_option_values
from experiments.data.dataset import QueryDataset
from experiments.data.scaling import Scaling
from experiments.errors import InputError
from experiments.settings.training import LearnerSettings
from experiments.training.early_stopping import BestSoFar, raise_if_diverged
from experiments.training.model import Model
from experiments.training.part import Part
from experiments.training.scorer import Params, ScoringFunction


class Stage(NamedTuple):
    """The parameters and training metrics after one epoch.

    Attributes:
        params: May be a lazy mapping, since few stages are kept.
        metrics: For the model's history. "loss" is the training loss.
        vali_scores: The flat validation scores, if the learner has already computed them.
        choices: Values of the learner's fields that validation selected, apart from the epoch.
            With them, the learner trains the same kind of model without validation data.
        refit: Continues to train `params` on the validation queries too, if this stage is kept.
    """

    params: Params
    metrics: Mapping[str, float] = {}
    vali_scores: np.ndarray | None = None
    choices: Mapping[str, object] = {}
    refit: Callable[[np.random.RandomState], Params] | None = None


@dataclass(frozen=True)
class Learner(LearnerSettings):
    """A training method with its settings. A subclass defines `scorer` and `learn`.

    Attributes:
        name: The algorithm's name.
        smoothing: The half-width of the window over the validation curve; see `BestSoFar`.
        initial_model: The model that `learn` starts from, if any; see `continue_from`.
    """

    name: str
    smoothing: int = field(default=0, kw_only=True)
    initial_model: Model | None = field(default=None, kw_only=True, compare=False)

    uses_validation: ClassVar[bool] = True  # If False, no queries are held out for it.

    if TYPE_CHECKING:

        @property
        def scorer(self) -> ScoringFunction: ...

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        """Train, and yield a `Stage` after each epoch.

        Args:
            train: The training queries.
            vali: The validation queries, only for choosing hyperparameters, and for
                `Stage.refit`. It may be empty.
            rng: The source of all randomness.
        """
        raise NotImplementedError

    def fit_scaling(
        self, dataset: QueryDataset, indices: np.ndarray, feature_count: int
    ) -> Scaling:
        """Return the scaling that this learner needs, fitted to the queries at `indices`."""
        return Scaling.fit(self.scale, dataset, indices, feature_count)

    def with_feature_numbering(self, zero_based: bool) -> Self:
        """Return the learner for data whose features count from 0 or 1, if an option names any."""
        return self

    def get_inherited_options(self, model: Model) -> OptionValues:
        """Return the options that are fixed when training continues from `model`.

        A learner whose `learn` starts from `initial_model` overrides this. The harness then uses
        that model's scaling instead of `fit_scaling`.

        Raises:
            InputError: This learner cannot continue from `model`.
        """
        raise InputError(
            f"{self.name} cannot continue from a saved model; init_model is for lambdamart, "
            "gbrank, recommended and single networks, such as lambdarank"
        )

    def validate_initial_scorer(self, model: Model) -> None:
        """Raise `InputError` unless `model` has the scorer that this learner trains."""
        if model.scorer.name != self.scorer.name:
            raise InputError(
                f"{self.name} trains the scorer {self.scorer.name!r}, but the initial model, "
                f"{model.algo}, has {model.scorer.name!r}"
            )

    def continue_from(self, model: Model, given_options: OptionValues) -> Self:
        """Return a copy that starts from `model`. `given_options` are those that the user set."""
        inherited = {"scale": model.settings.get("scale")} | self.get_inherited_options(model)
        learner = configured(self, inherited)
        expected, actual = get_option_values(learner), get_option_values(self)
        for name in inherited.keys() & expected:
            if given_options.get(name) is not None and actual[name] != expected[name]:
                raise InputError(
                    f"{name} cannot change in continued training: the initial model has "
                    f"{expected[name] or 'none'}, got {actual[name] or 'none'}"
                )
        return replace(learner, initial_model=model)

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        """Raise before training if a dependency is missing, or if the data exceeds a limit."""

    @property
    def is_data_parallel(self) -> bool:
        """Whether `learn` can train in several processes; see `Part.processes`."""
        return False

    def get_max_stack_size(self, input_count: int) -> int:
        """Return how many runs may train as one program, or 0; see `stacking`."""
        return 0

    def compute_fingerprint(self) -> str:
        """Identify what affects training, other than the settings and hw3's own source code."""
        return type(self).__qualname__

    def stages(self, train: Part, vali: Part) -> Iterator[Model]:
        """Train from new parameters, and yield the `Model` after each epoch."""
        rng = np.random.RandomState([self.seed, train.fold] if train.fold else self.seed)
        run_name = f"{self.name}, fold {train.fold}" if train.fold else self.name
        model = Model(self.name, self.scorer, {}, train.scaling, get_option_values(self))
        for epoch, stage in enumerate(self.learn(train, vali, rng), 1):
            training_context = f"{run_name}, epoch {epoch}"
            raise_if_diverged(training_context, *stage.metrics.values())
            train.on_epoch_end()
            model = replace(
                model,
                params=stage.params,
                settings=model.settings | ({"choices": stage.choices} if stage.choices else {}),
                history=(*model.history, stage.metrics),
                training_context=training_context,
                cached_scores=None if stage.vali_scores is None else (vali, stage.vali_scores),
                refit=stage.refit
                and partial(stage.refit, np.random.RandomState([self.seed, epoch])),
            )
            yield model


def finalize_best_model(tracker: BestSoFar[Model], allows_refit: bool = True) -> Model:
    """Return the best model in NumPy arrays, with its epoch and the complete training history."""
    model = tracker.model
    if model.refit and allows_refit:
        model = replace(model, params=model.refit(), settings=model.settings | {"refitted": True})
    params = {name: np.asarray(weights) for name, weights in model.params.items()}
    raise_if_diverged(model.training_context, *params.values())
    return replace(
        model,
        params=params,
        settings={**model.settings, "best_epoch": tracker.epoch, "vali_ndcg": tracker.value},
        history=tracker.latest.history,
        training_context="",
        cached_scores=None,
        refit=None,
    )


class Tested:
    """The result of one fold.

    Args:
        best: The tracker that holds the model with the best validation value.
        test: The test queries.

    Attributes:
        model: The best model.
        scores: (rows,): its scores on `test`.
    """

    __test__ = False  # Otherwise pytest would collect this class.

    def __init__(self, best: BestSoFar[Model], test: Part) -> None:
        self.best, self.test = best, test
        # The runs that select the number of epochs are "tested" on their validation queries.
        is_vali = best.model.cached_scores is not None and best.model.cached_scores[0] is test
        self.model = finalize_best_model(best, allows_refit=not is_vali)
        self.scores = replace(self.model, training_context=best.model.training_context).score(test)
