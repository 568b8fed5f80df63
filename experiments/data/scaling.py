"""`Scaling`: the preprocessing between raw features and a scorer, which a model stores."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from experiments.data import transforms
from experiments.data.dataset import QueryDataset, QueryLike
from experiments.data.features import (
    SENTINEL_MAGNITUDE,
    Features,
    SparseRows,
    is_regular,
    resize_columns,
    select_columns,
    to_sparse,
)
from experiments.data.fitting import ScalingParameters, fit_parameters, round_to_float32
from experiments.data.schema import Schema
from experiments.data.statistics import ValueBlock
from experiments.data.transforms import Pipeline, Transform
from experiments.errors import InputError, format_names

SCALES = ("auto", "standard", "query", "none")
MAX_UNSCALED_MAGNITUDE = 10.0  # For a model that was trained on unscaled features in [0, 1].


@dataclass(frozen=True, eq=False, repr=False)
class Scaling:
    """Column selection and a sequence of transforms. `Scaling(feature_count)` is the identity.

    Attributes:
        feature_count: The number of raw features.
        method: "standard", "query" or "none"; "raw" for trees; "bounded" for a bare loop over
            `train_once`, which has no training set; or "log-query" in format 1 models.
        pipeline: The transforms, and the columns that they apply to.
        exact: (k,): which numeric columns need float64, or None. Others are rounded to float32.
        sparse_columns: For sparse data, the features that occur in training. They are selected
            before `pipeline`, and other features are ignored.
        unit_range: Whether the training features lay in [0, 1].
        schema: The features' names and categories, if the training data had named columns.
    """

    feature_count: int
    method: str = "none"
    pipeline: Pipeline = Pipeline()  # noqa: RUF009
    exact: np.ndarray | None = None
    sparse_columns: np.ndarray | None = None
    unit_range: bool = False
    schema: Schema | None = None

    @classmethod
    def fit(
        cls,
        scale: str,
        data: QueryDataset | Iterable[QueryLike],
        indices: np.ndarray | None = None,
        feature_count: int = 0,
    ) -> Self:
        """Fit a scaling, streaming over the training data.

        Args:
            scale: One of `SCALES`, or "raw".
            data: The queries.
            indices: The training queries among them. By default, all.
            feature_count: The model's number of features. By default, the data's.

        Returns:
            The fitted scaling.
        """
        dataset = QueryDataset.from_queries(data)
        indices = np.arange(len(dataset)) if indices is None else indices
        feature_count = feature_count or dataset.feature_count
        parameters = fit_parameters(scale, dataset, indices, feature_count)
        return cls.from_parameters(feature_count, parameters, dataset.schema)

    @classmethod
    def from_parameters(
        cls, feature_count: int, parameters: ScalingParameters, schema: Schema | None = None
    ) -> Self:
        """Assemble the transforms of `parameters.method`.

        `parameters.arrays` may hold `columns` and `levels` (see `Pipeline`), `exact`, and the (k,)
        parameters of the transforms: `mean`, `factor`, `low`, `high` and `fill`.
        """
        method, arrays = parameters.method, parameters.arrays

        def create_transform[T](transform_class: type[T], *names: str) -> T:
            return transform_class(*(np.asarray(arrays[name], np.float64)[None] for name in names))

        steps: list[Transform] = []
        if method == "standard":
            steps.append(
                create_transform(transforms.LogStandardize, "mean", "factor", "low", "high")
            )
        elif method in ("raw", "bounded"):
            steps.append(transforms.ClipSentinels())
        elif "low" in arrays:
            steps.append(create_transform(transforms.ReplaceSentinels, "low", "high"))
        if "fill" in arrays:
            steps.append(create_transform(transforms.FillMissing, "fill"))
        if method == "bounded":
            steps.append(transforms.CompressOutliers())
        if method == "log-query":
            steps.append(transforms.SignedLog())
        if method in ("query", "log-query"):
            steps.append(transforms.QueryMinMax())
        columns = arrays.get("columns")
        return cls(
            feature_count,
            method,
            Pipeline(tuple(steps), None if parameters.sparse else columns, arrays.get("levels")),
            arrays.get("exact"),
            columns if parameters.sparse else None,
            parameters.unit_range,
            schema,
        )

    @classmethod
    def deserialize(
        cls, feature_count: int, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Self:
        """The inverse of `serialize`. It also reads format 1, which has fewer keys."""
        flags = {name: bool(metadata.get(name)) for name in ("unit_range", "sparse")}
        parameters = ScalingParameters(metadata["method"], **flags, arrays=dict(arrays))
        schema = Schema.from_json(metadata["schema"]) if metadata.get("schema") else None
        return cls.from_parameters(feature_count, parameters, schema)

    def serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON metadata and the arrays for a model file."""
        metadata = {"method": self.method, "unit_range": self.unit_range, "sparse": self.sparse}
        arrays = {"columns": self.columns, "levels": self.pipeline.levels, "exact": self.exact}
        for transform in self.pipeline.transforms:
            arrays |= {name: values[0] for name, values in transform._asdict().items()}
        return (
            metadata | {"schema": self.schema and asdict(self.schema)},
            {name: array for name, array in arrays.items() if array is not None},
        )

    def __repr__(self) -> str:
        counts = f"{self.feature_count:,} features, {self.output_count:,} outputs"
        return f"<Scaling {self.method}: {counts}>"

    @property
    def sparse(self) -> bool:
        """Whether the training data was sparse."""
        return self.sparse_columns is not None

    @property
    def columns(self) -> np.ndarray | None:
        """(k,): the raw features that are transformed as numbers, or None for all."""
        return self.sparse_columns if self.sparse else self.pipeline.columns

    @property
    def output_count(self) -> int:
        """The number of features that the scorer receives."""
        numeric_count = self.feature_count if self.columns is None else len(self.columns)
        return numeric_count + (0 if self.pipeline.levels is None else len(self.pipeline.levels))

    @property
    def input_columns(self) -> np.ndarray:
        """The raw features that are the pipeline's input."""
        return np.arange(self.feature_count) if self.sparse_columns is None else self.sparse_columns

    @property
    def exact_inputs(self) -> np.ndarray | None:
        """`exact` for the pipeline's input, which also contains the categorical columns."""
        if self.exact is None or self.pipeline.columns is None:
            return self.exact
        return np.isin(self.input_columns, self.pipeline.columns[self.exact])

    @property
    def dtype(self) -> type[np.floating]:
        """The precision that raw rows need."""
        return np.float32 if self.exact is None else np.float64

    @property
    def categorical_columns(self) -> list[int]:
        """The raw features that hold category codes."""
        return self.schema.categorical_columns if self.schema else []

    @property
    def is_query_relative(self) -> bool:
        """Whether a row's output depends on the other rows of its query."""
        return self._has_transform(transforms.QueryMinMax)

    def describe(self) -> list[str]:
        """Return the notes that tell a user what this scaling does."""
        names = [self.schema.names[i] for i in self.categorical_columns] if self.schema else []
        qid_columns = []
        if self.pipeline.columns is not None and not self.schema:
            unused = np.setdiff1d(range(self.feature_count), self.pipeline.columns)
            qid_columns = [str(column + 1) for column in unused]
        notes = {
            "features are scaled by a signed log, then by the training mean and standard "
            "deviation": self.method == "standard",
            "features are scaled to [0, 1] within each query": self.method == "query",
            "the features are sparse: those that are rare in training are ignored": self.sparse,
            f"read as categories: {format_names(names)}": bool(names),
            f"not used, because it equals the qids: feature {format_names(qid_columns)}": bool(
                qid_columns
            ),
        }
        return [note for note, applies in notes.items() if applies]

    def align(self, dataset: QueryDataset) -> QueryDataset:
        """Return `dataset` with this scaling's column order and category codes."""
        features = self._align_features(dataset)
        if features is dataset.features:
            return dataset
        return replace(dataset, features=features, schema=self.schema)

    def validate(self, dataset: QueryDataset, indices: np.ndarray) -> None:
        """Raise `InputError` if a query at `indices` of an aligned dataset cannot be scored."""
        has_extra_columns = not self.sparse and dataset.feature_count > self.feature_count
        if not has_extra_columns and self._accepts_magnitude(dataset.max_magnitude):
            return
        for index in indices.tolist():
            try:
                self._validate_features(dataset.features[dataset.get_row_slice(index)])
            except InputError as error:
                raise InputError(f"query {dataset.qids[index]}: {error}") from None

    def apply(self, query: QueryLike) -> np.ndarray:
        """Align, validate and transform one query. Return its (n, output_count) features."""
        features = self._align_features(query)
        self._validate_features(features)
        return self.transform(features)

    def transform(self, features: Features) -> np.ndarray:
        """Transform aligned, valid rows in NumPy. If `is_query_relative`, they are one query's.

        Returns:
            (n, output_count) in float32, or in `dtype` for the method "raw".
        """
        x = round_to_float32(ValueBlock(self._select_inputs(features)), self.exact_inputs)
        if self.method == "bounded" and np.abs(x).max(initial=0) <= 1:
            return x.astype(np.float32)  # Its transforms are the identity on this range.
        pipeline = self.pipeline.for_regular_values() if is_regular(x) else self.pipeline
        dtype = self.dtype if self.method == "raw" else np.float32
        return pipeline.apply(x, np).astype(dtype, copy=False)

    def transform_sparse(self, features: Features) -> SparseRows:
        """Like `transform`, for the method "raw" on sparse data. The result stays sparse."""
        selected = to_sparse(features).select_columns(self.input_columns)
        values = round_to_float32(ValueBlock(selected.values, selected.columns), self.exact)
        return replace(selected, values=self.pipeline.apply(values, np).astype(self.dtype))

    def _select_inputs(self, features: Features) -> np.ndarray:
        if self.sparse_columns is None:
            return resize_columns(features, self.feature_count)
        return select_columns(features, self.sparse_columns)

    def _has_transform(self, *transform_classes: type) -> bool:
        return any(isinstance(step, transform_classes) for step in self.pipeline.transforms)

    def _align_features(self, source: QueryLike | QueryDataset) -> Features:
        if source.schema and self.schema:
            if source.schema.digest == self.schema.digest:
                self.schema.validate_types(source.schema)
                return source.features
            return self.schema.align(np.asarray(source.features), source.schema)
        if source.has_all_columns and (count := source.features.shape[1]) < self.feature_count:
            raise InputError(
                f"the rows have {count} features, but the model has {self.feature_count}"
            )
        if source.schema and source.schema.categorical_columns:
            name = source.schema.names[source.schema.categorical_columns[0]]
            raise InputError(f"{name!r} holds text, but the model takes only numbers")
        if self.schema:
            self.schema.validate_matrix(source.features)
        return source.features

    @property
    def _accepts_missing(self) -> bool:
        return self.method in ("raw", "bounded") or self._has_transform(transforms.FillMissing)

    @property
    def _expects_unit_range(self) -> bool:
        return self.method == "none" and self.unit_range

    def _accepts_magnitude(self, magnitude: float) -> bool:
        """A conservative test on the largest absolute value, which is NaN if one is missing."""
        if self._expects_unit_range:
            return magnitude <= MAX_UNSCALED_MAGNITUDE
        return self._accepts_missing or not np.isnan(magnitude)

    def _validate_features(self, features: Features) -> None:
        if not self.sparse and features.shape[1] > self.feature_count:
            columns = to_sparse(features).columns
            if len(unknown := columns[columns >= self.feature_count]):
                raise InputError(
                    f"feature {unknown.min() + 1} is unknown: the model has {self.feature_count} "
                    "features"
                )
        if self._accepts_magnitude(np.nan):
            return
        values = self._select_inputs(features)
        if self.pipeline.columns is not None:
            values = values[:, self.pipeline.columns]
        if self._accepts_magnitude(np.abs(values).max(initial=0)):
            return
        if not self._accepts_missing and np.isnan(values).any():
            raise InputError(
                f"{self._format_feature_name(np.isnan(values))} is missing, but these rows are not "
                "preprocessed; a model from `train` in this version of hw3 fills such values"
            )
        limit = SENTINEL_MAGNITUDE if self._has_transform(transforms.ReplaceSentinels) else np.inf
        magnitudes = np.where(np.abs(values) < limit, np.abs(values), 0)
        if (largest := magnitudes.max()) > MAX_UNSCALED_MAGNITUDE:
            name = self._format_feature_name(magnitudes == largest)
            raise InputError(
                f"{name} reaches a magnitude of {largest:g}, but the model was trained on unscaled "
                "features in [0, 1], so its scores would be meaningless; scale this data like the "
                "training data, or train with --scale standard"
            )

    def _format_feature_name(self, is_invalid: np.ndarray) -> str:
        """Return the name of the first numeric column that the (n, k) mask `is_invalid` selects."""
        column = int(is_invalid.any(axis=0).argmax())
        column = column if self.columns is None else int(self.columns[column])
        return f"feature {self.schema.names[column]!r}" if self.schema else f"feature {column + 1}"
