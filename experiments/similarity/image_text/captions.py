"""Reads image files with captions, as a corpus of feature vectors."""

import hashlib
from collections import Counter
from math import comb
from os.path import isfile
from pathlib import Path

from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.pamir.corel import is_arff
from experiments.pamir.corpus import Collection, Corpus
from experiments.pamir.sparse import build_indicator_matrix
from experiments.similarity.image_text.backbone import Backbone
from experiments.similarity.images.model import ImageModel
from experiments.similarity.images.sources import ImageSource
from experiments.similarity.settings import TableSettings
from experiments.similarity.split_files import (
    find_split_file,
    open_split_file,
    read_text_column,
    require_columns,
    select_columns,
)
from experiments.similarity.words import split_words

CAPTION_COLUMNS = (
    ("picture", "image", "file", "filename", "file name", "path"),
    ("caption", "text", "words", "keywords", "tags"),
)
MAX_VOCABULARY_SIZE = 16_000
MAX_QUERIES_PER_IMAGE = 80  # On average.

type Captions = dict[str, set[str]]  # The words of each image, by its relative path.


def find_caption_files(directory: Path) -> tuple[Path, Path] | None:
    """Return the train and the test table of `directory`, or None if it holds ARFF files."""
    if any(map(is_arff, directory.iterdir())):
        return None
    train_path, test_path = find_split_file(directory, "train"), find_split_file(directory, "test")
    if not train_path or not test_path:
        raise InputError(f"{directory}: expected Corel5k's ARFF files, or train.csv and test.csv")
    return train_path, test_path


def read_captions(path: Path, settings: TableSettings) -> Captions:
    """Read a table of images and captions. An image with several rows has the words of them all."""

    def is_image(name: str) -> bool:
        return isfile(path.parent / name)

    columns = select_columns(settings, CAPTION_COLUMNS)
    table = open_split_file(path, settings, columns[0], columns, is_image)
    image_column, caption_column = require_columns(table, columns)
    names = [name.replace("\\", "/") for name in table.read_strings(image_column)]
    texts = read_text_column(table, caption_column)
    captions: Captions = {}
    for row, (name, text) in enumerate(zip(names, texts, strict=True)):
        if not is_image(name):
            table.reject_row(row, f"there is no image {name!r} in {path.parent}")
        captions.setdefault(name, set()).update(split_words(text))
    return captions


def load_captioned_images(
    train_path: Path, test_path: Path, model: ImageModel, settings: TableSettings
) -> tuple[Corpus, Backbone]:
    """Read two tables of captions, and extract the features of their images.

    Args:
        train_path: The training table. Its words are the vocabulary.
        test_path: The test table, in the same directory.
        model: The feature extractor.
        settings: How to read the tables.

    Returns:
        The corpus, and the backbone that computes the same features for new images.
    """
    directory = train_path.parent
    train_captions, test_captions = (read_captions(p, settings) for p in (train_path, test_path))
    train_captions = drop_test_files(train_captions, test_captions, directory)
    splits = train_captions, test_captions
    vocabulary = _select_vocabulary(train_captions, train_path)
    word_ids = {word: index for index, word in enumerate(vocabulary)}
    train_ids, test_ids = (
        [sorted(word_ids[word] for word in words if word in word_ids) for words in split.values()]
        for split in splits
    )
    max_length = _select_max_query_length(train_ids)
    if max_length < max(map(len, train_ids + test_ids)):
        log_warning(f"queries are the subsets of a caption of up to {max_length} words")
    embeddings = [model.embed_source(ImageSource.from_files(directory, [*s])) for s in splits]
    backbone = Backbone(model, embeddings[0].mean(axis=0))
    train, test = (
        Collection(
            backbone.compute_features(split_embeddings),
            build_indicator_matrix(caption_ids, len(vocabulary)),
            max_length,
        )
        for split_embeddings, caption_ids in zip(embeddings, (train_ids, test_ids), strict=True)
    )
    return Corpus(directory.resolve().name, vocabulary, train, test), backbone


def drop_test_files(train: Captions, test: Captions, directory: Path) -> Captions:
    """Return `train` without the files in `directory` whose content is that of a test image."""

    def digest_file(name: str) -> bytes:
        return hashlib.sha256((directory / name).read_bytes()).digest()

    test_digests = set(map(digest_file, test))
    kept = {name: words for name, words in train.items() if digest_file(name) not in test_digests}
    if not kept:
        raise InputError(f"{directory}: all {len(train):,} training images are also test images")
    if dropped_count := len(train) - len(kept):
        log_warning(f"{dropped_count:,} training images are also test images, and are dropped")
    return kept


def _select_vocabulary(captions: Captions, path: Path) -> list[str]:
    """Return the most frequent words, in descending order of frequency."""
    counts = Counter(word for words in captions.values() for word in words)
    if all(count == len(captions) for count in counts.values()):
        raise InputError(f"{path}: no word is in one caption and missing from another")
    if len(counts) > MAX_VOCABULARY_SIZE:
        log_warning(
            f"of {len(counts):,} caption words, the {MAX_VOCABULARY_SIZE:,} most frequent are used"
        )
    return sorted(counts, key=lambda word: (-counts[word], word))[:MAX_VOCABULARY_SIZE]


def _select_max_query_length(captions: list[list[int]]) -> int:
    """Return the largest subset size that keeps the queries within `MAX_QUERIES_PER_IMAGE`."""
    length_counts = Counter(map(len, captions))
    query_count, max_length = 0, 1
    for size in range(1, max(length_counts) + 1):
        query_count += sum(count * comb(length, size) for length, count in length_counts.items())
        if query_count > MAX_QUERIES_PER_IMAGE * len(captions):
            break
        max_length = size
    return max_length
