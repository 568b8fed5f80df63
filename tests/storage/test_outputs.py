"""Output protection by digest, directory locks, and atomic writes."""

import errno
import json
import os

import numpy as np
import pytest

import hw3
from experiments.errors import InputError
from experiments.storage import model_file
from experiments.storage.atomic import write_atomic
from experiments.storage.outputs import (
    MANIFEST_NAME,
    OutputDirectory,
    validate_output_path,
    write_output,
)


def test_train_replaces_only_its_own_ranking_model_unless_forced(run_cli, folds, tmp_path):
    data, path = folds / "Fold1/test.txt", tmp_path / "m.npz"
    command = ["train", data, "--epochs", 1, "--model"]
    for write_other_file in [
        lambda: path.write_text("user data"),
        lambda: np.savez(path, header="user data"),
        lambda: model_file.save_model(path, "pamir", {}, {}),
    ]:
        write_other_file()
        original = path.read_bytes()
        assert "--force" in run_cli(*command, path, status=2).err
        with pytest.raises(ValueError, match="not overwritten"):
            hw3.LambdaRankHW(5).save(path)
        assert path.read_bytes() == original
    run_cli(*command, path, "--force")
    run_cli(*command, path)
    assert "also an input" in run_cli(*command, data, "--force", status=2).err


def test_edited_output_is_protected(tmp_path):
    write_output(path := tmp_path / "scores.txt", "score file", "1\n")
    validate_output_path(path, "score file")
    path.write_text("2\n")
    with pytest.raises(InputError, match="not an unmodified score file"):
        validate_output_path(path, "score file")


def test_replace_all_removes_only_earlier_outputs(tmp_path):
    output = OutputDirectory(tmp_path, "report")
    output.replace_all({"a.txt": "a", "figures/b.png": b"b"})
    (tmp_path / "user.txt").write_text("user data")
    output.validate_replace_all(["a.txt"])
    output.replace_all({"a.txt": "new"})
    assert sorted(path.name for path in tmp_path.iterdir()) == [MANIFEST_NAME, "a.txt", "user.txt"]
    assert output.list_files() == ["a.txt"]
    assert output.is_intact("a.txt")


def test_corrupt_manifest_protects_files_and_never_lists_outside_paths(tmp_path):
    output = OutputDirectory(tmp_path / "out", "report")
    output.write("a.txt", "a")
    outside = json.dumps({"name": "../outside.txt", "kind": "report", "sha256": "0"})
    (output.path / MANIFEST_NAME).write_bytes(f'[1]\n{outside}\n{{"name": "a.t'.encode() + b"\xff")
    assert output.list_files() == []
    with pytest.raises(InputError, match="--force"):
        output.validate(["a.txt"])
    output.write("b.txt", "b")
    assert output.is_intact("b.txt")


def test_locked_directory_rejects_second_writer(tmp_path):
    output = OutputDirectory(tmp_path, "report")
    with output.lock():
        output.write("a.txt", "a")
        with pytest.raises(InputError, match="another run"), output.lock():
            pass
    with output.lock():
        assert output.is_intact("a.txt")


def test_full_disk_names_path_and_keeps_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_atomic(tmp_path / "f", "old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space") as caught:
        write_atomic(tmp_path / "f", "new")
    assert caught.value.filename == str(tmp_path / "f")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_next_write_removes_temporary_file_of_killed_process(run_python, tmp_path):
    (tmp_path / ".user.part").write_text("not hw3's")
    script = (
        "import os, sys; from experiments.storage.atomic import write_atomic; "
        "os.fsync = lambda _: os._exit(9); write_atomic(sys.argv[1], 'a')"
    )
    run_python("-c", script, tmp_path / "f", status=9)
    assert len(list(tmp_path.iterdir())) == 2
    write_atomic(tmp_path / "f", "b")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".user.part", "f"]
