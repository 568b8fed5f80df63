"""Any ranker as a scikit-learn estimator: `RankingEstimator(epochs=50).fit(X, y, qid=qid)`."""

import tempfile
from dataclasses import field, make_dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

import hw3
from experiments.analysis.explanation import Explanation, explain
from experiments.console.options import get_option_values
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.io.sources import DataSource, read_arrays
from experiments.io.tabular.frames import is_frame
from experiments.io.tabular.reader import is_table
from experiments.metrics.measures import Measure
from experiments.metrics.metric import create_metric
from experiments.settings.rankers import RANKER_SETTINGS
from experiments.settings.training import HoldoutSettings, MeasureSettings, NetworkSettings
from experiments.storage.atomic import FilePath, is_path
from experiments.training import Model
from experiments.training.registry import DEFAULT_ALGORITHM, select_learner

import_extra("sklearn", "estimator")

from sklearn.base import BaseEstimator  # noqa: E402
from sklearn.utils import Tags  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

OPTION_NAMES = dict.fromkeys(
    name
    for settings in (NetworkSettings, HoldoutSettings, MeasureSettings, *RANKER_SETTINGS)
    for name in get_option_values(settings)
)
PARAMETER_NAMES = (*OPTION_NAMES, "init_model", "keep", "date_order")
# scikit-learn reads the parameters from the signature of `__init__`, which this class generates.
_Parameters: Any = make_dataclass(
    "_Parameters",
    [
        ("algorithm", object, DEFAULT_ALGORITHM),
        *((name, object, field(default=None, kw_only=True)) for name in PARAMETER_NAMES),
    ],
    eq=False,
    repr=False,
    match_args=False,
)


