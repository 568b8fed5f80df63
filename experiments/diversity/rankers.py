"""The rankers `daletor`, `relevance`, `mmr` and `mo4srd`, and their model files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import optax

import hw3
from experiments.console.options import configured, get_option_values, reject_unused_options
from experiments.diversity.losses import DaletorLoss, Mo4srdLoss, compute_relevance_loss
from experiments.diversity.metrics import DEFAULT_ALPHA
from experiments.diversity.scorers import (
    GaussianNetwork,
    MmrNetwork,
    NoveltyNetwork,
    RelevanceNetwork,
)
from experiments.diversity.settings import RankSettings, TrainingSettings
from experiments.rankers.networks.multi_output import compute_multi_output_gradients
from experiments.storage.atomic import FilePath
from experiments.training import Learner, Model, Part, Ranker, Scorer, Stage
from experiments.training.averaging import WithAveraging, get_averaged_params

MODEL_KIND = "diversity"
TRADE_OFFS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.4, 0.3, 0.2, 0.5)  # Without validation, the last is kept.


@dataclass(frozen=True, kw_only=True)
class MmrLearner(Learner):
    """Trains the ranker `relevance`. The stages are then its model with each of `TRADE_OFFS`."""

    relevance: Ranker
    scorer: Scorer

    unused_options = ("epochs", "patience")  # These configure only `relevance`.

    def validate_data_shape(self, input_count: int, max_length: int) -> None:
        self.relevance.validate_data_shape(input_count, max_length)

    def learn(self, train: Part, vali: Part, rng: np.random.RandomState) -> Iterator[Stage]:
        relevance = replace(self.relevance, seed=self.seed)
        params = hw3.train_and_choose(relevance, train, vali).model.params
        for trade_off in TRADE_OFFS:
            yield Stage({**params, "list/trade_off": np.float32(trade_off)})


@cache  # Equal rankers share their compiled code.
def create_rankers(uses_texts: bool, alpha: float = DEFAULT_ALPHA) -> dict[str, Learner]:
    """Return the rankers by name, for ranked texts or for rows of features."""

    def create_scorer(name: str, network_class: type[RelevanceNetwork]) -> Scorer:
        network, input_kind = network_class(uses_texts), "texts" if uses_texts else "features"
        return Scorer(f"{name} of {input_kind}", network.init_params, network)

    relevance = hw3.homework(
        "relevance",
        scorer=create_scorer("relevance", RelevanceNetwork),
        objective=compute_relevance_loss,
        make_optimizer=WithAveraging(optax.adam),
        get_scoring_params=get_averaged_params,
        smoothing=2,
        scale="none" if uses_texts else "auto",
    )
    relevance = configured(relevance, get_option_values(TrainingSettings()))
    daletor = replace(
        relevance,
        name="daletor",
        scorer=create_scorer("novelty", NoveltyNetwork),
        objective=DaletorLoss(alpha=alpha),
    )
    mmr = MmrLearner(
        "mmr",
        relevance=relevance,
        scorer=create_scorer("mmr", MmrNetwork),
        patience=0,
        scale=relevance.scale,
    )
    gaussian = GaussianNetwork(daletor.scorer)
    mo4srd = replace(
        relevance,
        name="mo4srd",
        scorer=Scorer(f"gaussian {daletor.scorer.name}", gaussian.init_params, gaussian),
        objective=Mo4srdLoss(alpha=alpha),
        gradients=compute_multi_output_gradients,
    )
    return {ranker.name: ranker for ranker in (daletor, relevance, mmr, mo4srd)}


def select_rankers(
    algorithm: str | Sequence[str],
    uses_texts: bool,
    alpha: float = DEFAULT_ALPHA,
    **options: object,
) -> list[Learner]:
    """Look up and configure rankers.

    Args:
        algorithm: One name, several, or "all".
        uses_texts: Whether the rows come from ranked texts.
        alpha: The redundancy penalty that `daletor` and `mo4srd` optimize for.
        **options: The command line's training options, such as `epochs=30`.

    Returns:
        The rankers. Each of `options` must apply to at least one of them.
    """
    names = configured(RankSettings(), {"algo": algorithm}).algo
    rankers = {name: create_rankers(uses_texts, alpha)[name] for name in names}
    reject_unused_options(options, rankers)
    return [configured(ranker, options) for ranker in rankers.values()]


def load_model(path: FilePath) -> Model:
    """Read a model that was saved with `kind=MODEL_KIND`."""
    rankers = [*create_rankers(True).values(), *create_rankers(False).values()]
    return Model.load(path, {ranker.scorer.name: ranker.scorer for ranker in rankers}, MODEL_KIND)


def is_text_model(model: Model) -> bool:
    """Return whether `model` was trained on ranked texts, and not on rows of features."""
    return model.scorer.name.endswith(" of texts")
