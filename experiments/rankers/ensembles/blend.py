"""`blend`: a weighted sum of `recommended` and two forests that use query-relative features."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import ModuleType

import numpy as np

from experiments.console.options import OptionValues
from experiments.data.transforms import AnyArray
from experiments.rankers.ensembles import weighting
from experiments.rankers.ensembles.recommended import Recommended
from experiments.rankers.networks.encoding import STD_OFFSET, select_encoded_columns
from experiments.rankers.trees.boosting import (
    SUBSAMPLING,
    BoostingData,
    LightGbmParameters,
    limit_leaf_rows,
)
from experiments.rankers.trees.scorer import build_matrix, import_lightgbm, predict_forest
from experiments.settings.rankers import BlendSettings
from experiments.training import Learner, Model, Params, Part, Scorer, Stage

FORESTS: dict[str, LightGbmParameters] = {  # By the name of the forest's array in a model file.
    "trees1": {"objective": "lambdarank", "num_leaves": 12, "feature_fraction": 0.3},
    "trees2": {"objective": "regression", "num_leaves": 31, "feature_fraction": 0.2},
}
COEFFICIENTS = "shares"  # The array that multiplies the scores of the networks and of each forest.
COMMON_PARAMETERS = SUBSAMPLING | {"eta": 0.04, "extra_trees": True}
PRIOR_TREE_SHARE = 0.4
FULL_SHARE_QUERY_COUNT = 200  # With fewer training queries, forests generalize worse than networks.
LEAF_ROWS = 40
FOREST_WARMUP_EPOCHS = 20  # Validation cannot select these.
FOREST_MAX_EPOCHS, FOREST_PATIENCE, FOREST_SMOOTHING = 400, 20, 4
FOREST_EPOCHS_WITHOUT_VALIDATION = 40


def compute_forest_inputs(encoding: Params, x: AnyArray, xp: ModuleType = np) -> AnyArray:
    """Append (x - query mean) / (query std + 0.1 training std), and the query mean.

    Args:
        encoding: See `encode_features`. Without "importance", the query mean is omitted.
        x: One query's (n, d) scaled features.
        xp: NumPy, or `jax.numpy` with 64-bit types enabled.

    Returns:
        (n, 3k) in float32, for the k encoded features.
    """
    values = select_encoded_columns(encoding, x).astype(xp.float64)
    offset = STD_OFFSET * np.asarray(encoding["deviation"], np.float64)[None]
    means = values.mean(axis=0, keepdims=True)
    centered = values - means
    std = xp.sqrt((centered * centered).mean(axis=0, keepdims=True))
    views = [values, centered / (std + offset)]
    if "importance" in encoding:
        views.append(means + xp.zeros_like(values))
    return xp.concatenate(views, axis=1).astype(xp.float32)


def get_network_params(params: Params) -> Params:
    """Return the parameters of a blend that `BlendScorer.networks` takes."""
    return {name: w for name, w in params.items() if name not in (*FORESTS, COEFFICIENTS)}


@dataclass(frozen=True)
class BlendScorer:
    """The weighted sum of the scores of `networks` and of each forest."""

    networks: Scorer
    name: str = "silu-mixture-blend"

    def score(self, params: Params, part: Part) -> np.ndarray:
        """Return the (rows,) scores of `part`."""
        network_scores = self.networks.score(get_network_params(params), part)
        scores = np.column_stack([network_scores, *_score_forests(params, part)])
        return weighting.sum_scores(scores, params[COEFFICIENTS])


@dataclass(frozen=True, kw_only=True)
class Blend(Recommended, BlendSettings):
    """The forests train first, with separate early stopping. `epochs` applies to the networks.

    Attributes:
        forest_epochs: Each forest's number of epochs, if an earlier run has selected them.
        blend_coefficients: Likewise, the factors of the scores of `recommended` and each forest.
    """

    forest_epochs: tuple[int, ...] = ()
    blend_coefficients: tuple[float, ...] = ()

    @property
    def scorer(self) -> BlendScorer:
        return BlendScorer(self.mixture_scorer)

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        import_lightgbm()
        super().validate_data_shape(input_count, max_length)

    @property
    def is_data_parallel(self) -> bool:
        return False

    def get_inherited_options(self, model: Model) -> OptionValues:
        return Learner.get_inherited_options(self, model)  # It raises: the forests cannot continue.

    def has_abundant_data(self, train: Part) -> bool:
        return False  # `blend` always spends the time on the last gain.

    def compute_fingerprint(self) -> str:
        return f"{super().compute_fingerprint()} {import_lightgbm().__version__}"

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        part = weighting.select_calibration_queries(train, vali)
        forests: dict[str, np.ndarray] = {}
        for stage in super().learn(train, vali, rng):
            if not forests:  # With a copy of `rng`, the networks equal those of `recommended`.
                forests, forest_epochs = _train_forests(
                    stage.params, train, vali, deepcopy(rng), self.forest_epochs
                )
                forest_scores = _score_forests({**stage.params, **forests}, part)
            network_scores = stage.vali_scores
            if network_scores is None:
                network_scores = self.mixture_scorer.score(stage.params, part)
            scores = np.column_stack([network_scores, *forest_scores])
            coefficients = self._select_coefficients(scores, train, vali)
            choices = {
                "forest_epochs": forest_epochs,
                "blend_coefficients": tuple(coefficients.tolist()),
            }
            yield Stage(
                {**stage.params, **forests, COEFFICIENTS: coefficients},
                stage.metrics,
                weighting.sum_scores(scores, coefficients) if len(vali) else None,
                {**stage.choices, **choices},
                stage.refit
                and partial(_refit, stage.refit, train, vali, forest_epochs, coefficients),
            )

    def _select_coefficients(self, scores: np.ndarray, train: Part, vali: Part) -> np.ndarray:
        if self.blend_coefficients:
            return np.array(self.blend_coefficients, np.float32)
        share = self.tree_share
        if share is None:
            share = PRIOR_TREE_SHARE * min(len(train) / FULL_SHARE_QUERY_COUNT, 1)
        prior = [1 - share, *[share / len(FORESTS)] * len(FORESTS)]
        part = weighting.select_calibration_queries(train, vali)
        uses_labels = part is vali and self.tree_share is None
        return weighting.fit_coefficients(scores, part, prior, uses_labels)


def _refit(
    refit_networks: Callable[[np.random.RandomState], Params],
    train: Part,
    vali: Part,
    forest_epochs: tuple[int, ...],
    coefficients: np.ndarray,
    rng: np.random.RandomState,
) -> Params:
    """Refit the networks, and train new forests of the same sizes on both parts."""
    params = refit_networks(rng)
    forests, _ = _train_forests(params, train.concatenate(vali), vali, rng, forest_epochs)
    return {**params, **forests, COEFFICIENTS: coefficients}


def _train_forests(
    encoding: Params,
    train: Part,
    vali: Part,
    rng: np.random.RandomState,
    fixed_epochs: tuple[int, ...],
) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
    """Return the forests by name, and their epochs after the warmup, which may be fixed."""
    transform = partial(compute_forest_inputs, encoding)
    vali = vali.select_none() if fixed_epochs else vali
    data = BoostingData(train, vali, rng, limit_leaf_rows(LEAF_ROWS, train), transform)
    default_epochs = FOREST_MAX_EPOCHS if len(vali) else FOREST_EPOCHS_WITHOUT_VALIDATION
    forests, best_epochs = {}, []
    for index, (name, parameters) in enumerate(FORESTS.items()):
        epochs = fixed_epochs[index] if fixed_epochs else default_epochs
        forest = data.create_ranking_forest(COMMON_PARAMETERS | parameters)
        stages = islice(data.iter_stages(forest), FOREST_WARMUP_EPOCHS, None)
        best = data.select_best_stage(stages, epochs, FOREST_PATIENCE, FOREST_SMOOTHING)
        forests[name] = best.model.params["trees"]
        best_epochs.append(best.epoch)
    return forests, tuple(best_epochs)


def _score_forests(params: Params, part: Part) -> list[np.ndarray]:
    matrix = build_matrix(part, partial(compute_forest_inputs, params))
    return [predict_forest(params[name], matrix) for name in FORESTS]
