"""`similarity images`: train a ResNet with triplets."""

from argparse import BooleanOptionalAction
from functools import partial
from pathlib import Path

from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.similarity.commands.experiment import (
    ExperimentOutput,
    add_output_arguments,
    create_settings,
    format_defaults,
    format_report,
)
from experiments.similarity.dependencies import require_training_libraries
from experiments.similarity.settings import DEFAULT_BACKBONE, FINE_TUNING_DEFAULTS, ImageSettings

SUMMARY = (
    "{train:,} training images of {train_classes:,} classes, "
    "{test:,} test images of {test_classes:,}"
)
COLUMNS = {"recall_at_1": "Recall@1", "map": "MAP", "auc": "verification AUC"}


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    train_help = "a directory or a zip file, with a subdirectory for each class"
    add("train", nargs="?", type=Path, metavar="TRAIN_PATH", help=train_help)
    add("test", nargs="?", type=Path, metavar="TEST_PATH", help="the same, with other classes")
    backbone_help = f"fine-tune a ResNet-18: {DEFAULT_BACKBONE}, or a directory"
    add("--backbone", metavar="NAME", help=backbone_help)
    add("--trim", action=BooleanOptionalAction, help="crop a uniform background away (default on)")
    parser.add_settings(ImageSettings)
    add_output_arguments(parser)
    parser.epilog = f"With a backbone, the defaults become {format_defaults(FINE_TUNING_DEFAULTS)}."


def run(values: OptionValues) -> None:
    paths = [path for path in (values["train"], values["test"]) if path]
    output_path, backbone_name = values["out"], values["backbone"]
    settings = create_settings(ImageSettings, values, FINE_TUNING_DEFAULTS if backbone_name else {})
    if len(paths) == 1:
        raise InputError(
            "expected TEST_PATH after TRAIN_PATH, with classes that are not in training"
        )
    for path in paths:
        if output_path and output_path.resolve().is_relative_to(path.resolve()):
            raise InputError(f"--out must be outside {path}, whose images are the input")
    require_training_libraries()
    from experiments.similarity.images.contact_sheet import render_contact_sheet
    from experiments.similarity.images.experiment import run_image_experiment
    from experiments.similarity.images.pretrained import load_resnet18
    from experiments.similarity.images.sources import find_images
    from experiments.similarity.images.synthetic import generate_glyphs

    if paths:
        train, test = map(find_images, paths)
    else:
        train, test = generate_glyphs(range(40)), generate_glyphs(range(40, 60))
    output = ExperimentOutput("images", values, settings, "neighbours.png")
    output.validate_paths([*paths, backbone_name])
    backbone = load_resnet18(backbone_name) if backbone_name else None
    model, report, test_images = run_image_experiment(train, test, settings, backbone)
    render_plot = partial(render_contact_sheet, test_images, settings.seed)
    output.write_results(model, report, format_report(report, SUMMARY, COLUMNS), render_plot)
