"""PyClick or CLAX, fitted to given test perplexities. It imports nothing from hw3.

Arguments: pyclick|clax TRAIN TEST '{"pbm": 1.435}' TIMEOUT_SECONDS. Prints each model's
seconds and perplexity as JSON. Only fitting is timed; CLAX's compilation is reported separately.
"""

import gzip
import importlib
import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

BATCH_SIZE, LEARNING_RATE, MAX_EPOCHS = 1024, 0.1, 50  # CLAX's Trainer also stops at 50 epochs.

Page = tuple[str, list[str], list[int]]
FitResult = dict[str, float | None]


def read_pages(path: str) -> list[Page]:
    """Return the (qid, document ids, clicks) of each line of a gzipped click log."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        fields = (line.split("\t") for line in file)
        return [(q, ids.split(), list(map(int, clicks.split()))) for q, ids, clicks in fields]


def fit_pyclick(
    name: str, train: list[Page], test: list[Page], threshold: float, timeout: float
) -> FitResult:
    """Fit the model `name` to a test perplexity of `threshold`, for at most `timeout` seconds."""
    from pyclick.click_models.Evaluation import Perplexity
    from pyclick.search_session.SearchResult import SearchResult
    from pyclick.search_session.SearchSession import SearchSession

    def create_session(page: Page) -> Any:
        session = SearchSession(page[0])
        session.web_results = [SearchResult(*pair) for pair in zip(*page[1:], strict=True)]
        return session

    module = "CTR" if name.endswith("ctr") else name.upper()
    model = getattr(importlib.import_module(f"pyclick.click_models.{module}"), name.upper())()
    held_out, elapsed_seconds, round_count = list(map(create_session, test)), 0.0, 0
    perplexity: float | None = None

    class TimedSessions(list):
        """Times each round: PyClick iterates over the sessions once in each."""

        def __iter__(self) -> Iterator[Any]:
            nonlocal elapsed_seconds, round_count, perplexity
            if round_count:
                perplexity = Perplexity().evaluate(model, held_out)[0]
            start, previous_seconds, round_count = (
                time.perf_counter(),
                elapsed_seconds,
                round_count + 1,
            )
            for session in super().__iter__():
                if elapsed_seconds > timeout or (perplexity or 2) <= threshold:
                    raise TimeoutError
                yield session
                elapsed_seconds = previous_seconds + time.perf_counter() - start

    with suppress(TimeoutError):
        model.train(TimedSessions(map(create_session, train)))
        perplexity = Perplexity().evaluate(model, held_out)[0]
    return {"seconds": elapsed_seconds, "perplexity": perplexity}


def fit_clax(
    name: str, train: list[Page], test: list[Page], threshold: float, timeout: float
) -> FitResult:
    """Fit a CLAX model with one compiled loop over in-memory batches, faster than its Trainer."""
    import jax
    import jax.numpy as jnp
    import numpy as np
    import optax
    from clax import models
    from flax import nnx

    pair_indices: dict[tuple[str, str], int] = {}

    def convert_pages(pages: list[Page]) -> dict[str, np.ndarray]:
        ids = np.array(
            [[pair_indices.setdefault((q, d), len(pair_indices)) for d in ds] for q, ds, _ in pages]
        )
        return {
            "query_doc_ids": ids + 1,
            "clicks": np.array([page[2] for page in pages], np.float32),
            "positions": np.tile(np.arange(1, ids.shape[1] + 1), (len(ids), 1)),
            "mask": np.ones(ids.shape, bool),
        }

    log, held_out = convert_pages(train), convert_pages(test)
    ranks, pairs = {"positions": log["mask"].shape[1]}, {"query_doc_pairs": len(pair_indices) + 1}
    model_classes: dict[str, tuple[Any, dict[str, int]]] = {
        "rctr": (models.RankCTRModel, ranks),
        "dctr": (models.DocumentCTRModel, pairs),
        "pbm": (models.PositionBasedModel, ranks | pairs),
        "ubm": (models.UserBrowsingModel, ranks | pairs),
        "sdbn": (models.DynamicBayesianNetwork, pairs | {"fix_continuation": True}),
        "dbn": (models.DynamicBayesianNetwork, pairs),
    }
    model_class, sizes = model_classes[name]
    graph, params, *rest = nnx.split(model_class(**sizes, rngs=nnx.Rngs(0)), nnx.Param, ...)
    order = np.random.default_rng(0).permutation(len(train))
    order = order[: len(train) // BATCH_SIZE * BATCH_SIZE]
    batches = jax.device_put({key: a[order.reshape(-1, BATCH_SIZE)] for key, a in log.items()})
    optimizer = optax.adam(lambda step: LEARNING_RATE / (1 + step / batches["mask"].shape[0]))

    def train_step(state: Any, batch: Any) -> tuple[Any, None]:
        grads = jax.grad(lambda p: nnx.merge(graph, p, *rest).compute_loss(batch).mean())(state[0])
        updates, optimizer_state = optimizer.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), optimizer_state), None

    @jax.jit
    def compute_perplexity(params: Any, batch: Any) -> Any:
        p = jnp.exp(nnx.merge(graph, params, *rest).predict_clicks(batch))
        return jnp.exp(-jnp.log(jnp.where(batch["clicks"], p, 1 - p)).mean(axis=0)).mean()

    state, start = (params, optimizer.init(params)), time.perf_counter()
    run_epoch = jax.jit(lambda *a: jax.lax.scan(train_step, *a)[0]).lower(state, batches).compile()
    compile_seconds, elapsed_seconds, best_perplexity = time.perf_counter() - start, 0.0, 2.0
    for _ in range(MAX_EPOCHS):
        start = time.perf_counter()
        state = jax.block_until_ready(run_epoch(state, batches))
        elapsed_seconds += time.perf_counter() - start
        best_perplexity = min(best_perplexity, float(compute_perplexity(state[0], held_out)))
        if best_perplexity <= threshold or elapsed_seconds > timeout:
            break
    return {"seconds": elapsed_seconds, "compiling": compile_seconds, "perplexity": best_perplexity}


if __name__ == "__main__":
    library, train_path, test_path, thresholds, seconds = sys.argv[1:]
    fit = {"pyclick": fit_pyclick, "clax": fit_clax}[library]
    logs, items = (read_pages(train_path), read_pages(test_path)), json.loads(thresholds).items()
    print(json.dumps({name: fit(name, *logs, value, float(seconds)) for name, value in items}))
