"""The registry of the rankers beyond the homework, which derive from the three in hw3.py."""

from dataclasses import replace
from typing import Any

import jax

from experiments.rankers.ensembles import recommended
from experiments.rankers.ensembles.blend import Blend, BlendScorer
from experiments.rankers.ensembles.mixture import create_mixture_scorer
from experiments.rankers.irgan import create_irgan_rankers
from experiments.rankers.losses import OBJECTIVES
from experiments.rankers.networks.attention import create_attention_scorer
from experiments.rankers.networks.stored import ENSEMBLE, create_committee_scorer
from experiments.rankers.networks.transformer import TRANSFORMER
from experiments.rankers.ordinal import create_ordinal_ranker
from experiments.rankers.trees.gbrank import GBRank
from experiments.rankers.trees.lambdamart import LambdaMart
from experiments.training import Learner, Ranker
from experiments.training.scorer import ScoringFunction
from experiments.training.stochastic_scores import TunableStochasticScores


def derive_learners(pointwise: Ranker, ranknet: Ranker, lambdarank: Ranker) -> dict[str, Learner]:
    """Return every additional learner by name, with the network and update of the arguments."""
    rankers = [replace(lambdarank, name=name, objective=loss) for name, loss in OBJECTIVES.items()]
    rankers.append(
        replace(
            lambdarank,
            name="stlistnet",
            objective=OBJECTIVES["listnet"],
            stochastic_scores=TunableStochasticScores(),
        )
    )
    learners: list[Learner] = [
        *rankers,
        create_ordinal_ranker(pointwise, "ordinal"),
        *create_irgan_rankers(lambdarank),
    ]
    scorer_variants: dict[str, dict[str, Any]] = {
        "+linear": {"hidden": ()},
        "+attention": {"scorer": create_attention_scorer(lambdarank.scorer)},
        "+transformer": {"scorer": TRANSFORMER, "hidden": ()},
    }
    for suffix, changes in scorer_variants.items():
        for ranker in (pointwise, ranknet, lambdarank, *rankers):
            learners.append(replace(ranker, name=ranker.name + suffix, **changes))
        learners.append(create_ordinal_ranker(replace(pointwise, **changes), "ordinal" + suffix))
    for name, tree_class in (("lambdamart", LambdaMart), ("gbrank", GBRank)):
        learners.append(tree_class(name, epochs=lambdarank.epochs, patience=lambdarank.patience))
    for name, ensemble_class in (("recommended", recommended.Recommended), ("blend", Blend)):
        ensemble = ensemble_class(
            name,
            update=lambdarank.update,
            homework_scorer=lambdarank.scorer,
            homework_hidden=lambdarank.hidden,
            epochs=min(lambdarank.epochs, recommended.MAX_EPOCHS),
            patience=recommended.PATIENCE,
            smoothing=recommended.SMOOTHING,
        )
        learners.append(ensemble)
    return {learner.name: learner for learner in learners}


def create_legacy_scorers(lambdarank: Ranker) -> dict[str, ScoringFunction]:
    """Return, by name, the scorers that older model files need and that no learner trains."""
    relu_mixture = create_mixture_scorer(lambdarank.scorer, "mixture", jax.nn.relu)
    scorers: list[ScoringFunction] = [
        create_committee_scorer(lambdarank.scorer),
        ENSEMBLE,
        BlendScorer(ENSEMBLE, "blend"),
        relu_mixture,
        BlendScorer(relu_mixture, "mixture-blend"),
    ]
    return {scorer.name: scorer for scorer in scorers}
