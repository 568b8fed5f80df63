"""PAMIR's settings. Each option is also a flag and a config key."""

from dataclasses import dataclass

from experiments.console.options import Options, boolean, integer, list_of, number, one_of, option

KERNELS = ("linear", "rbf")
BASELINES = ("svm", "logistic", "plsa", "svm-rbf")

_parse_positive = number(1e-30, 1e30)  # Training is in float32.


def parse_count(value: object) -> int:
    """an integer from 1 to 1e15, written as 1000000 or as 1e6"""
    count = number(1, 1e15)(value)
    if not count.is_integer():
        raise ValueError
    return int(count)


def _parse_baselines(value: object) -> tuple[str, ...]:
    """all, none, or some of svm,logistic,plsa,svm-rbf"""
    if isinstance(value, str):
        value = {"all": BASELINES, "none": ()}.get(value.lower(), value.replace(",", " ").split())
    return tuple(dict.fromkeys(list_of(one_of(*BASELINES))(value)))


@dataclass(frozen=True, kw_only=True)
class SeedSettings(Options):
    """The seed, which most commands take."""

    seed: int = option(0, integer(0), "the random seed")


@dataclass(frozen=True, kw_only=True)
class PamirSettings(SeedSettings):
    """The hyperparameters of one training run. A model file stores them."""

    c: float = option(0.1, _parse_positive, "the maximum step size; 0.1 suits rows of unit norm")
    iterations: int = option(300_000, parse_count, "the number of training triplets")
    kernel: str = option("linear", one_of(*KERNELS), "the kernel between images", "{linear,rbf}")
    gamma: float | None = option(
        None,
        _parse_positive,
        "the RBF kernel is exp(-gamma |p - p'|^2) (default: 1 / the images' total variance)",
        "X",
    )
    average: bool = option(False, boolean, "use the mean of W over all iterations")

    def __str__(self) -> str:
        has_gamma = self.kernel == "rbf" and self.gamma
        kernel = f"rbf, gamma {self.gamma:g}" if has_gamma else self.kernel
        weights = "averaged" if self.average else "last"
        return f"{kernel}, C {self.c:g}, {self.iterations:,} iterations, {weights} weights"


@dataclass(frozen=True, kw_only=True)
class TrainCommandSettings(Options):
    """The options of `train` that a model file does not store."""

    measure_freq: int | None = option(
        None, parse_count, "iterations between validations (default: a tenth of n_iter)", "N"
    )
    tfidf: bool = option(False, boolean, "the files hold counts: apply tf-idf and normalize rows")


@dataclass(frozen=True, kw_only=True)
class ComparisonSettings(SeedSettings):
    """The options of `corel`."""

    kernel: str | None = option(None, one_of(*KERNELS), "try only this kernel", "{linear,rbf}")
    baselines: tuple[str, ...] = option(
        BASELINES[:3], _parse_baselines, str(_parse_baselines.__doc__), "NAMES"
    )


@dataclass(frozen=True, kw_only=True)
class ScoringSettings(Options):
    """How `test` and `search` interpret matrix files."""

    rows: str | None = option(
        None,
        one_of("counts", "weighted"),
        "what the files hold, for a model that applies tf-idf itself (default: counts)",
        "{counts,weighted}",
    )


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Options):
    """The options of every `search` command."""

    top: int = option(10, parse_count, "the number of results for a query")


@dataclass(frozen=True, kw_only=True)
class ExportSettings(SeedSettings):
    """The options of `export`."""

    format: str = option(
        "bin", one_of("bin", "npz"), "the original tool's format, or SciPy's", "{bin,npz}"
    )
