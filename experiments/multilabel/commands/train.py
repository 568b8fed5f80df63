"""`multilabel [TRAIN_FILE [TEST_FILE]]`: train a model, and evaluate it on test items."""

import json
from typing import TYPE_CHECKING

from experiments.console.log import log_info, log_warning
from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.console.tables import Table
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.io.settings import ReadSettings
from experiments.multilabel.measures import LabelRanking, describe_items_without_pairs
from experiments.multilabel.settings import (
    MODEL_KIND,
    UNUSED_READ_OPTIONS,
    MultilabelSettings,
)
from experiments.storage.model_file import validate_model_path

if TYPE_CHECKING:
    from experiments.data.dataset import QueryDataset


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("train", nargs="?", metavar="TRAIN_FILE", help="ARFF or a table (default: synthetic data)")
    add("test", nargs="?", metavar="TEST_FILE", help="test items, with the same columns")
    add(
        "--labels",
        metavar="X.xml|N|NAME,...",
        help="the label columns: Mulan's XML file, the number of last columns, or their names",
    )
    add("--model", metavar="FILE", help="save the model")
    parser.add_common_flags("json", "force", "config")
    parser.add_settings(MultilabelSettings, title="training")
    parser.add_settings(ReadSettings, skip=UNUSED_READ_OPTIONS, title="reading the data")


def run(values: OptionValues) -> None:
    settings, model_path = pop_settings(MultilabelSettings, values), values["model"]
    import_extra("scipy", "multilabel")
    from experiments.multilabel.duplicates import drop_test_items
    from experiments.multilabel.training import train_model

    if model_path is not None:
        inputs = [values[name] for name in ("train", "test", "labels", "config")]
        validate_model_path(model_path, MODEL_KIND, inputs=inputs, force=values["force"])
    label_names, train, test = _load_items(values)
    metrics, notes = {}, []
    if test is not None:
        item_count, train = train.row_count, drop_test_items(train, test)
        if dropped_count := item_count - train.row_count:
            notes.append(f"{dropped_count:,} training items equal a test item, and are dropped")
    model = train_model(train, label_names, settings)
    if model_path is not None:
        from experiments.multilabel.model import create_model

        create_model(model).save(model_path, force=values["force"], kind=MODEL_KIND)
        log_info(f"saved {model_path}")
    if test is not None:
        metrics = LabelRanking(test.labels, model.score_items(test)).means()
        notes += describe_items_without_pairs(test.labels)
    for note in [*model.scaling.describe(), *notes]:
        log_warning(note)

    model_settings = dict(model.settings)
    trials = model_settings.pop("trials")
    if values["json"]:
        metadata = {"loss": model.loss, "synthetic": values["train"] is None, "notes": notes}
        print(json.dumps(metrics | metadata | {"held_out": trials, "settings": model_settings}))
        return
    header = ["loss", "epochs", "held-out ranking loss"]
    print(Table(header, [list(trial.values()) for trial in trials]).to_text())
    if metrics:
        header = ["test", "ranking loss", "average precision", "coverage", "one-error"]
        print("\n" + Table(header, [[model.loss, *metrics.values()]]).to_text())


def _load_items(values: OptionValues) -> tuple[list[str], QueryDataset, QueryDataset | None]:
    """Return the labels' names, the training items, and the test items if there are any."""
    from experiments.multilabel import synthetic
    from experiments.multilabel.reader import open_table, read_items, resolve_label_names

    settings = pop_settings(ReadSettings, values)
    if values["train"] is None:
        if values["labels"] is not None or values["test"] or settings != ReadSettings():
            raise InputError("--labels and the options for reading need a training file")
        log_warning("no data was given, so this runs on synthetic items")
        train, test = synthetic.generate_items(600, seed=0), synthetic.generate_items(300, seed=1)
        return synthetic.LABEL_NAMES, train, test
    table = open_table(values["train"], settings)
    label_names = resolve_label_names(table, values["labels"])
    train = read_items(
        table, label_names, None, settings.ignore, settings.categories, settings.keep
    )
    if values["test"] is None:
        return label_names, train, None
    test = read_items(open_table(values["test"], settings), label_names, train.schema)
    return label_names, train, test
