"""The registry's rankers through `hw3.train`: training, model files, options and limits."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hw3
from experiments.console.options import SearchRange, configured, get_option_values, iter_options
from experiments.errors import InputError
from query import Query

TREE_RANKERS = ("lambdamart", "gbrank")
# Scorers and objectives are independent, so other scorers train with one objective of each kind.
OBJECTIVE_KINDS = ("pointwise+", "lambdarank+", "listnet+", "ordinal+")
TRAINED_RANKERS = [
    name for name in hw3.RANKERS if "+" not in name or name.startswith(OBJECTIVE_KINDS)
]


def select_options(name):
    """Return options with which a ranker converges quickly, on batches if it is not a forest."""
    if name in TREE_RANKERS:
        return {"epochs": 10}
    options = {"batch_queries": 8, "epochs": 20, "patience": 0, "learning_rate": 0.02}
    if name in ("recommended", "blend"):
        return options | {"epochs": 2, "members": 2, "hidden": 16, "ramps": 1}
    if name.endswith("+transformer"):
        return options | {"layers": 1, "heads": 1, "width": 8, "dropout": 0}
    return options | ({"learning_rate": 0.2} if name.endswith("+linear") else {"hidden": 16})


@pytest.mark.parametrize("name", TRAINED_RANKERS)
def test_ranker_learns_from_batches_and_saved_model_keeps_scores(name, make_queries, tmp_path):
    if name in (*TREE_RANKERS, "blend"):
        pytest.importorskip("lightgbm")
    train, vali, test = (make_queries(seed=seed) for seed in range(3))
    model = hw3.train(train, vali, name, **select_options(name))
    assert model.settings.get("batch_queries") == (None if name in TREE_RANKERS else 8)
    model.save(tmp_path / "model.npz")
    assert_array_equal(hw3.predict(tmp_path / "model.npz", test), model.predict(test))
    assert hw3.evaluate(test, model.predict(test))["ndcg"] > 0.85
    vali_ndcg = hw3.evaluate(vali, model.predict(vali))["ndcg"]
    assert vali_ndcg == pytest.approx(model.settings["vali_ndcg"])


def test_irgan_records_both_players_and_ranks_with_selected_one(make_queries):
    train, vali = make_queries(), make_queries(seed=1)
    model = hw3.train(train, vali, "irgan-list", epochs=10, player="generator")
    metrics = model.history[model.settings["best_epoch"] - 1]
    vali_ndcg = hw3.evaluate(vali, model.predict(vali))["ndcg"]
    assert vali_ndcg > 0.85
    assert metrics["generator_vali"] == pytest.approx(vali_ndcg)
    assert metrics["generator_vali"] != metrics["discriminator_vali"]
    assert metrics["generator_loss"] != metrics["discriminator_loss"]


def test_every_ranker_accepts_both_ends_of_its_search_ranges():
    for ranker in hw3.RANKERS.values():
        ranges = {name: option.tune for name, option, _ in iter_options(ranker) if option.tune}
        assert "learning_rate" in ranges and len(ranges) > 1
        for end in (0, -1):
            values = {
                name: (choices[:2] if isinstance(choices, SearchRange) else choices)[end]
                for name, choices in ranges.items()
            }
            assert values.items() <= get_option_values(configured(ranker, values)).items()


@pytest.mark.parametrize(
    ("name", "length", "options", "message"),
    [
        ("lambdarank+attention", 4097, {}, "at most 4,096"),
        ("listnet+transformer", 4096, {"heads": 32, "layers": 8}, "lower layers, heads or"),
        ("listnet+transformer", 4, {"heads": 5}, "multiple of heads"),
        ("listnet+transformer", 4, {"hidden": 5}, "hidden is not a setting"),
        ("ordinal", 100, {}, "at most 64 different labels"),
        ("recommended", 4, {"hidden": (10_000, 10_000)}, "too large"),
        ("recommended", 4, {"batch_queries": 0}, "batch_queries must be an integer"),
        ("lambdamart", 4, {"l2": 1}, "l2 is not a setting"),
        ("lambdamart", 4, {"hidden": 8}, "hidden is not a setting"),
        ("lambdamart", 4, {"batch_queries": 8}, "batch_queries is not a setting"),
        ("gbrank", 4, {"batch_queries": 8}, "batch_queries is not a setting"),
        ("lambdarank", 4, {"temperature": 1}, "temperature is not a setting"),
    ],
)
def test_train_rejects_invalid_options_and_data(name, length, options, message):
    query = Query(1, np.linspace(0, 1, length)[:, None], np.arange(length) % 100 / 10)
    with pytest.raises(InputError, match=message):
        hw3.train([query], algorithm=name, **options)


def test_l1_and_l2_penalize_only_matrices():
    plain = hw3.RANKERS["pointwise"]
    penalized = replace(plain, l1=0.1, l2=0.3)
    params = jax.tree.map(lambda w: w + 0.1, plain.scorer.init(np.random.RandomState(0), [5, 7, 3]))

    def compute_penalty(params):
        matrices = [params[name] for name in ("W1", "W2", "W3")]
        return sum(0.1 * abs(w).sum() + 0.3 * (w**2).sum() for w in matrices)

    def compute_next_state(optimizer, grads):
        return optimizer.update(grads, optimizer.init(params), params)[1]

    @jax.jit
    def compute_adam_states(params):
        _, actual = compute_next_state(penalized.optimizer, jax.tree.map(jnp.zeros_like, params))
        return actual, compute_next_state(plain.optimizer, jax.grad(compute_penalty)(params))

    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), *compute_adam_states(params))


def test_custom_loss_and_lambdas_train_like_built_in_rankers(make_queries, tmp_path):
    def squared_error(scores, labels, *, mask):
        return jnp.mean((scores - labels) ** 2, where=mask)

    def compute_lambdas(labels, scores):
        return hw3.lambdarank_lambdas(scores, labels)

    rankers = {
        "pointwise": hw3.from_loss(squared_error),
        "lambdarank": hw3.from_lambdas(compute_lambdas),
    }
    for name, custom in rankers.items():
        models = [hw3.train(make_queries(), algorithm=r, epochs=3) for r in (custom, name)]
        actual, expected = ([metrics["loss"] for metrics in model.history] for model in models)
        assert_allclose(actual, expected, rtol=1e-3)
    models[0].save(tmp_path / "model.npz")
    assert hw3.load_model(tmp_path / "model.npz").algo == "compute_lambdas"


def test_from_loss_rejects_loss_that_ignores_mask():
    with pytest.raises(InputError, match="padding"):
        hw3.from_loss(lambda scores, labels, mask: jnp.mean((scores - labels) ** 2))


def test_docs_list_every_ranker_and_example_runs(root, folds, capsys):
    page = (root / "docs/rankers.md").read_text("utf-8")
    listed = set(re.findall(r"^\| `([\w+-]+)`", page.partition("\n## Results")[2], re.MULTILINE))
    assert {name for name in hw3.RANKERS if "+" not in name} <= listed
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example.replace('"data/mq2008"', repr(str(folds))), {})
    assert "top_one" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["lambdarank+transformer", "recommended"])
def test_ranker_learns_with_64_bit_types_enabled(name, make_queries):
    train, test = make_queries(), make_queries(seed=2)
    options = select_options(name) | {"dropout": 0.1}
    jax.config.update("jax_enable_x64", True)
    try:
        scores = hw3.train(train, algorithm=name, **options).predict(test)
    finally:
        jax.config.update("jax_enable_x64", False)
    assert scores.dtype == np.float32 and hw3.evaluate(test, scores)["ndcg"] > 0.85
