"""pandas and Polars frames as tables. Neither library is imported here, nor is pyarrow."""

import sys
from typing import Any

import numpy as np

from experiments.data.text_column import TextColumn, format_cell
from experiments.errors import InputError
from experiments.io.tabular.table import Column, DataTable


def is_frame(data: object) -> bool:
    """Return whether `data` is a pandas or Polars DataFrame."""
    modules = (sys.modules.get(name) for name in ("pandas", "polars"))
    return any(module and isinstance(data, module.DataFrame) for module in modules)


class FrameTable(DataTable):
    """A DataFrame. Its rows are numbered from 0, whatever its index is."""

    def __init__(self, frame: Any) -> None:
        super().__init__("the frame", [str(name) for name in frame.columns], len(frame))
        self.frame, self._is_pandas = frame, hasattr(frame, "iloc")

    def convert_column(self, index: int, as_text: bool) -> Column:
        convert = _convert_pandas if self._is_pandas else _convert_polars
        try:
            return convert(self._get_series(index), as_text)
        except TypeError:
            name = self.column_names[index]
            raise InputError(f"{self.name}: {name!r} holds neither numbers nor text") from None

    def is_categorical(self, name: str) -> bool:
        dtype = self._get_series(self.get_column_index(name)).dtype
        return str(dtype).lower().startswith(("categor", "enum"))

    def get_series_name(self, series: Any) -> str | None:
        """Return the name of a Series; or None if this frame has other values under that name."""
        if getattr(series, "name", None) in (None, ""):
            return None
        name = str(series.name)
        if name not in self.column_names:
            return name
        column = self._get_series(self.get_column_index(name))
        return name if column.to_list() == series.to_list() else None

    def _get_series(self, index: int) -> Any:
        return self.frame.iloc[:, index] if self._is_pandas else self.frame.to_series(index)


def _convert_pandas(series: Any, as_text: bool) -> Column:
    kind = series.dtype.kind
    if kind in "biuf" and not series.hasnans:
        return np.asarray(series.to_numpy(getattr(series.dtype, "numpy_dtype", None)))
    if kind in "biuf" and not as_text:
        return series.to_numpy(np.float64, na_value=np.nan)
    if kind in "Mm" and not as_text and isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    if kind == "m" and not as_text:  # An Arrow-backed duration, whose text would be words.
        return series.astype("timedelta64[us]").to_numpy()
    codes, distinct = series.factorize()
    return TextColumn(codes, distinct.tolist()).map_values(format_cell)


def _convert_polars(series: Any, as_text: bool) -> Column:
    dtype_name = str(series.dtype)
    if dtype_name.startswith(("Int", "UInt", "Float", "Boolean")) and not series.has_nulls():
        return series.to_numpy()
    if (series.dtype.is_numeric() or dtype_name == "Boolean") and not as_text:
        return series.cast(float).to_numpy()
    if dtype_name.startswith(("Date", "Duration")) and not as_text:
        return series.to_numpy()
    if series.dtype.is_nested():
        raise TypeError
    return TextColumn.from_cells(series.to_list())
