"""`similarity embed`: the embeddings of new items, as JSON lines or as a file for `search`."""

import json
from pathlib import Path

from experiments.console.log import log_info
from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.similarity.commands.inference import add_model_arguments, load_inference_model
from experiments.similarity.embedding_file import EMBEDDING_FILE_KIND, write_embeddings
from experiments.storage.outputs import validate_output_path


def add_arguments(parser: Parser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="write an .npz, for `search`")
    parser.add_common_flags("json", "force")


def run(values: OptionValues) -> None:
    loaded, output_path = load_inference_model(values["model"]), values["out"]
    if output_path:
        if output_path.suffix.lower() != ".npz":
            raise InputError(f"{output_path}: --out writes NumPy arrays, so it must end in .npz")
        inputs = values["model"], values["items"]
        validate_output_path(output_path, EMBEDDING_FILE_KIND, inputs=inputs, force=values["force"])
    from experiments.similarity.search import embed_items

    items, embeddings, ids = embedded = embed_items(loaded.model, values["items"])
    report = ({"ids": ids} if ids else {}) | {"items": items, "synthetic": loaded.synthetic}
    if output_path:
        write_embeddings(output_path, embedded, loaded.fingerprint)
        log_info(f"saved {output_path}: embeddings of shape {embeddings.shape}")
        if values["json"]:
            print(json.dumps(report))
    elif values["json"]:
        print(json.dumps(report | {"embeddings": embeddings.tolist()}))
    else:
        for row, item in enumerate(items):
            record = {"item": item, "embedding": embeddings[row].tolist()}
            print(json.dumps({"id": ids[row]} | record if ids else record))
