"""`similarity image-text`: train a joint embedding of images and words."""

from pathlib import Path
from typing import TYPE_CHECKING

from experiments.console.options import OptionValues, get_option_values, pop_settings
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.similarity.commands.experiment import (
    ExperimentOutput,
    add_output_arguments,
    create_settings,
    format_report,
    reject_flags,
)
from experiments.similarity.dependencies import require_training_libraries
from experiments.similarity.settings import DEFAULT_BACKBONE, ImageTextSettings, TableSettings

if TYPE_CHECKING:
    from experiments.similarity.images.model import ImageModel

SUMMARY = "{train:,} training and {test:,} test images, {words:,} words, {queries:,} queries"


def add_arguments(parser: Parser) -> None:
    data_help = "Corel5k, or image files with captions in train.csv and test.csv"
    parser.add_argument("data", nargs="?", type=Path, metavar="DIR", help=data_help)
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="for image files: a ResNet-18's name or directory, or a model saved by `images` "
        f"(default {DEFAULT_BACKBONE})",
    )
    parser.add_settings(TableSettings, ImageTextSettings)
    add_output_arguments(parser)


def run(values: OptionValues) -> None:
    settings, directory = create_settings(ImageTextSettings, values, {}), values["data"]
    table_settings = pop_settings(TableSettings, dict(values))
    require_training_libraries()
    from experiments.pamir.corel import load_corel
    from experiments.pamir.measures import METRIC_LABELS
    from experiments.pamir.synthetic import synthetic_corpus
    from experiments.similarity.image_text.captions import find_caption_files, load_captioned_images
    from experiments.similarity.image_text.experiment import run_image_text_experiment

    output = ExperimentOutput("image-text", values, settings)
    if directory and (caption_paths := find_caption_files(directory)):
        output.validate_paths([*caption_paths, values["backbone"]])
        image_model = _load_image_model(values["backbone"] or DEFAULT_BACKBONE)
        corpus, backbone = load_captioned_images(*caption_paths, image_model, table_settings)
    else:
        reason = "applies to image files, and this data holds feature vectors"
        reject_flags(values, ["backbone", *get_option_values(TableSettings)], reason)
        corpus, backbone = load_corel(directory) if directory else synthetic_corpus(), None
        output.validate_paths([])
    model, report = run_image_text_experiment(corpus, settings, backbone)
    columns = METRIC_LABELS | {"validation": "held-out AvgP"}
    output.write_results(model, report, format_report(report, SUMMARY, columns))


def _load_image_model(source: str) -> ImageModel:
    from experiments.similarity.images.decoding import Preprocessing
    from experiments.similarity.images.model import ImageModel
    from experiments.similarity.images.pretrained import PRETRAINED_IMAGE_SIZE, load_resnet18
    from experiments.similarity.model_file import load_embedding_model

    if not source.lower().endswith(".npz"):
        return ImageModel(load_resnet18(source), Preprocessing(PRETRAINED_IMAGE_SIZE, crop=True))
    model = load_embedding_model(source).model
    if not isinstance(model, ImageModel):
        raise InputError(f"{source}: a backbone must be a model that `images` saved")
    return model
