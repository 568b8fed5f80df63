"""The networks of the rankers. Each maps one padded list's (n, d) rows to (n,) scores."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import hw3
from experiments.diversity.text_features import EMBEDDING_DIM
from experiments.rankers.networks.multi_output import MultiOutputNetwork
from experiments.training import Params, lists

TOP_COUNT = 128  # Only this many best documents penalize others, so a step is linear in n.
NOISE_STD = 0.5  # Of the uniform noise that training adds to the standardized features.
PENALTY_TEMPERATURE = 0.1
VARIANCE_LOGIT_SCALE = 0.1  # The variances learn slowly; otherwise they overfit a few topics.
LIST_PREFIX = "list/"  # Of the parameters that are not those of `hw3.network`.


def compute_outrank_probabilities(
    scores: Array, mask: Array, rows: Array, columns: Array, temperature: float
) -> Array:
    """Return sigmoid((s_j - s_i) / temperature): the probability that j ranks above i.

    Args:
        scores: (n,).
        mask: (n,).
        rows: The indices i.
        columns: The indices j.
        temperature: Towards 0, the result becomes an indicator.

    Returns:
        (rows, columns), with 0 where j is i or is padding.
    """
    probabilities = jax.nn.sigmoid((scores[columns][None] - scores[rows][:, None]) / temperature)
    return mask_pairs(probabilities, mask, rows, columns)


def mask_pairs(values: Array, mask: Array, rows: Array, columns: Array) -> Array:
    """Return the (rows, columns) `values`, with 0 where the column is its row or is padding."""
    return jnp.where(mask[columns][None] & (rows[:, None] != columns[None]), values, 0)


@dataclass(frozen=True)
class RelevanceNetwork:
    """`hw3.network` over features that are standardized within the list.

    Attributes:
        uses_texts: Whether a row ends in its text's embedding, which is then not a feature.
            Otherwise, the standardized features are the embedding too.
    """

    uses_texts: bool

    def init_params(self, rng: np.random.RandomState, sizes: list[int]) -> Params:
        """Return the initial parameters, for the `sizes` [d, *hidden]."""
        return hw3.init_network(rng, [sizes[0] - EMBEDDING_DIM * self.uses_texts, *sizes[1:]])

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        features = self.standardize_features(x, mask)
        if key is not None:
            key, noise_key = jax.random.split(key)
            noise = jax.random.uniform(noise_key, features.shape, minval=-1)
            features += NOISE_STD * 3**0.5 * noise
        layers = {name: w for name, w in params.items() if not name.startswith(LIST_PREFIX)}
        return hw3.network(layers, features, mask, key)

    def standardize_features(self, x: Array, mask: Array) -> Array:
        """Return the (n, features) standard scores within the list, clipped to [-5, 5]."""
        features = x[:, :-EMBEDDING_DIM] if self.uses_texts else x
        return jax.nn.standardize(features, 0, epsilon=1e-8, where=mask[:, None]).clip(-5, 5)

    def compute_unit_embeddings(self, x: Array, mask: Array, scales: Array | float = 1.0) -> Array:
        """Return the (n, e) embeddings, multiplied by (1, e) `scales` and then normalized."""
        embeddings = (
            x[:, -EMBEDDING_DIM:] if self.uses_texts else self.standardize_features(x, mask)
        )
        embeddings = scales * embeddings
        return embeddings * lax.rsqrt((embeddings**2).sum(axis=1, keepdims=True) + 1e-6)


@dataclass(frozen=True)
class NoveltyNetwork(RelevanceNetwork):
    """The relevance r, minus a penalty for similarity to the documents that rank higher:

        s_i = r_i - w log(1 + the sum over j of sigmoid((r_j - r_i) / 0.1) max(cos_ij, 0)^2).

    The weight w is learned, and so is a scale for each dimension of the embeddings.
    """

    def init_params(self, rng: np.random.RandomState, sizes: list[int]) -> Params:
        decaying_scales = (1 + np.arange(EMBEDDING_DIM) / 4) ** -0.5
        scales = decaying_scales if self.uses_texts else np.ones(sizes[0])
        return {**super().init_params(rng, sizes), "list/stretch": scales, "list/w": np.ones(())}

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        relevance = super().__call__(params, x, mask, key)
        embeddings = self.compute_unit_embeddings(x, mask, params["list/stretch"][None])
        rows, top = jnp.arange(len(x)), lists.argsort_descending(relevance, mask)[:TOP_COUNT]
        similarities = jax.nn.relu(embeddings @ embeddings[top].T) ** 2
        outranks = compute_outrank_probabilities(relevance, mask, rows, top, PENALTY_TEMPERATURE)
        return relevance - params["list/w"] * jnp.log1p((outranks * similarities).sum(axis=1))


@dataclass(frozen=True)
class GaussianNetwork(MultiOutputNetwork):
    """Each document's score is a Gaussian. `inner` gives its mean, by which documents are ranked.

    The logit of its variance is linear in the standardized features.
    """

    def init_params(self, rng: np.random.RandomState, sizes: list[int]) -> Params:
        """Return the initial parameters, for the `sizes` [d, *hidden]. All variances are equal."""
        params = self.inner.init(rng, sizes)
        weights = np.zeros(len(params["W1"]))
        return {**params, "list/variance_w": weights, "list/variance_b": np.zeros(())}

    def compute_outputs(
        self, params: Params, x: Array, mask: Array, key: Array | None = None
    ) -> Array:
        """Return (n, 2): each document's mean, and the logit of its variance."""
        assert isinstance(self.inner.apply, RelevanceNetwork)
        features = self.inner.apply.standardize_features(x, mask)
        logits = features @ params["list/variance_w"] + params["list/variance_b"]
        return jnp.stack([self(params, x, mask, key), VARIANCE_LOGIT_SCALE * logits], axis=1)

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        return self.inner.apply(params, x, mask, key)


@dataclass(frozen=True)
class MmrNetwork(RelevanceNetwork):
    """MMR (Carbonell and Goldstein, 1998). It repeatedly selects the document with the highest

        t relevance - (1 - t) (its highest cosine with a selected document),

    and that value is its score. The relevance is first mapped to [0, 1] within the list.
    """

    def __call__(self, params: Params, x: Array, mask: Array, key: Array | None = None) -> Array:
        relevance = super().__call__(params, x, mask)
        relevance -= relevance.min(where=mask, initial=jnp.inf)
        relevance /= relevance.max(where=mask, initial=1e-9)
        embeddings, t = self.compute_unit_embeddings(x, mask), params["list/trade_off"]

        def select_next_document(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            scores, is_candidate = state
            best = jnp.where(is_candidate, scores, -jnp.inf).argmax()
            is_candidate = is_candidate.at[best].set(False)
            marginal_scores = t * relevance - (1 - t) * (embeddings @ embeddings[best])
            scores = jnp.where(is_candidate, jnp.minimum(scores, marginal_scores), scores)
            return scores, is_candidate

        return lax.fori_loop(
            0, min(len(x), TOP_COUNT), select_next_document, (t * relevance, mask)
        )[0]
