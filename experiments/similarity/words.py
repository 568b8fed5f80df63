"""The tokenizer: from text in any script to words."""

import re
import unicodedata

import regex

from experiments.errors import InputError

MAX_TEXT_LENGTH = 100_000  # In characters.

_UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD_PATTERN = regex.compile(
    rf"(?=[\p{{S}}\p{{Extended_Pictographic}}{_UNSPACED_SCRIPTS}])(?![`^])\X"
    rf"|[\w--{_UNSPACED_SCRIPTS}]++(?:(?<=\p{{L}})[+#]++(?!\p{{L}}))?",
    regex.V1,
)
_INVISIBLE_PATTERN = regex.compile(r"[\xad\p{Variation_Selector}]")


def normalize_text(text: str) -> str:
    """Apply NFKC and case folding, and remove soft hyphens and variation selectors."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return text if text.isascii() else _INVISIBLE_PATTERN.sub("", text)


def split_words(text: str) -> list[str]:
    """Return the normalized words of `text`, without its punctuation.

    A word is a run of letters, marks and digits, including a suffix as in C++ or C#. An emoji, a
    symbol, and each character of a script without spaces is a word by itself.
    """
    return _WORD_PATTERN.findall(normalize_text(text))


def tokenize(text: str) -> list[str]:
    """Like `split_words`, but never empty: a text of punctuation alone is one token."""
    return split_words(text) or ["".join(text.split())]


def tokenize_format_1(text: str) -> list[str]:
    """Return the tokens that models of file format 1 were trained on."""
    return re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold()) or [""]


def encode_token(token: str) -> bytes:
    """Return a token as UTF-8, for hashing. A command-line argument may hold lone surrogates."""
    return token.encode(errors="surrogatepass")


def validate_text_length(text: str, location: str) -> None:
    """Raise an `InputError` that starts with `location` if `text` exceeds `MAX_TEXT_LENGTH`."""
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(
            f"{location}: a text may have at most {MAX_TEXT_LENGTH:,} characters, got {len(text):,}"
        )
