"""The image-text experiment: train two-tower models, and compare them with PAMIR on its queries."""

from dataclasses import replace

from experiments.console.options import get_option_values
from experiments.pamir.corpus import Corpus, drop_test_images
from experiments.pamir.measures import METRIC_LABELS
from experiments.pamir.selection import select_best_model, tune_kernels
from experiments.pamir.task import RetrievalTask, split_validation_task
from experiments.similarity.image_text.backbone import Backbone
from experiments.similarity.image_text.model import ImageTextModel
from experiments.similarity.image_text.training import INPUT_MIXES, train_towers
from experiments.similarity.settings import ImageTextSettings
from experiments.storage.model_file import Json

LOSSES = ("softmax", "triplet", "cross-entropy")


def run_image_text_experiment(
    corpus: Corpus, settings: ImageTextSettings, backbone: Backbone | None = None
) -> tuple[ImageTextModel, Json]:
    """Train a model for each loss of `settings`, and evaluate it on the test images.

    As for PAMIR, held-out images select the number of epochs, and the model is then retrained on
    all the training images. The first loss also selects one of `INPUT_MIXES` for the others.

    Args:
        corpus: The images.
        settings: The losses and the hyperparameters.
        backbone: The feature extractor that `corpus` came from, to be saved with the model.

    Returns:
        The model that is best on validation, and the report that `image-text --json` prints. The
        report's top-level metrics are that model's.
    """
    corpus = drop_test_images(corpus)
    test = RetrievalTask.from_collection(corpus.test, "the test set")
    train, validation = split_validation_task(corpus.train, settings.seed)
    models, mixes = {}, list(INPUT_MIXES)
    results: list[Json] = []
    for loss in LOSSES if settings.loss == "all" else [settings.loss]:
        loss_settings = replace(settings, loss=loss)
        records = {
            mix: train_towers(train, validation, loss_settings, mix)[1].to_json() for mix in mixes
        }
        mix, record = max(records.items(), key=lambda item: item[1]["validation"])
        mixes = [mix]
        final_settings = replace(loss_settings, epochs=record["best_epoch"])
        models[loss], _ = train_towers(corpus.train, None, final_settings, mix)
        results.append({"method": loss, "mix": mix} | models[loss].evaluate_task(test) | record)
    best = max(results, key=lambda result: result["validation"])
    if settings.loss == "all":
        pamir, avgp = select_best_model(tune_kernels(corpus.train, settings.seed))
        method = f"pamir-{pamir.settings.kernel}"
        results.append({"method": method} | test.evaluate_model(pamir) | {"validation": avgp})
    report = {key: best[key] for key in (*METRIC_LABELS, "queries")} | {
        "chosen": best["method"],
        "data": corpus.describe() | {"queries": best["queries"]},
        "settings": get_option_values(settings),
        "results": results,
    }
    return replace(models[best["method"]], words=corpus.words, backbone=backbone), report
