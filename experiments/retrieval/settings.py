"""The options of `features`."""

from dataclasses import dataclass

from experiments.console.options import Options, integer, list_of, option, text


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(Options):
    """The keywords of `FeatureExtractor`, and the flags of `features`."""

    depth: int = option(100, integer(1), "the number of candidates for each query")
    encoder: str | None = option(
        None,
        text,
        "add an embedding model's features: a Hugging Face name such as "
        "sentence-transformers/all-MiniLM-L6-v2, a directory, or a model of `similarity text`",
        "NAME",
    )
    fields: tuple[str, ...] = option(
        (), list_of(text), "the documents' keys to index (default: all that hold text)", "KEY,..."
    )
    language: str = option(
        "english", text, "the language of the stemmer and the stopwords, or none", "NAME"
    )
