import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from query import Queries, Query

jax.config.update("jax_numpy_rank_promotion", "raise")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import.

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Tests and their subprocesses share one compilation cache, and never use the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    settings = {
        "jax_compilation_cache_dir": str(shared / "compilation-cache"),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_enable_xla_caches": "none",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("HW3_CACHE", raising=False)
        patch.setenv("PYTHONWARNINGS", "ignore:Error reading persistent compilation cache")
        for name, value in settings.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        yield


@contextmanager
def configure_jax(settings):
    """Apply JAX options to this process and its subprocesses."""
    previous = {name: jax.config.values[name] for name in settings}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        yield
    for name, value in previous.items():
        jax.config.update(name, value)


@pytest.fixture(scope="session", autouse=True)
def unoptimized_xla():
    """Compile three times as fast, since most tests' inputs are too small to need fast code."""
    with configure_jax({"jax_disable_most_optimizations": True, "jax_optimization_level": "O0"}):
        yield


@pytest.fixture
def optimized_xla():
    """Compile as users do. The level is part of the key of `jax.jit`'s cache."""
    settings = {"jax_disable_most_optimizations": False, "jax_optimization_level": "UNKNOWN"}
    with configure_jax(settings):
        yield


@pytest.fixture(autouse=True)
def optimize_for_real_data(request):
    if "real_data" in request.fixturenames:
        request.getfixturevalue("optimized_xla")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real public data sets that HW3_DATA names."""
    directory = os.environ.get("HW3_DATA")
    if not directory:
        pytest.skip("needs real data: set HW3_DATA to its directory (see data/README.md)")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def run_python():
    """Run `python ARGS...` from the project's root, and return the completed process."""

    def run(*args, cwd=ROOT, status=0, **options):
        command = [sys.executable, *map(str, args)]
        process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def run_cli(capsys):
    """Run any hw3 command in this process, where tests share compiled code."""
    import hw3

    def run(*args, status=0, program=hw3):
        capsys.readouterr()
        try:
            program.main(args)
            actual_status = 0
        except SystemExit as system_exit:
            actual_status = system_exit.code
        out, err = capsys.readouterr()
        assert actual_status == status, err
        if status:
            assert out == ""
            assert [line[:6] for line in err.splitlines() if line[:5] != "note:"] == ["error:"]
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def make_queries():
    """Generate short queries with three grades, which features 1 and 2 predict."""

    def make(count=30, seed=0, features=5, sizes=(12, 20)):
        rng, queries = np.random.default_rng(seed), []
        for qid in range(1, count + 1):
            x = rng.random((rng.integers(*sizes), features)).round(6)
            relevance = x[:, 0] - x[:, 1] + rng.normal(0, 0.15, len(x))
            comments = [f"docid = D{qid}-{row}" for row in range(len(x))]
            queries.append(Query(qid, x, np.digitize(relevance, [0.2, 0.55]), comments))
        return Queries.of(queries)

    return make


@pytest.fixture(scope="session")
def write_queries():
    def write(path, queries, sparse=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            for query in queries:
                query.write_to(file, sparse)
        return path

    return write


@pytest.fixture(scope="session")
def write_folds(write_queries):
    def write(directory, queries):
        queries = list(queries)
        size = len(queries) // 5
        for index in range(5):
            rotated = queries[index * size :] + queries[: index * size]
            fold = directory / f"Fold{index + 1}"
            write_queries(fold / "train.txt", rotated[: 3 * size])
            write_queries(fold / "vali.txt", rotated[3 * size : 4 * size])
            write_queries(fold / "test.txt", rotated[4 * size :])
        return directory

    return write


@pytest.fixture(scope="session")
def folds(tmp_path_factory, make_queries, write_folds):
    """Five small folds. Tests share them, so never modify them."""
    return write_folds(tmp_path_factory.mktemp("folds"), make_queries())
