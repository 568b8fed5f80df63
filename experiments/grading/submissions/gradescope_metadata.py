"""Reads the submitters from the metadata file in Gradescope's export.

`grade` runs without a YAML library, so this reads only the block style that Gradescope writes.
"""

import re

from experiments.grading.grades import Submitter

METADATA_FILE = "submission_metadata.yml"
_KEY_LINE = re.compile(r"""( *)(- +)?["']?:?([\w.]+)["']?:(?: +(.*))?""")


def parse_submitters(text: str) -> dict[str, list[Submitter]]:
    """Return the members of each submission's group, by the name of its directory."""
    records: dict[str, list[dict[str, str]]] = {}
    directory, section, section_indent = "", "", 0
    for match in filter(None, map(_KEY_LINE.fullmatch, text.splitlines())):
        indent, starts_item, key, value = len(match[1]), match[2], match[3], match[4] or ""
        if indent == 0:
            directory, section, section_indent = key, "", 0
            records[directory] = []
        elif not starts_item and section_indent in (0, indent):
            section, section_indent = key, indent  # Deeper keys belong to earlier submissions.
        elif section == "submitters" and directory:
            if starts_item or not records[directory]:
                records[directory].append({})
            records[directory][-1][key] = _parse_scalar(value.strip())
    return {
        directory: [
            Submitter(
                fields.get("sid") or fields.get("email") or fields.get("name") or directory,
                fields.get("name", ""),
                fields.get("email", ""),
            )
            for fields in members
        ]
        for directory, members in records.items()
    }


def _parse_scalar(text: str) -> str:
    if text.startswith("'"):
        return text[1:].removesuffix("'").replace("''", "'")
    if text.startswith('"'):
        escaped = text[1:].removesuffix('"').encode("latin-1", "backslashreplace")
        return escaped.decode("unicode_escape", errors="replace")
    return "" if text in ("~", "null") else text
