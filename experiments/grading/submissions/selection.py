"""Selects the file to grade among one submitter's files, and finds its helper modules."""

import ast
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from experiments.errors import format_names
from experiments.grading.conclusions import extract_conclusions
from experiments.grading.grades import Submitter
from experiments.grading.starter.todos import TODOS
from experiments.grading.submissions.files import CODE_SUFFIXES, SubmittedFile, read_source_file
from experiments.grading.submissions.notebooks import parse_python
from experiments.grading.submissions.sources import Source, validate_source
from experiments.training.course.discovery import LAMBDA_METHODS

PROJECT_MODULES = ("hw3", "experiments", "query", "document")  # The grader's copies are used.
_LIBRARY_MODULES = ("numpy", "jax", "optax", *sys.stdlib_module_names)
OTHER_FILES_NOTE = "this is the latest file; not graded"
MAX_HELPERS = 100
SAME_TIME_SECONDS = 60  # Files that were copied or cloned together differ by less.
HOMEWORK_NAME = r"(?:hw|homework|assignment)[-_ ]?3"
# As Canvas, browsers and people name a later copy: hw3-1.py, hw3 (1).py, hw3_v2.py.
COPY_SUFFIX = r"(?:-| ?\(|[-_ ]v)(\d{1,3})\)?"
_CLASS_MARKERS = re.compile(
    rf"^[ \t]*(class [\w.(]*LambdaRankHW|def ({'|'.join(LAMBDA_METHODS)})\b|RANKERS =)",
    re.MULTILINE,
)
_FUNCTION_MARKERS = re.compile(rf"^def ({'|'.join(TODOS)})\(", re.MULTILINE)


class Upload(NamedTuple):
    """One of a submitter's files.

    Attributes:
        file: The file.
        name: Its path as the student named it, without what the platform added.
        number: Canvas's attachment id, which is higher for a later upload; 0 elsewhere.
    """

    file: SubmittedFile
    name: PurePosixPath
    number: int = 0

    @property
    def code(self) -> str:
        """Its Python code, or "" if it has none."""
        return self.file.source.code if self.file.source else ""


@dataclass(frozen=True)
class Submission:
    """What is graded for one submitter.

    Attributes:
        submitter: The student.
        file: The graded file's path within the class's directory or archive.
        source: Its code.
        error_message: Why it cannot be run, or "" if it can.
        helpers: The code of the student's modules that it imports, by relative path.
        notes: For the student, about how the file was selected.
    """

    submitter: Submitter
    file: str
    source: str = ""
    error_message: str = ""
    helpers: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def sources(self) -> dict[str, str]:
        """The code of the graded file and of its helpers, by name."""
        return {PurePosixPath(self.file).name: self.source} | self.helpers if self.source else {}

    @cached_property
    def conclusions(self) -> str:
        """The student's text for the analysis."""
        return extract_conclusions(self.source)


def is_untouched_starter(code: str) -> bool:
    """Return whether `code` is the starter of any release, with no TODO edited."""
    todo_pattern = r'"""\s+# TODO \(step \d\)\s+raise Unfinished\(\d, "(\w+)"\)'
    unfinished = re.findall(todo_pattern, code)
    markers = len(_FUNCTION_MARKERS.findall(code)), len(_CLASS_MARKERS.findall(code))
    return set(unfinished) == set(TODOS) and markers == (len(TODOS), 2)


def contains_homework(code: str) -> bool:
    """Return whether `code` defines the course's class or a graded function. It may be invalid."""
    return bool(_CLASS_MARKERS.search(code) or _FUNCTION_MARKERS.search(code))


def read_submission(path: Path) -> Submission:
    """Read one script or notebook, with the helper modules in its directory."""

    def read_helper(relative_path: str) -> str | None:
        helper_path = path.parent / relative_path
        return read_source_file(helper_path).code if helper_path.is_file() else None

    return _create_submission(Submitter(path.stem), path.name, read_source_file(path), read_helper)


def select_submission(submitter: Submitter, uploads: Sequence[Upload]) -> Submission:
    """Return the submitter's latest file that contains the homework, or the reason for none."""
    visible = [
        upload
        for upload in uploads
        if not upload.file.is_directory and not _is_project_file(upload.name)
    ]
    candidates = [upload for upload in visible if upload.file.source]
    if not candidates:
        names = [upload.name.name for upload in visible]
        detail = f"only {format_names(names, 5)}" if names else "it has no files"
        file = str(visible[0].file.path) if visible else ""
        return Submission(submitter, file, "", f"it contains no Python file or notebook: {detail}")
    levels = [_get_content_level(upload, candidates) for upload in candidates]
    best = [
        upload for upload, level in zip(candidates, levels, strict=True) if level == max(levels)
    ]
    selected = _find_latest(best)

    def read_helper(relative_path: str) -> str | None:
        matches = [u for u in candidates if _get_import_path(u).endswith(f"/{relative_path}")]
        sibling_path = f"/{selected.name.parent / relative_path}"
        matches = [u for u in matches if _get_import_path(u) == sibling_path] or matches
        return _find_latest(matches).code if matches else None

    source = selected.file.source or Source()
    submission = _create_submission(submitter, str(selected.file.path), source, read_helper)
    others = [str(u.name) for u in best if u is not selected and contains_homework(u.code)]
    if others:
        submission.notes.append(f"{OTHER_FILES_NOTE}: {format_names(others, 5)}")
    return submission


