"""Parses dates and times in table cells. Functions take cells that `fold_text` has normalized."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_DIRECTIVES = {
    word: directive
    for names, full, short in ((_MONTHS, "%B", "%b"), (_WEEKDAYS, "%A", "%a"))
    for name in names.split()
    for word, directive in ((name, full), (name[:3], short))
}
_MONTH = "|".join(word for word, directive in _DIRECTIVES.items() if directive in ("%B", "%b"))
_WEEKDAY = "|".join(word for word, directive in _DIRECTIVES.items() if directive in ("%A", "%a"))
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"

_ISO_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([t ].*)?", re.ASCII)
_YEAR_FIRST = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?", re.ASCII)
# A year of two digits needs a layout that neither a version number nor 24-01-31 has.
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d", re.ASCII)
_NAMED_MONTH = re.compile(
    rf"(?:(?:{_WEEKDAY}),? )?(?:{_DAY}[-/ ]?(?:{_MONTH})\.?,?[-/ ]?"
    rf"|(?:{_MONTH})\.?[-/ ]{_DAY},?[-/ ])\d\d(?:\d\d)?",
    re.ASCII,
)
_TIME = re.compile(
    r"(?P<separator>t|,? | at )\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>\.\d{1,6})?"
    r"(?:(?P<space> ?)[ap]m)?(?P<zone> ?(?:z|utc|gmt|[+-]\d\d:?\d\d))?$",
    re.ASCII,
)


def parse_iso_date(cell: str) -> float | None:
    """Return an ISO 8601 date's seconds since 1970, in UTC unless it has a zone; or None."""
    if not _ISO_DATE.fullmatch(cell):
        return None
    try:
        return _to_seconds(datetime.fromisoformat(cell.upper().replace("/", "-")))
    except ValueError:
        return None


def parse_date(cell: str, date_format: str) -> float | None:
    """Like `parse_iso_date`, for a result of `find_date_format`."""
    try:
        return _to_seconds(datetime.strptime(cell, date_format))
    except ValueError:
        return None


def find_date_format(cell: str, order: str = "dmy") -> str | None:
    """Return the `strptime` format of a cell that has the layout of a date, or None.

    Args:
        cell: For example, "4 mar 2024", "march 4, 2024 5:30 pm" or "31.01.2024".
        order: "dmy" or "mdy". It applies only to a date that starts with two numbers.
    """
    time = _TIME.search(cell)
    date = cell[: time.start()] if time else cell
    if _YEAR_FIRST.fullmatch(date):
        fields = ["%Y", "%m", "%d"]
    elif _YEAR_LAST.fullmatch(date):
        fields = ["%d", "%m"] if order == "dmy" else ["%m", "%d"]
    elif _NAMED_MONTH.fullmatch(date):
        fields = ["%d"]
    else:
        return None
    directives = iter([*fields, "%Y" if date[-4:].isdigit() else "%y"])

    def replace_token(match: re.Match[str]) -> str:
        return next(directives) if match[0].isdigit() else _DIRECTIVES.get(match[0], match[0])

    return re.sub(r"\d+|[a-z]+", replace_token, date) + (_format_time(time) if time else "")


def find_date_order(date_formats: Iterable[str]) -> str | None:
    """Return "dmy" or "mdy" if one of `date_formats` starts with a numeric day and month."""
    orders = {("%d", "%m"): "dmy", ("%m", "%d"): "mdy"}
    return next(filter(None, (orders.get((text[:2], text[3:5])) for text in date_formats)), None)


def detect_date_order(cells: Iterable[str]) -> str | None:
    """Return the order of the first date that has a number above 12 before its year; or None."""
    for cell in cells:
        if match := _YEAR_LAST.match(cell):
            first, second, _ = map(int, re.split("[-/.]", match[0]))
            if max(first, second) > 12:
                return "dmy" if first > 12 else "mdy"
    return None


def _format_time(time: re.Match[str]) -> str:
    has_meridiem = time["space"] is not None
    parts = [
        time["separator"],
        "%I:%M" if has_meridiem else "%H:%M",
        time["seconds"] and ":%S",
        time["fraction"] and ".%f",
        has_meridiem and f"{time['space']}%p",
        re.sub(r"[+-].*", "%z", time["zone"] or ""),  # The other zones are names of UTC.
    ]
    return "".join(part for part in parts if part)


def _to_seconds(date: datetime) -> float:
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
