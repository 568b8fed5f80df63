"""The options of a benchmark run, and the data sets and baselines that they select."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from experiments.benchmarks import datasets
from experiments.benchmarks.runner import BASELINE_DIRECTORY, Command, SkipError, run_process
from experiments.errors import InputError


@dataclass
class Inputs:
    """The options of `cli.create_parser`, and a `temporary_directory` that is deleted on exit."""

    temporary_directory: Path
    repeats: int
    size: float
    all: bool
    peers: str | None
    release_python: str
    data: Path | None
    generated: Path | None
    long: Path | None
    short: Path | None
    large: Path | None
    theano: Path | None
    release: Path | None
    libraries: Path | None

    def __post_init__(self) -> None:
        if self.repeats < 1 or not 0 < self.size < float("inf"):
            raise InputError(
                f"--repeats and --size must be positive, got {self.repeats} and {self.size:g}"
            )
        for name, path in vars(self).items():
            if isinstance(path, Path) and name != "generated" and not path.is_dir():
                raise InputError(f"--{name} must be a directory, got {path}")
        if self.data is None and os.environ.get("HW3_DATA"):
            self.data = Path(os.environ["HW3_DATA"]).resolve()

    def scale_count(self, count: int, minimum: int = 10) -> int:
        """Return `count` multiplied by --size, but at least `minimum`."""
        return max(round(count * self.size), minimum)

    def find_public_data(self, name: str) -> Path:
        """Return the path of a public data set, or raise `SkipError`."""
        if self.data is None or not (self.data / name).exists():
            raise SkipError(f"needs {name} in --data or HW3_DATA")
        return self.data / name

    def get_or_generate(
        self, name: str, write: Callable[[Path], object], scaled: bool = True
    ) -> Path:
        """Return the path `name` in --generated. If it is missing, `write(path)` creates it.

        The name of `scaled` data starts with any --size other than 1.
        """
        prefix = f"x{self.size:g}-" if scaled and self.size != 1 else ""
        path = (self.generated or self.temporary_directory) / f"{prefix}{name}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as directory:
                write(temporary_path := Path(directory, name))
                temporary_path.rename(path)  # An interrupted run leaves no partial data at `path`.
        return path

    def get_folds(self, name: str) -> Path:
        """Return a public data set as uncompressed Fold1..5, the layout that baselines read."""
        return self.get_or_generate(
            name,
            lambda path: datasets.write_folds(
                path, datasets.read_partitions(self.find_public_data(name))
            ),
            scaled=False,
        )

    def get_short_folds(self) -> Path:
        """Return --short, or mq2008."""
        return self.short or self.get_folds("mq2008")

    def get_long_folds(self) -> Path:
        """Return --long, or random folds of HP2003's size."""
        return self.long or self.get_or_generate(
            "hp-shape", lambda path: datasets.write_hp_shape(path, self.scale_count(150))
        )

    def get_web_fold(self) -> Path:
        """Return one fold of MSLR-WEB10K's size, resampled from the public set mslr."""
        query_count = self.scale_count(10_000)
        return self.get_or_generate(
            "web10k",
            lambda path: datasets.write_web_shape(path, self.find_public_data("mslr"), query_count),
        )

    def create_theano_command(self, *arguments: object) -> Command | SkipError:
        """Return the Theano baseline with `arguments`, after filling its compilation cache."""
        return [*self._theano_command, *arguments] if self.theano else SkipError("needs --theano")

    @cached_property
    def _theano_command(self) -> list[object]:
        flags = f"floatX=float32,allow_gc=False,blas.ldflags=-L{self.theano}/lib -lopenblas"
        command: list[object] = ["env", f"THEANO_FLAGS={flags}", f"{self.theano}/bin/python"]
        command.append(BASELINE_DIRECTORY / "theano_lambdarank.py")
        datasets.write_hp_shape(self.temporary_directory / "warm-up", 5)
        run_process([*command, self.temporary_directory / "warm-up", 1, 1])
        return command
