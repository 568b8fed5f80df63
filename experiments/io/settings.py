"""How data files are read. Each option is also a keyword of the readers."""

from collections.abc import Iterable
from dataclasses import dataclass

from experiments.console.options import Options, boolean, list_of, one_of, option, text
from experiments.data.schema import Schema
from experiments.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Options):
    qid: str | None = option(None, text, "a table's column of query ids", "COLUMN")
    label: str | None = option(None, text, "a table's column of relevance labels", "COLUMN")
    docid: str | None = option(None, text, "a table's column of document ids, for runs", "COLUMN")
    ignore: tuple[str, ...] = option(
        (), list_of(text), "a table's columns that are not features", "COLUMN,..."
    )
    categories: tuple[str, ...] = option(
        (), list_of(text), "a table's columns that are categories, of any size", "COLUMN,..."
    )
    keep: tuple[str, ...] = option(
        (), list_of(text), "columns that are features, even if they appear to leak", "COLUMN,..."
    )
    date_order: str | None = option(
        None,
        one_of("dmy", "mdy"),
        "whether a table's dates such as 02/03/2024 start with the day or the month",
        "dmy|mdy",
    )
    decimal: str | None = option(
        None,
        one_of("point", "comma"),
        "a table's decimal mark, if its cells do not show it",
        "point|comma",
    )
    encoding: str | None = option(
        None, text, "a table's encoding, such as cp1252 or utf-16 (default utf-8)", "NAME"
    )
    negative_labels: str | None = option(
        None,
        one_of("unjudged", "irrelevant"),
        "a label below 0 is unjudged (not trained on, but ranked) or irrelevant (read as 0)",
        "MEANING",
    )
    zero_based: bool = option(False, boolean, "a LETOR file's first feature is 0")


@dataclass(frozen=True, kw_only=True)
class TrainingReadSettings(ReadSettings):
    """Adds the columns that only training reads. They are not features, unless `keep` has them."""

    weight: str | None = option(None, text, "a table's column of query weights", "COLUMN")
    split_by: str | None = option(
        None,
        text,
        "a table's column of dates or numbers; validation and test queries are then later than "
        "the training queries",
        "COLUMN",
    )


TABLE_OPTIONS = (
    *("qid", "label", "docid", "ignore", "categories", "keep"),
    *("date_order", "decimal", "encoding", "weight", "split_by"),
)


@dataclass(frozen=True, kw_only=True)
class ReadRequest(TrainingReadSettings):
    """The user's settings, and what the caller needs from the data.

    Attributes:
        keep_comments: Whether to keep LETOR comments, or a table's document ids.
        requires_ids: If False, a table's column of document ids is ignored if it is invalid.
        extra_columns: A table's numeric columns to copy to `extras`, whether or not they are
            features. Other sources ignore them.
        read_labels: If False, labels are not read, and qids are optional.
        read_features: If False, the dataset has no feature columns.
        schema: The columns and categories of a model, or of its training data.
        feature_count: The feature count of a model that rejects any additional feature.
        uses_positions: Whether the caller reads a LETOR file's `.position` file.
    """

    keep_comments: bool = False
    requires_ids: bool = True
    extra_columns: tuple[str, ...] = ()
    read_labels: bool = True
    read_features: bool = True
    schema: Schema | None = None
    feature_count: int | None = None
    uses_positions: bool = False

    def reject_options(self, names: Iterable[str], source_name: str, applies_to: str) -> None:
        """Raise `InputError` if one of the options `names`, which do not apply, is set."""
        for name in names:
            if getattr(self, name):
                raise InputError(
                    f"{name} is an option for {applies_to}, which {source_name} is not"
                )
