"""`multilabel predict`: each item's best labels under a saved model."""

import json
from collections.abc import Sequence

import numpy as np

from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.console.tables import Table
from experiments.extras import import_extra
from experiments.io.settings import ReadSettings
from experiments.multilabel.settings import UNUSED_READ_OPTIONS, PredictionSettings


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL_FILE", help="a model that --model saved")
    add("data", metavar="DATA_FILE", help="ARFF or a table with the model's feature columns")
    parser.add_settings(PredictionSettings)
    parser.add_common_flags("json")
    skipped_options = [*UNUSED_READ_OPTIONS, "ignore", "categories", "keep"]
    parser.add_settings(ReadSettings, skip=skipped_options, title="reading the data")


def run(values: OptionValues) -> None:
    settings = pop_settings(PredictionSettings, values)
    import_extra("scipy", "multilabel")
    from experiments.multilabel.model import load_model, score_items
    from experiments.multilabel.reader import open_table, read_items

    model = load_model(values["model"])
    table = open_table(values["data"], pop_settings(ReadSettings, values))
    item_ids: Sequence[str | int] = range(1, len(table) + 1)
    if settings.id is not None:
        item_ids = table.read_text(table.require_column(settings.id, "--id")).tolist()
    scores = score_items(model, read_items(table, schema=model.scaling.schema))
    top_columns = np.argsort(-scores, axis=1, stable=True)[:, : settings.top]
    top_labels = np.array(model.settings["labels"], object)[top_columns].tolist()
    if values["json"]:
        top_scores = np.take_along_axis(scores, top_columns, axis=1).tolist()
        items = [
            {"id": item_id, "labels": labels, "scores": label_scores}
            for item_id, labels, label_scores in zip(item_ids, top_labels, top_scores, strict=True)
        ]
        print(json.dumps({"items": items}))
        return
    header = [settings.id or "item", *(f"label {k + 1}" for k in range(top_columns.shape[1]))]
    rows = [[item_id, *labels] for item_id, labels in zip(item_ids, top_labels, strict=True)]
    print(Table(header, rows).to_text())
