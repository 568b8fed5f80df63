"""Result tables as plain text, CSV, Markdown, LaTeX or HTML, with cell text escaped in each."""

import csv
import html
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from experiments.console.html import Html, render_html

type Cell = str | int | float | None

_LATEX_ESCAPES = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def format_plain_text(cell: Cell) -> str:
    """Return a cell on one line: floats with four decimals, and control characters escaped."""
    if isinstance(cell, float):
        return f"{cell:.4f}"
    text = "" if cell is None else str(cell)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", html.escape(text, quote=False))


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(char, char) for char in text)


def _escape_formula(cell: Cell) -> Cell:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return (
        re.sub(r"^(?=\s*[=+@-])", "'", format_plain_text(cell)) if isinstance(cell, str) else cell
    )


@dataclass(frozen=True)
class Table:
    """A table of results. Numeric columns are right-aligned.

    Attributes:
        latex_marks: By (row, column): LaTeX in which %s stands for the escaped cell.
        latex_legend: LaTeX that explains the marks. It follows the caption.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    latex_marks: Mapping[tuple[int, int], str] = field(default_factory=dict)
    latex_legend: str = ""

    def _format_cells(self) -> list[list[str]]:
        return [[format_plain_text(cell) for cell in row] for row in (self.header, *self.rows)]

    def _get_alignments[T](self, numeric: T, textual: T) -> list[T]:
        return [
            textual if any(isinstance(row[column], str) for row in self.rows) else numeric
            for column in range(len(self.header))
        ]

    def to_text(self) -> str:
        """Return aligned columns for a terminal."""
        cells = self._format_cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        formats = list(zip(self._get_alignments(">", "<"), widths, strict=True))
        lines = (
            "  ".join(
                f"{cell:{align}{width}}" for cell, (align, width) in zip(row, formats, strict=True)
            )
            for row in cells
        )
        return "\n".join(map(str.rstrip, lines))

    def to_csv(self) -> str:
        """Return CSV with numbers at full precision."""
        output = io.StringIO()
        rows = (map(_escape_formula, row) for row in (self.header, *self.rows))
        csv.writer(output, lineterminator="\n").writerows(rows)
        return output.getvalue()

    def to_markdown(self) -> str:
        """Return the caption and a pipe table."""
        header, *rows = (map(_escape_markdown, row) for row in self._format_cells())
        rule = self._get_alignments("--:", "---")
        caption = f"{_escape_markdown(format_plain_text(self.caption))}\n\n" if self.caption else ""
        return caption + "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def to_latex(self) -> str:
        """Return a `table` environment that needs no package."""
        cells = [list(map(_escape_latex, row)) for row in self._format_cells()]
        for (row, column), template in self.latex_marks.items():
            cells[row + 1][column] = template % cells[row + 1][column]
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        caption = _escape_latex(format_plain_text(self.caption))
        caption += f". {self.latex_legend}" if self.latex_legend else ""
        lines = [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{''.join(self._get_alignments('r', 'l'))}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def to_html(self) -> Html:
        """Return a horizontally scrollable `table` element, without the caption."""
        attributes = self._get_alignments(Html(' class="number"'), Html(""))

        def render_row(tag: str, row: list[str]) -> Html:
            pairs = zip(attributes, row, strict=True)
            cells = [t"<{tag}{attribute}>{cell}</{tag}>" for attribute, cell in pairs]
            return render_html(t"<tr>{cells}</tr>\n")

        header, *rows = self._format_cells()
        head, body = render_row("th", header), [render_row("td", row) for row in rows]
        return render_html(t'<div class="scroll"><table><thead>{head}</thead>{body}</table></div>')
