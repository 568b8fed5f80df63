"""`pamir search`: rank the images of a matrix file, or a corpus's test images, for a few words."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.console.log import log_warning
from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.console.tables import format_plain_text
from experiments.errors import InputError
from experiments.pamir.commands.arguments import CORPUS_HELP, load_corpus, require_scipy
from experiments.pamir.settings import ScoringSettings, SearchSettings, SeedSettings
from experiments.storage.model_file import Json

if TYPE_CHECKING:
    from experiments.pamir.corpus import Corpus
    from experiments.pamir.model import PamirModel


def add_arguments(parser: Parser) -> None:
    parser.add_argument("words", nargs="+", metavar="WORD")
    parser.add_argument("--pictures", metavar="PATH", help=f"a matrix file, or {CORPUS_HELP}")
    model_help = "from `corel` or `train` (default: train one now)"
    parser.add_argument("--model", metavar="FILE", help=model_help)
    parser.add_settings(SearchSettings, ScoringSettings, SeedSettings)
    parser.add_common_flags("json")


def run(values: OptionValues) -> None:
    text, image_path, model_path = " ".join(values["words"]), values["pictures"], values["model"]
    if model_path and values["seed"] is not None:
        raise InputError("--seed would not be used, since nothing is trained when --model is given")
    top, seed = pop_settings(SearchSettings, values).top, pop_settings(SeedSettings, values).seed
    row_type = pop_settings(ScoringSettings, values).rows
    require_scipy()
    import numpy as np

    from experiments.pamir.matrices import read_matrix
    from experiments.pamir.model import PamirModel
    from experiments.pamir.search import search_images

    model = PamirModel.load(model_path) if model_path else None
    if model and not model.synthetic and not image_path:
        raise InputError("name the images to rank: --pictures DIR or --pictures FILE")
    if model and image_path and not Path(image_path).is_dir():
        corpus, images = None, read_matrix(image_path)
    elif image_path and Path(image_path).is_file():
        raise InputError(f"{image_path}: ranking a matrix file needs --model")
    else:
        corpus, _ = load_corpus(image_path)
        images, model = corpus.test.pictures, model or _train_model(corpus, text, seed)
    if images.shape[1] != model.blob_count:
        raise InputError(
            f"{image_path}: expected {model.blob_count} blobs, as in the model {model_path}, "
            f"got {images.shape[1]}"
        )
    model.validate_row_type(images, row_type)
    if row_type == "weighted" and model.weighting:  # The query's words still need their idf.
        weighting = model.weighting._replace(blob_idf=np.ones(model.blob_count))
        model = replace(model, weighting=weighting)
    results = [
        {"picture": row, "score": score, "caption": _get_test_caption(corpus, row)}
        for row, score in search_images(model, images, text, top)
    ]
    is_synthetic = model.synthetic or bool(corpus and corpus.synthetic)
    report = {"query": text, "synthetic": is_synthetic, "results": results}
    print(json.dumps(report) if values["json"] else _format_report(report))


def _train_model(corpus: Corpus, text: str, seed: int) -> PamirModel:
    from experiments.pamir.search import parse_query

    parse_query(text, corpus.words)  # Rejects an unknown word before training starts.
    log_warning("no --model is given, so one is trained first; `corel --model FILE` saves one")
    from experiments.pamir.selection import fit_pamir
    from experiments.training.compiling import keep_programs

    keep_programs()  # The dispatcher does not, because a search with --model never imports JAX.
    return replace(fit_pamir(corpus.train, seed), words=corpus.words, synthetic=corpus.synthetic)


def _get_test_caption(corpus: Corpus | None, row: int) -> list[str]:
    return [corpus.words[word] for word in corpus.test.captions[[row]].indices] if corpus else []


def _format_report(report: Json) -> str:
    label = "SYNTHETIC data: " if report["synthetic"] else ""
    lines = [f"{label}best images for {report['query']!r}", "  image    score"]
    for result in report["results"]:
        caption = format_plain_text(" ".join(result["caption"]))
        lines.append(f"{result['picture']:7} {result['score']:8.4f}  {caption}".rstrip())
    return "\n".join(lines)
