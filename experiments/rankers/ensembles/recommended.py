"""`recommended`: several kinds of model, weighted on validation. Defaults depend on the data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise

import numpy as np
import optax

from experiments.console.options import OptionValues
from experiments.errors import InputError
from experiments.rankers.ensembles import weighting
from experiments.rankers.ensembles.members import (
    BATCH_ROWS,
    MemberRanker,
    compute_member_gradients,
    compute_normalized_gains,
    compute_sample_lengths,
)
from experiments.rankers.ensembles.mixture import (
    COEFFICIENTS,
    HOMEWORK_PREFIX,
    PLAIN_PREFIX,
    MixtureScorer,
    add_prefix,
    create_mixture_scorer,
    list_members,
    split_params,
)
from experiments.rankers.losses.ensemble import ensemble_loss
from experiments.rankers.networks.encoding import count_encoded_inputs, fit_encoding
from experiments.rankers.networks.ensemble import EnsembleInitializer, get_hidden_sizes
from experiments.settings.rankers import MEMBER_COUNT, EnsembleSettings
from experiments.training import Learner, Model, Params, Part, Ranker, Scorer, Stage, State
from experiments.training.batch import get_bucket_length
from experiments.training.ranker import MAX_ACTIVATIONS, MAX_WEIGHTS
from experiments.training.scorer import ScoringFunction
from experiments.training.stacking import get_stack_size

MAX_EPOCHS, PATIENCE, SMOOTHING = 25, 3, 1
PRIOR_WEIGHTS = {"regularized": 3, "plain": 3, "additive": 1, "homework": 1, "ridge": 1}

# These apply up to SMALL_ROW_COUNT rows in an epoch, and decrease above it.
SMALL_ROW_COUNT = 50_000
REGULARIZATION = 0.3  # The dropout rate, the noise and the weight decay.
WARMUP_EPOCHS = 10  # Not reported, because a small validation set may select an undertrained model.
REFIT_EPOCHS = 4

SMALL_HIDDEN, LARGE_HIDDEN = (64, 32), (128, 64)  # Large from twice SMALL_ROW_COUNT dense rows.
MAX_REFIT_CELLS = 2**25  # A part with the rows of two files needs a copy of their features.

# Data is abundant from this many training queries, if a network has at most two weights for each.
# Runs then vary so little that an ensemble and long training gain almost nothing.
ABUNDANT_QUERY_COUNT, ABUNDANT_WEIGHTS_PER_QUERY = 20_000, 2
PLATEAU_EPOCHS, PLATEAU_GAIN = 2, 5e-4


@dataclass(frozen=True, kw_only=True)
class Recommended(Learner, EnsembleSettings):
    """Trains the members of `mixture`, and weights them after each epoch; see `weighting`.

    Attributes:
        update: Applies a gradient to the state; see `Ranker`.
        homework_scorer: The network of hw3.py, which is one of the members.
        homework_hidden: Its hidden sizes.
        coefficients: The factors of the members' scores, if an earlier run has selected them.
    """

    update: Callable[[Ranker, State, Params], State]
    homework_scorer: Scorer
    homework_hidden: tuple[int, ...]
    coefficients: tuple[float, ...] = ()

    @property
    def mixture_scorer(self) -> MixtureScorer:
        """The weighted sum of the members."""
        return create_mixture_scorer(self.homework_scorer)

    @property
    def scorer(self) -> ScoringFunction:
        return self.mixture_scorer

    @property
    def network_count(self) -> int:
        """The number of regularized and plain networks together, unless data is abundant."""
        return 2 * (self.members or MEMBER_COUNT)

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        network_count = self.network_count
        sizes = self._get_sizes(input_count, SMALL_HIDDEN)
        weight_count = network_count * _count_weights(sizes)
        row_count = max(get_bucket_length(max_length), BATCH_ROWS)
        unit_count = max(sizes[0], network_count * sum(sizes[1:]))
        if weight_count > MAX_WEIGHTS or row_count * unit_count > MAX_ACTIVATIONS:
            raise InputError(
                f"{self.name} is too large: it has {weight_count:,} weights (at most "
                f"{MAX_WEIGHTS:,}), and {unit_count:,} activations for each of {row_count:,} "
                f"rows (at most {MAX_ACTIVATIONS:,} in total); lower members, ramps or hidden"
            )

    @property
    def is_data_parallel(self) -> bool:
        return self.batch_queries is not None

    def get_max_stack_size(self, input_count: int) -> int:
        encoded_count, *hidden = self._get_sizes(input_count, LARGE_HIDDEN)
        unit_count = self.network_count * sum(hidden) + sum(self.homework_hidden)
        return get_stack_size(encoded_count + unit_count)

    def get_inherited_options(self, model: Model) -> OptionValues:
        self.validate_initial_scorer(model)
        params = model.params
        return {
            "members": len(params["W1"]),
            "ramps": len(params["knots"]),
            "hidden": get_hidden_sizes(params),
        }

    def has_abundant_data(self, train: Part) -> bool:
        """Return whether to train only one network, until validation reaches a plateau."""
        weight_count = _count_weights(self._get_sizes(train.scaling.output_count, LARGE_HIDDEN))
        min_query_count = max(ABUNDANT_QUERY_COUNT, weight_count / ABUNDANT_WEIGHTS_PER_QUERY)
        return self.members is None and len(train) >= min_query_count

    def create_ranker(self, train: Part, rng: np.random.RandomState) -> MemberRanker:
        """Initialize the members for `train`, and resolve the settings that depend on its size."""
        size_factor = _compute_size_factor(train)
        is_large = size_factor < 0.5 and not train.scaling.sparse
        defaults = {
            "hidden": LARGE_HIDDEN if is_large else SMALL_HIDDEN,
            "dropout": REGULARIZATION * size_factor ** (1 / 3),
            "noise": REGULARIZATION * size_factor ** (1 / 3),
            "weight_decay": REGULARIZATION * size_factor,  # The same decay per epoch at any size.
        }
        settings: OptionValues = {
            name: default if getattr(self, name) is None else getattr(self, name)
            for name, default in defaults.items()
        }
        if self.initial_model:
            trainable, constants = split_params(self.initial_model.params)
        else:
            trainable = self._init_members(train, settings["hidden"], rng)
            constants = fit_encoding(train, compute_normalized_gains(train), self.ramps, rng)
        return MemberRanker(
            self.name,
            scorer=self.mixture_scorer.members,
            objective=ensemble_loss,  # type: ignore[arg-type]
            gradients=compute_member_gradients,  # type: ignore[arg-type]
            update=self.update,
            make_optimizer=optax.adamw,
            learning_rate=self.learning_rate,
            batch_queries=self.batch_queries or 1,
            packs_rows=self.batch_queries is None,
            trainable=trainable,
            constants=constants,
            **settings,
        ).fit_ridge(train)

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        ranker = self.create_ranker(train, rng)
        warmup_epochs = (
            0 if self.initial_model else round(WARMUP_EPOCHS * _compute_size_factor(train))
        )
        refit_epochs = self._count_refit_epochs(train, vali)
        stages = (
            self._weight_members(stage, ranker, train, vali, refit_epochs)
            for stage in islice(ranker.learn(train, vali, rng), warmup_epochs, None)
        )
        stops_early = self.has_abundant_data(train) and self.patience and len(vali)
        return _stop_at_plateau(stages, vali) if stops_early else stages

    def _init_members(
        self, train: Part, hidden: tuple[int, ...], rng: np.random.RandomState
    ) -> Params:
        is_abundant, input_count = self.has_abundant_data(train), train.scaling.output_count
        output_bias = np.log((train.labels / train.labels.max()).mean())
        initializer = EnsembleInitializer(self.members or MEMBER_COUNT, self.ramps, output_bias)
        params = dict(initializer(rng, [input_count, *hidden]))
        if not is_abundant:
            homework = self.homework_scorer.init(rng, [input_count, *self.homework_hidden])
            params |= add_prefix(HOMEWORK_PREFIX, homework)
            params |= add_prefix(PLAIN_PREFIX, initializer(rng, [input_count, *hidden]))
            # With zeros, all scores would be tied, and file order would determine the first ranks.
            params["additive"] = 1e-3 * rng.randn(count_encoded_inputs(input_count, self.ramps))
        return params

    def _weight_members(
        self, stage: Stage, ranker: MemberRanker, train: Part, vali: Part, refit_epochs: int
    ) -> Stage:
        """Map a stage with (rows, members) validation scores to that of their weighted sum."""
        part, scores = weighting.select_calibration_queries(train, vali), stage.vali_scores
        if scores is None and (len(vali) or not self.coefficients):
            scores = ranker.scorer.score(stage.params, part)
        prior = np.array([PRIOR_WEIGHTS[name] for name in list_members(stage.params)])
        coefficients = np.float32(self.coefficients)
        if len(coefficients) != len(prior):
            coefficients = weighting.fit_coefficients(
                scores, part, prior / prior.sum(), part is vali
            )
        params = {**stage.params, COEFFICIENTS: coefficients}
        return Stage(
            params,
            stage.metrics,
            weighting.sum_scores(scores, coefficients) if len(vali) else None,
            {"coefficients": tuple(coefficients.tolist())},
            partial(_refit, ranker, params, train, vali, refit_epochs) if refit_epochs else None,
        )

    def _count_refit_epochs(self, train: Part, vali: Part) -> int:
        """By default there are none outside a study, where `vali` may be used for testing too."""
        if not len(vali) or vali.dataset is not train.dataset:
            return 0
        if self.refit_epochs is not None:
            return self.refit_epochs
        is_small = len(train.labels) * train.scaling.output_count <= MAX_REFIT_CELLS
        epochs = max(round(REFIT_EPOCHS * _compute_size_factor(train)), 1)
        return epochs if train.fold and is_small else 0

    def _get_sizes(self, input_count: int, default_hidden: tuple[int, ...]) -> list[int]:
        return [count_encoded_inputs(input_count, self.ramps), *(self.hidden or default_hidden)]


def _refit(
    ranker: MemberRanker,
    params: Params,
    train: Part,
    vali: Part,
    epochs: int,
    rng: np.random.RandomState,
) -> Params:
    """Continue to train the members on both parts. The encoding and the coefficients stay."""
    combined = train.concatenate(vali)
    ranker = replace(ranker, trainable=split_params(params)[0]).fit_ridge(combined)
    stages = ranker.learn(combined, vali.select_none(), rng)
    return {**params, **next(islice(stages, epochs - 1, None)).params}


def _stop_at_plateau(stages: Iterator[Stage], vali: Part) -> Iterator[Stage]:
    """End when the last `PLATEAU_EPOCHS` epochs gain less than `PLATEAU_GAIN` on validation."""
    curve = []
    for stage in stages:
        yield stage
        assert stage.vali_scores is not None
        curve.append(vali.compute_query_metrics(stage.vali_scores).mean())
        if max(curve) - max(curve[:-PLATEAU_EPOCHS], default=-np.inf) < PLATEAU_GAIN:
            return


def _count_weights(sizes: list[int]) -> int:
    return sum(a * b for a, b in pairwise([*sizes, 1]))


def _compute_size_factor(train: Part) -> float:
    return min(1, SMALL_ROW_COUNT / int(compute_sample_lengths(train).sum()))