class RankingEstimator(_Parameters, BaseEstimator):
    """A ranker with scikit-learn's interface.

    `algorithm` is a ranker or its name. The keyword parameters are the rankers' settings, such as
    `epochs` and `batch_queries`. None means the ranker's default, and `fit` rejects a setting that
    the ranker does not use. `init_model` is a `Model` or its file, to continue from. `keep` and
    `date_order` apply to a frame, like the flags of those names.

    Attributes:
        model_: After `fit`, the trained `Model`, which can be saved and exported.
    """

    # With metadata routing enabled, searches and pipelines pass `qid` without `set_fit_request`.
    __metadata_request__fit: ClassVar = {"qid": True}
    __metadata_request__predict: ClassVar = {"qid": True}
    __metadata_request__score: ClassVar = {"qid": True}

    def fit(
        self,
        X: DataSource,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        qid: ArrayLike | None = None,
        X_val: DataSource = None,
        y_val: ArrayLike | None = None,
        qid_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        split_by: ArrayLike | None = None,
    ) -> Self:
        """Train, and keep the best epoch on the validation rows.

        Without them, held-out queries select the number of epochs, unless `epochs` is set.

        Args:
            X: (n, d): a dense or sparse matrix, or a pandas or Polars frame.
            y: (n,) relevance labels.
            sample_weight: (n,), or one for each query. A query's weight is the mean over its rows.
            qid: (n,) query ids, in any order. It is required.
            X_val: (m, d) validation features.
            y_val: (m,) validation labels.
            qid_val: (m,) validation query ids.
            sample_weight_val: Like `sample_weight`, for the validation rows.
            split_by: (n,) dates or numbers. The held-out queries are then the latest ones.

        Returns:
            This estimator.
        """
        qid, vali = _require_qids(qid, "fit"), None
        initial_model = self.init_model
        if is_path(initial_model):
            initial_model = self._load_model(initial_model)
        read_rows = partial(read_arrays, keep=self.keep or (), date_order=self.date_order)
        schema = initial_model.scaling.schema if isinstance(initial_model, Model) else None
        train = read_rows(X, y, qid, schema, weights=sample_weight, times=split_by)
        if any(value is not None for value in (X_val, y_val, qid_val)):
            if X_val is None or y_val is None or qid_val is None:
                raise InputError("validation needs all of X_val, y_val and qid_val")
            vali = read_rows(X_val, y_val, qid_val, train.schema, weights=sample_weight_val)
        options = {name: getattr(self, name) for name in OPTION_NAMES}
        self.model_: Model = hw3.train(
            train, vali, self.algorithm, init_model=initial_model, **options
        )
        return self

    def predict(self, X: DataSource, *, qid: ArrayLike | None = None) -> np.ndarray:
        """Score rows.

        Args:
            X: (n, d). A frame's columns are matched by name.
            qid: (n,) query ids. Only list-aware rankers need them.

        Returns:
            (n,) scores, in the order of `X`.
        """
        rows = self._validate_rows(X)
        return self.model_.predict(rows, qid=qid)

    def explain(
        self, X: DataSource, *, qid: ArrayLike | None = None, **options: Any
    ) -> Explanation:
        """Split each row's score into its features' contributions.

        Args:
            X: (n, d), as for `predict`.
            qid: (n,) query ids. Only list-aware rankers need them.
            **options: `query`, `permutations` and `seed`; see `explanation.explain`.

        Returns:
            The explanation, whose `contributions` are (n, d).
        """
        rows = self._validate_rows(X)
        return explain(self.model_, rows, qid, **options)

    def score(
        self,
        X: DataSource,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        qid: ArrayLike | None = None,
    ) -> float:
        """Return the mean of `measure`, NDCG@10 by default, over the queries.

        Args:
            X: (n, d).
            y: (n,) relevance labels.
            sample_weight: (n,). A query's weight is the mean over its rows.
            qid: (n,) query ids. By default, the column of `X` that held them in training.
        """
        check_is_fitted(self)
        schema = self.model_.scaling.schema if is_frame(X) else None
        if qid is None and schema and schema.qid in X.columns:
            qid = X[schema.qid]
        qid = _require_qids(qid, "score")
        scores = self.predict(X, qid=qid)
        dataset = read_arrays(scores[:, None], y, qid, weights=sample_weight)
        metric = create_metric(Measure.parse(self.measure or "ndcg"))
        values = metric.bind(dataset.labels, dataset.lengths)(scores[dataset.get_source_rows()])
        return float(np.average(values, weights=dataset.weights))

    @property
    def n_features_in_(self) -> int:
        """The number of raw features in training."""
        return self.model_.feature_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """(d,): the features' names, if the training data was a frame."""
        if not (schema := self.model_.scaling.schema):
            raise AttributeError("feature_names_in_: the training data had no column names")
        return np.array(schema.names, object)

    def _load_model(self, path: FilePath) -> Model:
        return hw3.load_model(path, select_learner(hw3.RANKERS, self.algorithm).scorer)

    def _validate_rows(self, X: DataSource) -> DataSource:
        """Return `X` as a table or a matrix that the fitted model takes."""
        check_is_fitted(self)
        rows = X if is_table(X) or hasattr(X, "shape") else np.asarray(X)
        is_matched_by_name = is_table(rows) and self.model_.scaling.schema
        if not is_matched_by_name and len(rows.shape) == 2 and rows.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {rows.shape[1]} features, but RankingEstimator is expecting "
                f"{self.n_features_in_} features as input"
            )
        return rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle contains the model file, so that loading it also verifies the network's code."""
        state = dict(super().__getstate__())
        if "model_" in state:
            with tempfile.TemporaryDirectory() as directory:
                self.model_.save(path := Path(directory, "model.npz"))
                state["model_"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            with tempfile.TemporaryDirectory() as directory:
                (path := Path(directory, "model.npz")).write_bytes(state["model_"])
                self.model_ = self._load_model(path)


def _require_qids(qid: ArrayLike | None, method_name: str) -> ArrayLike:
    if qid is None or isinstance(qid, str):
        raise InputError(
            f"{method_name} needs qid=, with one query id for each row; for a search or a pipeline "
            "to pass it, call sklearn.set_config(enable_metadata_routing=True)"
        )
    return qid