def _is_project_file(name: PurePosixPath) -> bool:
    """Whether it is one of the files that came with the starter, other than hw3.py."""
    match name.parts:
        case [*_, "query.py" | "document.py" | "masks_example.py"]:
            return True
    # A student's own directory `experiments` has none of hw3's packages.
    packages = (
        "cli|console|data|grading|harness|io|metrics|rankers|settings|storage|training|analysis"
    )
    return bool(re.search(rf"(^|/)experiments/({packages})/", str(name)))


def _get_content_level(upload: Upload, candidates: Sequence[Upload]) -> int:
    """Return a number that is higher if the file is more likely the one to grade."""
    code, has_name = upload.code, re.search(HOMEWORK_NAME, upload.name.name, re.IGNORECASE)
    if is_untouched_starter(code):
        return 2
    if not _CLASS_MARKERS.search(code):
        if _FUNCTION_MARKERS.search(code):
            return 3
        return 1 if has_name or (not code and upload.name.suffix not in CODE_SUFFIXES) else 0
    module_name = re.escape(PurePosixPath(_get_import_path(upload)).stem)
    is_helper = "\nRANKERS =" not in code and any(
        re.search(rf"^(from|import) +([\w.]+\.)?{module_name}\b", other.code, re.MULTILINE)
        for other in candidates
        if other is not upload and _CLASS_MARKERS.search(other.code) and module_name != "hw3"
    )
    return 4 if is_helper else 5


def _find_latest(uploads: Sequence[Upload]) -> Upload:
    """Compare the upload numbers, then the modification times, and then the names."""
    last_number = max(upload.number for upload in uploads)
    uploads = [upload for upload in uploads if upload.number == last_number]
    cutoff = max(upload.file.modified for upload in uploads) - SAME_TIME_SECONDS

    def get_sort_key(upload: Upload) -> tuple[object, ...]:
        stem = upload.name.stem
        copy = re.search(f"{COPY_SUFFIX}$", stem)
        return (
            upload.file.modified >= cutoff,
            not re.search(r"(?<![a-z])(old|backup|bak|draft)(?![a-z])", str(upload.name).lower()),
            bool(re.search(f"{HOMEWORK_NAME}({COPY_SUFFIX})?$", stem, re.IGNORECASE)),
            int(copy[1]) if copy else 0,
            -len(upload.name.parts),
            upload.file.modified,
            str(upload.name),
        )

    return max(uploads, key=get_sort_key)


def _get_import_path(upload: Upload) -> str:
    """Return "/utils.py" for utils.py, for utils.ipynb, and for a copy such as utils-1.py."""
    stem = re.sub(r"(-\d+| ?\(\d+\))$", "", upload.name.stem)
    return f"/{upload.name.parent / f'{stem}.py'}"


def _create_submission(
    submitter: Submitter, file: str, source: Source, read_helper: Callable[[str], str | None]
) -> Submission:
    code, error_message = source if source.error_message else validate_source(source.code)
    helpers: dict[str, str] = {}
    pending = [(code, PurePosixPath())]
    while pending and len(helpers) < MAX_HELPERS:
        for path in _iter_import_paths(*pending.pop()):
            if path not in helpers and (helper_code := read_helper(path)) is not None:
                helpers[path] = validate_source(helper_code).code
                pending.append((helpers[path], PurePosixPath(path).parent))
    return Submission(submitter, file, code, error_message, helpers)


def _iter_import_paths(code: str, package: PurePosixPath) -> Iterator[str]:
    """Yield the relative path of each file that an import in `code` could load."""
    with suppress(SyntaxError, RecursionError, MemoryError, ValueError):
        for node in ast.walk(parse_python(code)):
            names = []
            if isinstance(node, ast.Import):
                names = [alias.name.split(".") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = package.parts[: len(package.parts) + 1 - node.level] if node.level else ()
                module = node.module.split(".") if node.module else []
                names = [[*base, *module, alias.name] for alias in node.names]
            for parts in names:
                if parts[0] not in (*PROJECT_MODULES, *_LIBRARY_MODULES):
                    for count in range(1, len(parts) + (parts[-1] != "*")):
                        stem = "/".join(parts[:count])
                        yield from (f"{stem}.py", f"{stem}/__init__.py")
