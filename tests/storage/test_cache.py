"""The caches save work, and never change a result."""

import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from experiments.storage import cache
from experiments.training import compiling

COMPILE_SCRIPT = """
import sys, jax, numpy as np
from experiments.training.compiling import keep_programs
keep_programs()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
result = jax.jit(lambda x: x * int(sys.argv[1]))(np.int32(3))
print(result, "hit" if "/jax/compilation_cache/cache_hits" in events else "miss")
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    return tmp_path / "hw3"


def test_compilation_cache_hits_unless_code_changed_or_entry_is_corrupt(
    cache_directory, run_python
):
    def compile_in_new_process(factor):
        process = run_python("-c", COMPILE_SCRIPT, factor)
        return (process.stdout + process.stderr).strip()

    assert compile_in_new_process(2) == "6 miss"
    [entry] = cache_directory.glob("jax/*/*-cache")
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert [compile_in_new_process(factor) for factor in (2, 2, 3)] == ["6 miss", "6 hit", "9 miss"]


def test_other_processor_or_core_count_uses_other_directory(monkeypatch):
    keys = {compiling._get_machine_key()}
    monkeypatch.setattr(compiling.platform, "machine", lambda: "another processor")
    keys.add(compiling._get_machine_key())
    monkeypatch.setattr(compiling, "count_cores", lambda: 999)
    assert len(keys | {compiling._get_machine_key()}) == 3


def test_cache_is_unused_if_disabled_or_unwritable(cache_directory, monkeypatch):
    monkeypatch.setenv("HW3_CACHE", "off")
    assert cache.get_entry_path("a") is None
    assert not cache_directory.exists()
    monkeypatch.delenv("HW3_CACHE")
    cache_directory.write_text("a file blocks the directory, even for an administrator")
    assert cache.get_entry_path("a") is None


@pytest.mark.skipif(sys.platform == "win32", reason="a Windows profile is private as a whole")
def test_cache_is_unused_unless_private(cache_directory):
    assert cache.get_cache_directory() == cache_directory
    assert stat.S_IMODE(cache_directory.stat().st_mode) == 0o700
    cache_directory.chmod(0o777)
    assert cache.get_cache_directory() is None


def test_least_recently_used_entries_are_evicted(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 450)
    for age, key in enumerate("abcd"):
        cache.get_entry_path(key).write_bytes(bytes(100))
        os.utime(cache_directory / f"{key}.entry", (age, age))
    cache.get_entry_path("a")  # This counts as a use.
    cache.get_entry_path("e").write_bytes(bytes(100))
    cache.evict_entries(cache_directory)
    assert sorted(path.stem for path in cache_directory.iterdir()) == ["a", "c", "d", "e"]


def test_concurrent_runs_agree_and_data_edit_takes_effect(
    run_python, folds, cache_directory, tmp_path
):
    data = tmp_path / "all.txt"
    data.write_text(text := (folds / "Fold1/train.txt").read_text())
    status = data.stat()

    def run_experiment(**environment):
        process = run_python("hw3.py", "--data", data, "--epochs", 2, env=os.environ | environment)
        return process.stdout, process.stderr

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: run_experiment(), range(2))
    assert first == second == run_experiment()
    assert any(cache_directory.glob("jax/*/*-cache"))
    data.write_text(text.replace("2 qid", "0 qid"))
    os.utime(data, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_experiment(HW3_CACHE="off") == run_experiment() != first


def test_import_and_training_change_no_global_setting(run_python, folds):
    script = """
import gc, os, signal, sys, jax
def get_settings():
    return dict(jax.config.values), dict(os.environ), gc.get_threshold(), signal.getsignal(2)
expected = get_settings()
import hw3
hw3.cross_validate(sys.argv[1], epochs=1)
print(get_settings() == expected)
"""
    assert run_python("-c", script, folds).stdout == "True\n"
