"""A reference to one row of a query."""

from functools import total_ordering


@total_ordering
class Document:
    """Identifies a row of a `Query`. Documents compare and hash by id, whatever their type."""

    def __init__(self, docid: int, doctype: object = None) -> None:
        self.docid = docid
        self.doctype = doctype

    def get_id(self) -> int:
        """Return the document's row index in its query."""
        return self.docid

    def get_type(self) -> object:
        """Return the caller-defined type of the document, by default None."""
        return self.doctype

    def set_type(self, doctype: object) -> None:
        """Replace the value that `get_type` returns."""
        self.doctype = doctype

    def __eq__(self, other: object) -> bool:
        return self.docid == other.docid if isinstance(other, Document) else NotImplemented

    def __lt__(self, other: Document) -> bool:
        return self.docid < other.docid if isinstance(other, Document) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.docid)

    def __repr__(self) -> str:
        suffix = "" if self.doctype is None else f", doctype={self.doctype!r}"
        return f"Document({self.docid}{suffix})"
