"""`features`: writes the features of each query's top documents as a table."""

import json
from dataclasses import asdict
from pathlib import Path

from experiments.console.log import log_info
from experiments.console.options import OptionValues, pop_settings
from experiments.console.parser import Parser
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.io.compression import open_compressed, strip_compression_suffix
from experiments.retrieval.settings import FeatureSettings
from experiments.storage.outputs import open_output, validate_output_path

TABLE_KIND = "feature table"
TEXT_SUFFIXES, BINARY_SUFFIXES = (".csv", ".tsv", ".jsonl"), (".parquet", ".feather")
REQUIRED_MODULES = ("pyarrow", "regex", "scipy", "sklearn", "Stemmer", "bm25s")


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add(
        "collection",
        metavar="COLLECTION_DIR",
        help="holds corpus.jsonl, queries.jsonl, and qrels.txt or BEIR's qrels/",
    )
    add("--out", required=True, metavar="TABLE", help="a .csv, .tsv, .jsonl, .parquet or .feather")
    add("--queries", metavar="FILE", help="other queries; without --qrels, they get no labels")
    add("--qrels", metavar="FILE", help="other judgments, such as BEIR's qrels/train.tsv")
    parser.add_settings(FeatureSettings)
    parser.add_common_flags("json", "force")


def run(values: OptionValues) -> None:
    """Write the table, and report its size."""
    settings, output_path = pop_settings(FeatureSettings, values), values["out"]
    suffix = Path(strip_compression_suffix(output_path)).suffix.lower()
    if suffix not in TEXT_SUFFIXES and not output_path.lower().endswith(BINARY_SUFFIXES):
        raise InputError(
            f"{output_path}: --out must end in one of {', '.join(TEXT_SUFFIXES)}, which may be "
            f"compressed, or in {' or '.join(BINARY_SUFFIXES)}"
        )
    from experiments.retrieval.collection import find_collection_files

    files = find_collection_files(values["collection"], values["queries"], values["qrels"])
    validate_output_path(output_path, TABLE_KIND, inputs=files, force=values["force"])
    for module_name in REQUIRED_MODULES:
        import_extra(module_name, "retrieval")
    from experiments.io.tabular.writer import write_columns
    from experiments.retrieval.extractor import FeatureExtractor
    from experiments.similarity.text.documents import read_queries

    queries = read_queries(files.queries)  # Before the corpus, so that an error is immediate.
    columns = FeatureExtractor(files.corpus, **asdict(settings)).compute_table(queries, files.qrels)
    with open_output(output_path, TABLE_KIND) as file, open_compressed(file, output_path) as stream:
        write_columns(stream, suffix, columns)
    names = [name for name in columns if name not in ("qid", "docid", "label")]
    query_count, row_count = len(set(columns["qid"])), len(columns["qid"])
    log_info(
        f"wrote {output_path}: {query_count:,} queries, {row_count:,} rows, {len(names)} features, "
        + (f"labels from {files.qrels}" if files.qrels else "no labels")
    )
    if values["json"]:
        report = {"table": output_path, "queries": query_count, "rows": row_count}
        print(json.dumps(report | {"features": names, "qrels": files.qrels and str(files.qrels)}))
