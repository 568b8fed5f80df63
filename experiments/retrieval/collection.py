"""The files of a test collection, and its judgments."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from experiments.console.log import log_warning
from experiments.errors import InputError, format_names
from experiments.io.compression import strip_compression_suffix
from experiments.io.entries import validate_unique_documents
from experiments.io.ids import escape_id, escape_ids
from experiments.io.judgments import read_judgments
from experiments.io.sources import DataSource, get_source_name
from experiments.storage.atomic import FilePath

CORPUS_NAMES = ("corpus.jsonl", "documents.jsonl", "docs.jsonl")
QUERIES_NAMES = ("queries.jsonl",)
QRELS_NAMES = ("qrels.txt", "qrels.tsv", "qrels.trec", "qrels")

type Labels = dict[str, dict[str, float]]  # By qid, and then by document id.


class CollectionFiles(NamedTuple):
    """The paths of a collection. Without judgments, `qrels` is None."""

    corpus: Path
    queries: Path
    qrels: Path | None


def find_collection_files(
    directory: FilePath, queries: FilePath | None = None, qrels: FilePath | None = None
) -> CollectionFiles:
    """Find the files of a collection, each of which may be compressed.

    Args:
        directory: Holds `corpus.jsonl`, `queries.jsonl`, and `qrels.txt` or BEIR's `qrels/`.
        queries: Replaces the directory's queries. Its judgments then do not apply, because the
            same qid may name another query.
        qrels: Replaces the directory's judgments.

    Returns:
        The paths.
    """
    directory = Path(directory)
    if not directory.is_dir():
        raise InputError(f"{directory}: expected a directory with corpus.jsonl and queries.jsonl")
    corpus_path = _find_file(directory, CORPUS_NAMES)
    queries_path = Path(queries) if queries else _find_file(directory, QUERIES_NAMES)
    if not corpus_path or not queries_path:
        raise InputError(f"{directory}: has no {'queries' if corpus_path else 'corpus'}.jsonl")
    if qrels or queries:
        return CollectionFiles(corpus_path, queries_path, Path(qrels) if qrels else None)
    return CollectionFiles(corpus_path, queries_path, _find_qrels(directory))


def read_labels(qrels: DataSource, qids: Collection[str], document_ids: Sequence[str]) -> Labels:
    """Read the judgments of the queries `qids` and the documents `document_ids`.

    Args:
        qrels: Anything that `read_judgments` accepts. A negative label means unjudged.
        qids: The known queries.
        document_ids: The known documents.

    Returns:
        The labels of each known query that has a judgment.
    """
    entries, name = read_judgments(qrels), get_source_name(qrels)
    qid_by_token = {escape_id(qid): qid for qid in qids}
    id_by_token = dict(zip(escape_ids(list(document_ids)), document_ids, strict=True))
    labels: Labels = {}
    unknown_ids = []
    for token, rows in entries.iter_queries():
        rows = rows[entries.values[rows] >= 0]
        if (qid := qid_by_token.get(escape_id(token))) is None or not len(rows):
            continue
        validate_unique_documents(name, qid, tokens := entries.decode_document_ids(rows))
        pairs = zip(tokens, entries.values[rows].tolist(), strict=True)
        labels[qid] = {id_by_token[key]: label for key, label in pairs if key in id_by_token}
        unknown_ids += [key for key in tokens if key not in id_by_token]
    if not labels:
        raise InputError(
            f"{name}: judges none of the queries; its qids are {format_names(entries.qids, 3)}, "
            f"and the queries' are {format_names(list(qids), 3)}"
        )
    if not any(labels.values()):
        raise InputError(
            f"{name}: judges none of the documents; its ids are {format_names(unknown_ids, 3)}, "
            f"and the corpus's are {format_names(document_ids, 3)}"
        )
    if unknown_ids:
        log_warning(f"{name}: judged documents not in the corpus: {format_names(unknown_ids, 3)}")
    return labels


def _find_file(directory: Path, names: Sequence[str]) -> Path | None:
    """Return the file that has one of `names`, with or without a compression suffix."""
    paths = [
        path
        for path in sorted(directory.iterdir())
        if strip_compression_suffix(path.name).lower() in names and path.is_file()
    ]
    if len(paths) > 1:
        raise InputError(f"{directory}: has both {paths[0].name} and {paths[1].name}; keep one")
    return paths[0] if paths else None


def _find_qrels(directory: Path) -> Path | None:
    """Return the qrels file, or else the split that BEIR's loader reads by default."""
    if path := _find_file(directory, QRELS_NAMES):
        return path
    paths = [*sorted(directory.glob("qrels/[!.]*")), *sorted(directory.glob("*qrels*"))]
    if len(paths := list(filter(Path.is_file, paths))) <= 1:
        return paths[0] if paths else None
    names = format_names([path.relative_to(directory).as_posix() for path in paths])
    if not (directory / "qrels").is_dir() or not (
        path := _find_file(directory / "qrels", ["test.tsv"])
    ):
        raise InputError(f"{directory}: has several qrels, {names}; select one with --qrels")
    log_warning(f"{directory}: using qrels/{path.name} of {names}; --qrels selects another")
    return path
