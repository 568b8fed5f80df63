"""An ARFF file as a `DataTable`."""

import re
from collections.abc import Sequence

import numpy as np

from experiments.data.features import Features, as_features
from experiments.data.schema import MAX_CATEGORIES
from experiments.data.text_column import TextColumn
from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.io.tabular.table import Column, DataTable
from experiments.storage.atomic import FilePath

_MEKA_LABEL_OPTION = re.compile(r"(?:^|[\s:])-C\s+(-?\d+)")


class ArffTable(DataTable):
    """A nominal attribute is a category, unless it declares only numbers. Strings are not read.

    Attributes:
        declared_labels: The attributes that MEKA's `-C N` in the relation makes labels: the first
            N, or the last if N is negative.
    """

    def __init__(self, path: FilePath) -> None:
        import_extra("arff", "multilabel")
        from experiments.io.arff import read_arff

        names, kinds, values, relation = read_arff(path)
        super().__init__(str(path), names, values.shape[0])
        self._values = values.tocsc()
        label_count = int(match[1]) if (match := _MEKA_LABEL_OPTION.search(relation)) else 0
        self.declared_labels = names[:label_count] if label_count >= 0 else names[label_count:]
        kind_by_name = dict(zip(names, kinds, strict=True))
        self._string_names = {name for name, kind in kind_by_name.items() if kind == "string"}
        self._categories = {
            name: kind
            for name, kind in kind_by_name.items()
            if isinstance(kind, tuple) and not _are_numbers(kind)
        }

    def is_categorical(self, name: str) -> bool:
        return name in self._categories

    def is_numeric(self, name: str) -> bool:
        """Return whether the attribute `name` holds numbers."""
        return name not in self._categories and name not in self._string_names

    def find_id_columns(self) -> list[str]:
        """Return the string attributes, and the nominal ones with too many values to generalize."""
        max_count = min(MAX_CATEGORIES, max(len(self) / 2, 3))
        return [
            name
            for name in self.column_names
            if name in self._string_names or len(self._categories.get(name, ())) > max_count
        ]

    def read_matrix(self, names: Sequence[str]) -> Features:
        """Return the (rows, names) values of numeric attributes. Sparse data stays sparse."""
        return as_features(self._values[:, list(map(self.get_column_index, names))])

    def convert_column(self, index: int, as_text: bool) -> Column:
        if (name := self.column_names[index]) in self._string_names:
            raise InputError(f"{self.name}: {name!r} is a string attribute, which is not read")
        values = self._values[:, [index]].toarray()[:, 0]
        if name not in self._categories:
            return values
        categories = np.array([*self._categories[name], None], object)
        return TextColumn.from_cells(categories[np.nan_to_num(values, nan=-1).astype(int)])


def _are_numbers(texts: Sequence[str]) -> bool:
    try:
        np.array(texts, float)
    except ValueError:
        return False
    return True
