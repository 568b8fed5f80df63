"""`similarity search`: rank items for each query."""

import json
from pathlib import Path

from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.console.tables import format_plain_text
from experiments.errors import InputError
from experiments.io.trec import RUN_KIND, format_run
from experiments.pamir.settings import SearchSettings
from experiments.similarity.commands.inference import (
    ITEMS_HELP,
    add_model_arguments,
    load_inference_model,
)
from experiments.similarity.text.documents import read_queries
from experiments.storage.model_file import Json
from experiments.storage.outputs import validate_output_path, write_output

MAX_PREVIEW_LENGTH = 80  # Of a document's text, in characters.


def add_arguments(parser: Parser) -> None:
    add_model_arguments(parser, f"{ITEMS_HELP}; or the file that `embed --out` wrote")
    add = parser.add_argument
    add("texts", nargs="*", metavar="QUERY", help="a text, an image or words")
    add("--queries", type=Path, metavar="FILE", help="read queries with ids from JSON Lines")
    add("--trec", type=Path, metavar="FILE", help="write a TREC run for --queries")
    parser.add_settings(SearchSettings)
    parser.add_common_flags("json", "force")


def run(values: OptionValues) -> None:
    top = pop_settings(SearchSettings, values).top
    queries_path, run_path = values["queries"], values["trec"]
    if bool(values["texts"]) == bool(queries_path):
        raise InputError("expected either a QUERY or --queries FILE")
    if run_path:
        if not queries_path:
            raise InputError("--trec needs the qids of --queries FILE")
        inputs = values["model"], values["items"], queries_path
        validate_output_path(run_path, RUN_KIND, inputs=inputs, force=values["force"])
    queries = (
        [{"id": qid, "query": text} for qid, text in read_queries(queries_path).items()]
        if queries_path
        else [{"query": text} for text in values["texts"]]
    )
    loaded = load_inference_model(values["model"])
    from experiments.similarity.search import search_collection
    from experiments.similarity.text.model import TextModel

    text_model = loaded.model if isinstance(loaded.model, TextModel) else None
    texts = [query["query"] for query in queries]
    rankings = search_collection(loaded, values["items"], texts, top)
    results: list[Json] = []
    for query, ranking in zip(queries, rankings, strict=True):
        matches: list[Json] = []
        for item, score, document_id in ranking:
            match: Json = {"id": document_id} if document_id else {}
            match |= {"item": item, "score": score}
            if text_model:
                match["duplicate"] = text_model.are_duplicates(query["query"], item, score)
            matches.append(match)
        results.append({**query, "matches": matches})
    if run_path:
        write_output(run_path, RUN_KIND, _format_trec_run(results, values["items"]))
    if values["json"]:
        threshold = text_model.threshold if text_model else None
        report = {"results": results, "threshold": threshold, "synthetic": loaded.synthetic}
        print(json.dumps(report))
    elif not run_path:
        print("\n".join(map(_format_result, results)))


def _format_trec_run(results: list[Json], items_path: Path) -> str:
    if "id" not in results[0]["matches"][0]:
        raise InputError(f"{items_path}: has no document ids; --trec needs documents as .jsonl")
    rows = [(r["id"], match["id"], match["score"]) for r in results for match in r["matches"]]
    qids, document_ids, scores = zip(*rows, strict=True)
    return format_run(qids, document_ids, scores, "similarity")


def _format_result(result: Json) -> str:
    lines = [_format_text(result, "query")]
    for rank, match in enumerate(result["matches"], 1):
        label = "  (duplicate)" if match.get("duplicate") else ""
        lines.append(f"{rank:4}  {match['score']:7.4f}  {_format_text(match, 'item')}{label}")
    return "\n".join(lines)


def _format_text(record: Json, key: str) -> str:
    """Return `record[key]`; or, if the record has an id, that id and the start of the text."""
    text = record[key]
    if "id" in record:
        ellipsis = "..." if len(text) > MAX_PREVIEW_LENGTH else ""
        text = f"{record['id']}  {text[:MAX_PREVIEW_LENGTH]}{ellipsis}"
    return format_plain_text(text)
