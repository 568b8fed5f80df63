"""The options of the click commands. JAX is not imported."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from experiments.console.options import Options, integer, list_of, number, one_of, option, text
from experiments.errors import InputError
from experiments.settings.training import MAX_LAYERS, MAX_UNITS, NetworkSettings

CLICK_MODELS = ("rctr", "dctr", "pbm", "ubm", "sdbn", "dbn")
ESTIMATORS = ("dr", "ips", "snips")
USER_NAMES = (
    "perfect", "navigational", "informational", "cascade", "position-based", "dbn", "threshold",
    "diverse", "max-clicks", "mixture", "all", "any",
)  # fmt: skip
MAX_PAGE_LENGTH = 100  # For pages that are simulated or trained on.
MAX_CLIENTS = 100_000

_USER_HELP = f"the simulated user: {', '.join(USER_NAMES)}; or a table (see docs/clicks.md)"
_parse_layers = list_of(integer(1, MAX_UNITS), MAX_LAYERS)


@dataclass(frozen=True, kw_only=True)
class Fitting(Options):
    """The options for fitting click models."""

    models: tuple[str, ...] = option(
        CLICK_MODELS, list_of(one_of(*CLICK_MODELS)), "the click models to fit", "NAME[,NAME]"
    )
    rounds: int = option(50, integer(1, 100_000), "run at most N iterations of EM")
    prior_clicks: float = option(
        1.0, number(1e-6), "each probability is (X + successes) / (--prior-trials + trials)"
    )
    prior_trials: float = option(2.0, number(1e-6), "see --prior-clicks")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior_clicks >= self.prior_trials:
            raise InputError(
                f"prior_clicks must be below prior_trials ({self.prior_trials:g}), "
                f"got {self.prior_clicks:g}"
            )
        if not self.models:
            raise InputError("models is empty; name at least one click model")


def parse_user(value: object) -> str:
    """a user's name, or a table that describes a user"""
    if isinstance(value, str) and not value.lstrip().startswith("{"):
        return value.strip().lower().replace("_", "-")
    table = json.loads(value) if isinstance(value, str) else value
    if not isinstance(table, Mapping):
        raise TypeError
    return json.dumps(table, sort_keys=True)  # Text is hashable, and fits in a config file.


@dataclass(frozen=True, kw_only=True)
class UserSettings(Options):
    """The simulated user."""

    user: str = option("perfect", parse_user, _USER_HELP, "NAME")
    top_grade: float | None = option(
        None, number(0, 100, above=True), "the highest label (default: that of the data)", "X"
    )


