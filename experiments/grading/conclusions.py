"""Extracts a student's written conclusions from a file's docstrings and comments."""

import inspect
import io
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from experiments.grading.starter.todos import INSTRUCTIONS, RELEASED_INSTRUCTIONS

MAX_CHARACTERS = 20_000
_HEADING = re.compile(
    r"^\W*(?:step 7(?!')|conclusions?|analysis|discussion)\b", re.IGNORECASE | re.MULTILINE
)
_STARTER_LINES = set(map(str.strip, (INSTRUCTIONS + RELEASED_INSTRUCTIONS).splitlines())) - {""}
_RUBRIC_LINE = re.compile(r"\s*[\d.]+ points( of extra credit)?: .*")


class _TextBlock(NamedTuple):
    text: str
    is_string: bool


def extract_conclusions(source: str) -> str:
    """Return the text from each heading such as "Conclusions" on, or else the module's docstring.

    The starter's own instructions are left out. `source` may be Python 2, or invalid.
    """
    sections, docstring = [], ""
    for index, block in enumerate(_iter_text_blocks(source)):
        heading = _HEADING.search(block.text)
        lines = block.text[heading.start() if heading else 0 :].splitlines()
        text = "\n".join(line for line in lines if not _is_instruction(line)).strip()
        if heading:
            sections.append(text)
        elif block.is_string and index <= 1:  # A header comment may precede the docstring.
            docstring = text
    conclusions = "\n\n".join(filter(None, sections)) or docstring
    return re.sub(r"\n{3,}", "\n\n", conclusions)[:MAX_CHARACTERS]


def _is_instruction(line: str) -> bool:
    return line.strip() in _STARTER_LINES or bool(_RUBRIC_LINE.fullmatch(line))


def _iter_text_blocks(source: str) -> Iterator[_TextBlock]:
    """Yield each run of comments, and each triple-quoted string at column 0 or with a heading."""
    comments: list[str] = []
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type == tokenize.COMMENT:
                comments.append(token.string.lstrip("#").removeprefix(" "))
            elif token.type != tokenize.NL:
                if comments:
                    yield _TextBlock("\n".join(comments), is_string=False)
                    comments = []
                literal = token.string.lstrip("rRuU")
                is_triple_quoted = token.type == tokenize.STRING and literal[:3] in ('"""', "'''")
                if is_triple_quoted and (token.start[1] == 0 or _HEADING.search(literal[3:])):
                    yield _TextBlock(inspect.cleandoc(literal[3:-3]), is_string=True)
