"""`Model`: a trained ranker's parameters and scaling, and its file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments.console.options import (
    OptionValues,
    configured,
    get_option_values,
    pop_settings,
    reject_unused_options,
)
from experiments.data.dataset import QueryDataset
from experiments.data.scaling import Scaling
from experiments.errors import InputError, MissingExtraError
from experiments.io.settings import ReadSettings
from experiments.io.sources import DataSource, is_query_collection, read_dataset, regroup_rows
from experiments.io.tabular.reader import is_table
from experiments.storage import model_file
from experiments.storage.atomic import FilePath, is_path
from experiments.storage.model_file import Json
from experiments.training.early_stopping import raise_if_diverged
from experiments.training.part import Part
from experiments.training.scorer import Params, Scorer, ScoringFunction

KIND = "ranking"
SCALING_PREFIX = "scaling/"  # Of the names of the scaling's arrays in the file.
QUERIES_KEY = "training/queries"
PROBE_COUNT = 8


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """Everything that scoring new data needs.

    Attributes:
        algo: The name of the algorithm that trained it.
        scorer: The scoring code.
        params: The scorer's arrays, by name.
        scaling: The preprocessing of raw features.
        settings: The options of training and reading, the best epoch and its validation value.
        history: The training metrics of each epoch.
        training_context: During training, a label such as "lambdarank, fold 3, epoch 7".
        cached_scores: During training, a part and its scores, if the learner computed them.
        refit: During training, returns the final parameters if they differ; see `Stage.refit`.
        training_queries: (queries, 2) hashes that detect leaks in continued training, if known.
    """

    algo: str
    scorer: ScoringFunction
    params: Params
    scaling: Scaling
    settings: OptionValues
    history: tuple[Mapping[str, float], ...] = ()
    training_context: str = ""
    cached_scores: tuple[Part, np.ndarray] | None = None
    refit: Callable[[], Params] | None = None
    training_queries: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<Model {self.algo}: {self.feature_count} features, scaling {self.scaling.method}>"

    @property
    def feature_count(self) -> int:
        """The number of raw features."""
        return self.scaling.feature_count

    def get_feature_name(self, column: int) -> str:
        """Return the name of a raw column in a table, or its feature number in a LETOR file."""
        if schema := self.scaling.schema:
            return schema.names[column]
        return str(column if self.settings.get("zero_based") else column + 1)

    def get_params_like(self, params: Params) -> dict[str, np.ndarray]:
        """Return this model's parameters in float32, if they have the shapes of `params`."""
        actual, expected = _get_shapes(self.params), _get_shapes(params)
        for name in sorted(actual | expected):
            if actual.get(name) != expected.get(name):
                raise InputError(
                    f"the initial model ({self.algo}) does not fit this ranker and data: expected "
                    f"{name} of shape {expected.get(name)}, got {actual.get(name)}"
                )
        return {name: np.array(self.params[name], np.float32) for name in params}

    def score(self, part: Part) -> np.ndarray:
        """Return the flat scores of a part that has this model's scaling."""
        if self.cached_scores and self.cached_scores[0] is part:
            return self.cached_scores[1]
        scores = self.scorer.score(self.params, part)
        if self.training_context:
            raise_if_diverged(self.training_context, scores)
        elif not np.isfinite(scores).all():
            raise InputError("some scores are not finite: the features are too large for the model")
        return scores

    def read(
        self,
        data: DataSource,
        read_labels: bool = False,
        keep_comments: bool = False,
        **options: Any,
    ) -> QueryDataset:
        """Read data with this model's columns, in this model's order.

        Args:
            data: A file, a frame, a matrix or `Queries`.
            read_labels: Whether labels are needed. Unjudged rows then get label 0.
            keep_comments: Whether comments or document ids are needed.
            **options: Those of `ReadSettings`. The defaults are the ones used in training.

        Returns:
            The dataset.
        """
        scaling = self.scaling
        given_options = {name: value for name, value in options.items() if value}
        settings = get_option_values(pop_settings(ReadSettings, given_options))
        reject_unused_options(given_options, {"reading data": ReadSettings()})
        if not is_query_collection(data):
            is_tabular = is_table(data, bool(settings["qid"] or scaling.schema))
            for name in ["negative_labels"] if is_tabular else ["negative_labels", "zero_based"]:
                if not settings[name] and name in self.settings:
                    settings[name] = self.settings[name]
            ignores_unknown = scaling.sparse and not is_table(data)
            settings["feature_count"] = None if ignores_unknown else scaling.feature_count
            settings |= {"read_labels": read_labels, "keep_comments": keep_comments}
        dataset = read_dataset(data, **settings, schema=scaling.schema)
        return scaling.align(dataset.drop_unjudged(keep_ranked=True))

    def predict(self, data: DataSource, qid: Any = None, **options: Any) -> np.ndarray:
        """Score new data.

        Args:
            data: A file, a frame, a matrix or `Queries`.
            qid: A table's column name, or one id for each row. Only list-aware models need it.
            **options: Those of `ReadSettings`.

        Returns:
            (rows,) float32 scores, in the order of `data`.
        """
        if qid is None or isinstance(qid, str):
            return self.score_dataset(self.read(data, qid=qid, **options), data)
        return self.score_dataset(regroup_rows(self.read(data, **options), qid), data)

    def score_dataset(self, dataset: QueryDataset, source: object = None) -> np.ndarray:
        """Return the scores in the source's row order. Errors name `source`, if it is a path."""
        try:
            if dataset.qid_origin == "none" and self.is_list_aware():
                raise InputError(
                    f"{self.algo} scores a row by the others of its query, so it needs their "
                    "qids; name that column with --qid (in Python, qid=)"
                )
            if not len(dataset):
                return np.zeros(0, np.float32)
            return dataset.to_source_order(self.score(Part.of(dataset, self.scaling)))
        except InputError as error:
            raise InputError(f"{source}: {error}" if is_path(source) else error) from None

    def is_list_aware(self) -> bool:
        """Return whether a row's score depends on the other rows of its query."""
        if self.scaling.is_query_relative:
            return True
        row_count = PROBE_COUNT // 2
        return not _are_close(self._score_probes(row_count), self._score_probes()[:row_count])

    def serialize(self) -> tuple[dict[str, Any], Json]:
        """Return the arrays and the JSON settings of this model's file."""
        scaling_metadata, scaling_arrays = self.scaling.serialize()
        settings = {
            "algo": self.algo,
            "scorer": self.scorer.name,
            "scorer_settings": get_option_values(self.scorer),
            "feature_count": self.feature_count,
            "scaling": scaling_metadata,
            "shapes": _get_shapes(self.params),
            "probe_scores": self._score_probes().tolist(),
            "training": self.settings,
        }
        prefixed = {SCALING_PREFIX + name: array for name, array in scaling_arrays.items()}
        if self.training_queries is not None:
            prefixed[QUERIES_KEY] = self.training_queries
        return {**self.params, **prefixed}, settings

    def save(self, path: FilePath, *, force: bool = False, kind: str = KIND) -> None:
        """Write the model as an `.npz` file without pickles.

        Args:
            path: The file.
            force: Whether to replace a file that is not an unmodified model that hw3 wrote.
            kind: The system that can load the model.
        """
        model_file.validate_model_path(path, kind, force=force)
        model_file.save_model(path, kind, *self.serialize())

    @classmethod
    def load(
        cls, path: FilePath, scorers: Mapping[str, ScoringFunction], kind: str = KIND
    ) -> Model:
        """Read a model file, and look up its scoring code by name in `scorers`."""
        arrays, header, file_format = model_file.load_model(path, kind)
        queries = arrays.pop(QUERIES_KEY, None)
        if queries is not None and (queries.dtype != np.uint64 or queries.shape[1:] != (2,)):
            raise InputError(f"{path}: corrupt model file: invalid array {QUERIES_KEY}")
        params = {name: w for name, w in arrays.items() if not name.startswith(SCALING_PREFIX)}
        scaling_arrays = {n.removeprefix(SCALING_PREFIX): arrays[n] for n in arrays.keys() - params}
        is_finite = all(w.dtype.kind in "fui" and np.isfinite(w).all() for w in params.values())
        if not is_finite or header.get("shapes") != _get_shapes(params):
            raise InputError(f"{path}: corrupt model file: its weights do not match its header")
        try:
            scaling = Scaling.deserialize(
                header["feature_count"], header["scaling"], scaling_arrays
            )
            algo, name, training = header["algo"], str(header["scorer"]), dict(header["training"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path}: corrupt model file: invalid header ({error})") from None
        if name not in scorers:
            raise InputError(
                f"{path}: needs the scorer {name!r}, which is unknown here; a model file holds no "
                "code, so pass scorer= to hw3.load_model, or add its ranker to hw3.RANKERS"
            )
        scorer = configured(scorers[name], header.get("scorer_settings", {}))
        model = cls(algo, scorer, params, scaling, training, training_queries=queries)
        try:
            if file_format > 1:
                matches = _are_close(model._score_probes(), np.array(header["probe_scores"]))
            else:
                matches = not isinstance(scorer, Scorer) or _is_tanh_network(scorers.get("network"))
            reason = "" if matches else "gives other scores than the one that saved this model"
        except MissingExtraError, InputError:
            raise
        except Exception as error:  # An edited network can fail in any way on other weights.
            reason = f"cannot run this model's weights ({error!r:.200})"
        if reason:
            raise InputError(
                f"{path}: the network here {reason}; open it with the hw3.py that trained it"
            )
        return model

    def _score_probes(self, row_count: int = PROBE_COUNT) -> np.ndarray:
        """Score a few fixed rows. The result identifies the scorer's code."""
        input_count = self.scaling.output_count
        features = _make_probe_rows(input_count)[:row_count]
        probes = QueryDataset.from_rows(features, np.zeros(row_count), None)
        return self.scorer.score(self.params, Part.of(probes, Scaling(input_count)))


def validate_params(params: Params, scorer_name: str) -> None:
    """Raise `InputError` unless a model file can store the `params` that a scorer initialized."""
    if not isinstance(params, Mapping) or any(isinstance(w, Mapping) for w in params.values()):
        raise InputError(f"init of the scorer {scorer_name!r} must return a flat dict of arrays")
    for name in params:
        if name in ("header", QUERIES_KEY) or str(name).startswith(SCALING_PREFIX):
            raise InputError(
                f"the scorer {scorer_name!r} has a parameter {name!r}, a name that model files "
                "reserve; rename it"
            )


def _make_probe_rows(input_count: int) -> np.ndarray:
    amplitudes = np.linspace(0.2, 3, PROBE_COUNT)[:, None]
    noise = np.random.RandomState(0).uniform(-1, 1, (PROBE_COUNT, input_count))
    return (0.5 + amplitudes * noise).astype(np.float32)


def _are_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = 1e-4 * np.abs(expected).max() + 1e-6  # Other machines round differently.
    return actual.shape == expected.shape and np.allclose(actual, expected, 0, tolerance)


def _is_tanh_network(network: ScoringFunction | None) -> bool:
    """Format 1 has no probe scores. All its networks were built on tanh(x W1 + b1) W2 + b2."""
    if not isinstance(network, Scorer):
        return True
    x = _make_probe_rows(PROBE_COUNT)
    params = {"W1": x.T, "b1": x[0], "W2": x[1, :, None], "b2": x[2, :1]}
    return _are_close(network.score_query(params, x), np.tanh(x @ x.T + x[0]) @ x[1] + x[2, 0])


def _get_shapes(params: Params) -> dict[str, list[int]]:
    return {name: list(np.shape(weights)) for name, weights in params.items()}
