"""LightGBM's text format, in which a model file stores a forest."""

import re
from typing import NamedTuple, Self

import numpy as np

type Entries = dict[str, str]  # The `key=value` lines of the header, or of one tree.


class ForestText(NamedTuple):
    """The sections of a forest's text. `footer` has the feature importances and the parameters."""

    header: Entries
    trees: list[Entries]
    footer: str

    @classmethod
    def parse(cls, forest: np.ndarray) -> Self:
        """Split the uint8 array of a forest's text."""
        text, _, _ = forest.tobytes().decode().partition("\npandas_categorical:")
        body, _, footer = text.partition("end of trees\n")
        sections = re.split(r"(?m)^(?=Tree=\d+$)", body)
        header, *trees = (dict(re.findall(r"(?m)^(\w+)=(.*)$", section)) for section in sections)
        return cls(header, trees, footer)

    def to_text(self, categories: str = "null") -> str:
        """Return the text, with the trees renumbered. `categories` is JSON for pandas frames."""
        trees = [
            f"{_format_entries(tree | {'Tree': str(index)})}\n\n"
            for index, tree in enumerate(self.trees)
        ]
        header = self.header | {"tree_sizes": " ".join(str(len(tree)) for tree in trees)}
        return (
            f"tree\n{_format_entries(header)}\n{''.join(trees)}end of trees\n{self.footer}"
            f"\npandas_categorical:{categories}\n"
        )


def concatenate_forests(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the serialized forest whose score is the sum of two forests' on the same features."""
    old, new = ForestText.parse(first), ForestText.parse(second)
    infos = (text.header["feature_infos"].split() for text in (old, new))
    header = new.header | {"feature_infos": " ".join(map(_merge_infos, *infos, strict=True))}
    # The footer's split counts would cover only the second forest. LightGBM recomputes them.
    footer = re.sub(r"(?m)^\S+=\d+\n", "", new.footer)
    text = ForestText(header, old.trees + new.trees, footer).to_text()
    return np.frombuffer(text.encode(), np.uint8)


def _merge_infos(first: str, second: str) -> str:
    """A feature's values in training are "none", "[minimum:maximum]", or codes such as "0:2:1"."""
    if "none" in (first, second):
        return second if first == "none" else first
    values = f"{first.strip('[]')}:{second.strip('[]')}".split(":")
    if first.startswith("["):
        return f"[{min(values, key=float)}:{max(values, key=float)}]"
    return ":".join(dict.fromkeys(values))


def _format_entries(entries: Entries) -> str:
    return "".join(f"{key}={value}\n" for key, value in entries.items())
