"""Compressed files and zip archives, through the one shared opener."""

import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd

import pytest

from experiments.errors import InputError
from experiments.io.compression import open_compressed
from experiments.io.sources import read_dataset
from experiments.io.text import open_binary

LETOR = b"2 qid:7 1:0.5 2:1\n0 qid:7 1:0.25 2:3\n"


def create_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "BZ2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd.compress,
    "zip": lambda data: create_zip({"set/": "", "set/a.txt": data, "__MACOSX/set/._a.txt": "x"}),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_reads_compressed_letor_file(write_file, suffix):
    dataset = read_dataset(write_file(f"a.txt.{suffix}", COMPRESSORS[suffix](LETOR)))
    assert (dataset.features.tolist(), dataset.labels.tolist()) == ([[0.5, 1], [0.25, 3]], [2, 0])


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_finds_group_file_of_compressed_file(write_file, suffix):
    write_file("b.txt.query", "1\n1\n")
    path = write_file(f"b.txt.{suffix}", COMPRESSORS[suffix](LETOR.replace(b"qid:7 ", b"")))
    assert read_dataset(path).lengths.tolist() == [1, 1]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_rejects_truncated_or_misnamed_file(write_file, suffix):
    for content in (COMPRESSORS[suffix](LETOR)[:-9], LETOR):
        with pytest.raises(InputError, match=rf"a\.{suffix}: corrupt \w+ data"):
            read_dataset(write_file(f"a.{suffix}", content))
    with pytest.raises(FileNotFoundError):
        open_binary(write_file("a", "").with_name(f"absent.{suffix}"))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_written_file_reads_back(tmp_path, suffix):
    path = tmp_path / f"a.txt.{suffix}"
    with path.open("wb") as file, open_compressed(file, path) as stream:
        stream.write(LETOR * 9)
    with open_binary(path) as file:
        assert file.read() == LETOR * 9 != path.read_bytes()


def test_rejects_zip_archive_of_several_files(write_file):
    path = write_file("a.zip", create_zip({"train.txt": LETOR, "test.txt": LETOR}))
    with pytest.raises(InputError, match=r"expected one file .* got 2 \('train.txt', 'test.txt'"):
        read_dataset(path)


def test_zip_member_name_selects_table_format(write_file):
    pytest.importorskip("pyarrow")
    path = write_file("export.zip", create_zip({"rows.jsonl": '{"q": 1, "y": 2, "x": 0.5}'}))
    assert read_dataset(path, qid="q", label="y").features.tolist() == [[0.5]]