@dataclass(frozen=True, kw_only=True)
class SimulationSettings(UserSettings):
    """The user and the logging policy of a simulated log."""

    user: str = option("position-based", parse_user, _USER_HELP, "NAME")
    pages: int = option(100, integer(1, 10**7), "the number of result pages for each query")
    shown: int = option(10, integer(1, MAX_PAGE_LENGTH), "the number of results on a page")
    logger: str | None = option(
        None, text, "a saved model that ranks the pages (default: a weak ranker)", "MODEL_FILE"
    )
    logger_share: float = option(
        0.01, number(0, 1), "the fraction of the queries that the weak ranker is trained on"
    )
    shuffle: float = option(
        0.25, number(0, 1e6), "noise on each page's scores, in standard deviations; 0: fixed order"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.logger and self.logger_share != SimulationSettings.logger_share:
            raise InputError("logger_share is a setting of the weak ranker, which logger replaces")


@dataclass(frozen=True, kw_only=True)
class LogColumns(Options):
    """The columns of a log table, in addition to `qid` and `docid`."""

    position: str | None = option(
        None, text, "the column of ranks (default: position or rank)", "COLUMN"
    )
    click: str | None = option(
        None, text, "the column of clicks, 0 or 1 (default: click or clicked)", "COLUMN"
    )
    page: str | None = option(
        None, text, "the column of page ids (default: page or session, if present)", "COLUMN"
    )
    propensity: str | None = option(
        None, text, "a column with each row's examination probability (default: none)", "COLUMN"
    )
    first_position: int | None = option(
        None, integer(0, 1), "the position of a page's first result (default: detected)", "0|1"
    )


@dataclass(frozen=True, kw_only=True)
class OfflineSettings(NetworkSettings):
    """The network of `learn`."""

    epochs: int = option(20, integer(1), "train for at most N epochs")
    patience: int = option(
        5, integer(0), "stop after N epochs with no gain on validation; 0: never"
    )
    hidden: tuple[int, ...] = option((32,), _parse_layers, "the hidden layers' sizes", "N[,N]")


@dataclass(frozen=True, kw_only=True)
class WeightingSettings(Options):
    """The options of every learner that weights clicks."""

    max_weight: float = option(20.0, number(1), "clip a click's weight to X; rank 1 has weight 1")


@dataclass(frozen=True, kw_only=True)
class PropensitySettings(Options):
    """The examination by rank, if it is known."""

    propensities: tuple[float, ...] | None = option(
        None,
        list_of(number(0, above=True), MAX_PAGE_LENGTH),
        "each rank's examination probability (default: estimated from the log)",
        "X,X,...",
    )


@dataclass(frozen=True, kw_only=True)
class IpsSettings(PropensitySettings, WeightingSettings):
    """The options of inverse propensity scoring."""


@dataclass(frozen=True, kw_only=True)
class EstimatorSettings(PropensitySettings):
    """The options for estimating a ranker's quality from a log."""

    estimator: str = option(
        "dr",
        one_of(*ESTIMATORS),
        "dr: doubly robust; ips: inverse propensity scoring; snips: self-normalized",
        "|".join(ESTIMATORS),
    )
    k: int = option(10, integer(1, MAX_PAGE_LENGTH - 1), "the cutoff of DCG")
    rerank: str | None = option(
        None,
        one_of("query", "page"),
        "a model ranks all documents of a query, or only those of one page (default: query, if "
        "each document id has one feature vector)",
        "query|page",
    )
    average: str = option(
        "pages", one_of("pages", "queries"), "what has equal weight in the mean", "pages|queries"
    )
    max_weight: float | None = option(
        None,
        number(1),
        "clip a click's importance weight to X (default: 100 for dr, else no clipping)",
        "X",
    )
    seed: int = option(0, integer(0), "seed of the bootstrap")


@dataclass(frozen=True, kw_only=True)
class OnlineSettings(NetworkSettings):
    """The network of `online` and `federated`. Each update follows one page or one round."""

    hidden: tuple[int, ...] = option(
        (), _parse_layers, "the hidden layers' sizes (default: none)", "N[,N]"
    )
    learning_rate: float = option(
        0.1, number(above=True), "the optimizer's learning rate (default 0.1; foltr-es 0.001)"
    )
    unused_options = ("epochs", "patience", "batch_queries", "stochastic_scores")


@dataclass(frozen=True, kw_only=True)
class PdgdSettings(Options):
    """The options of PDGD."""

    impressions: int = option(10_000, integer(1, 10**8), "the number of result pages to train on")


@dataclass(frozen=True, kw_only=True)
class FederatedSettings(Options):
    """The options of every federated learner."""

    clients: int = option(
        10, integer(1, MAX_CLIENTS), "the number of clients (default 10; foltr-es 500)"
    )
    rounds: int = option(1000, integer(1, 10**6), "rounds of training (default 1000; foltr-es 250)")
    interactions: int = option(4, integer(1, 1000), "the pages that a client shows in each round")


@dataclass(frozen=True, kw_only=True)
class FpdgdSettings(Options):
    """The privacy options of FPDGD."""

    clip: float | None = option(
        None, number(above=True), "fpdgd: clip the L2 norm of a client's weights to X", "X"
    )
    noise: float | None = option(
        None, number(above=True), "fpdgd: the scale of Laplace noise on the clients' sum", "X"
    )


@dataclass(frozen=True, kw_only=True)
class FoltrEsSettings(Options):
    """The options of FOLtR-ES."""

    spread: float = option(0.01, number(above=True), "foltr-es: perturbations' standard deviation")
    truth: float = option(
        1.0, number(1 / 11, 1, above=True), "foltr-es: the probability of reporting the true MaxRR"
    )


@dataclass(frozen=True, kw_only=True)
class PageLimitSettings(Options):
    """A client's limit on the pages that it reports."""

    max_pages: int | None = option(
        None, integer(1), "reject a server whose rounds x interactions exceed N", "N"
    )


def parse_address(value: str) -> str:
    """HOST:PORT, such as 127.0.0.1:8080"""
    match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", value, re.ASCII)
    if not match or not 0 < int(match[1]) < 2**16:
        raise ValueError
    return value


@dataclass(frozen=True, kw_only=True)
class ConnectionSettings(Options):
    """The connection between `server` and `client`."""

    address: str = option("127.0.0.1:8080", parse_address, "the server's address", "HOST:PORT")
    timeout: float = option(60.0, number(0, 86_400, above=True), "seconds to wait for a response")
