"""The Corel5k protocol: its ARFF files, its vocabulary and its queries."""

import re
from collections import defaultdict
from itertools import combinations, takewhile
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from scipy.special import comb

from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.pamir.corpus import Collection, Corpus
from experiments.pamir.sparse import build_indicator_matrix
from experiments.storage.atomic import FilePath

MAX_SUBSETS = 5_000_000


def load_corel(directory: FilePath) -> Corpus:
    """Read Mulan's `*train*.arff` and `*test*.arff` (data by Duygulu et al., 2002).

    Args:
        directory: The directory of the two files.

    Returns:
        The corpus. Its vocabulary is the words of at least two test images: 179 for Corel5k.
    """
    train_path, test_path = find_arff_files(directory)
    names, train_counts = read_counts(train_path)
    test_names, test_counts = read_counts(test_path)
    if names != test_names:
        raise InputError(f"{test_path}: its attributes differ from those of {train_path}")
    blob_count = count_blobs(names)
    if blob_count in (0, len(names)):
        raise InputError(
            f"{train_path}: expected numbered blob attributes (Cluster1, Cluster2, ...) "
            "and then caption words"
        )
    word_columns = blob_count + np.flatnonzero((test_counts[:, blob_count:] > 0).sum(axis=0) >= 2)
    if not len(word_columns):
        raise InputError(f"{test_path}: no word occurs in two captions, so the vocabulary is empty")
    train, test = (
        Collection(counts[:, :blob_count], counts[:, word_columns].sign())
        for counts in (train_counts, test_counts)
    )
    words = [names[column] for column in word_columns]
    return Corpus(Path(directory).resolve().name, words, train, test)


def read_counts(path: Path) -> tuple[list[str], csr_array]:
    """Return an ARFF file's attribute names, and its (images, attributes) counts in float32."""
    import_extra("arff", "pamir")
    from experiments.io.arff import read_arff

    table = read_arff(path)
    cells = table.values.tocoo()
    is_invalid = ~((cells.data >= 0) & (cells.data <= np.finfo(np.float32).max))
    if is_invalid.any():
        index = is_invalid.argmax()
        raise InputError(
            f"{path}: expected a count for {table.names[cells.col[index]]} of image "
            f"{cells.row[index]}, got a missing, negative or non-finite value"
        )
    return table.names, table.values.astype(np.float32)


def is_arff(path: Path) -> bool:
    """Return whether `path` has the suffix of an ARFF file, gzipped or not."""
    return path.name.lower().endswith((".arff", ".arff.gz"))


def find_arff_files(directory: FilePath) -> list[Path]:
    """Return the training and the test file. A sparse copy is preferred to a dense one."""
    paths = sorted(p for p in Path(directory).iterdir() if is_arff(p) and p.name[0] != ".")

    def find_file(split: str) -> Path:
        matches = [path for path in paths if split in path.name.lower()]
        matches = [path for path in matches if "sparse" in path.name.lower()] or matches
        if len(matches) != 1:
            names = ", ".join(path.name for path in matches) or "none"
            raise InputError(f"{directory}: expected one file named *{split}*.arff, got {names}")
        return matches[0]

    return [find_file("train"), find_file("test")]


def count_blobs(names: list[str]) -> int:
    """Count the leading attributes that are one prefix and a number, as Cluster1..Cluster499."""
    pattern = re.compile(re.escape(names[0].rstrip("0123456789")) + r"\d+")
    return len(list(takewhile(pattern.fullmatch, names)))


def caption_queries(
    captions: csr_array, max_length: int | None = None
) -> tuple[csr_array, csr_array]:
    """Make every non-empty subset of a caption a query.

    Args:
        captions: (images, words).
        max_length: If set, subsets of more words are omitted.

    Returns:
        The queries, (queries, words), and the relevance, (queries, images), both of 0 and 1. An
        image is relevant if its caption has all the words of the query.
    """
    captions = csr_array(captions > 0).sorted_indices()
    image_count, word_count = captions.shape
    caption_lengths = np.diff(captions.indptr)
    query_lengths = range(1, (max_length or min(caption_lengths.max(initial=0), 64)) + 1)
    if sum(comb(caption_lengths, length).sum() for length in query_lengths) > MAX_SUBSETS:
        raise InputError(
            f"the captions have more than {MAX_SUBSETS:,} subsets to use as queries; "
            f"the longest has {caption_lengths.max()} words"
        )
    images_by_query: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for image, caption in enumerate(np.split(captions.indices, captions.indptr[1:-1])):
        for length in query_lengths[: len(caption)]:
            for query in combinations(caption.tolist(), length):
                images_by_query[query].append(image)
    queries = build_indicator_matrix(images_by_query, word_count)
    return queries, build_indicator_matrix(images_by_query.values(), image_count)
