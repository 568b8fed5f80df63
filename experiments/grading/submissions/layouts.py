"""Groups a class's files by submitter, in the layouts of Canvas, Moodle, Gradescope and GitHub."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from experiments.console.log import log_warning
from experiments.errors import InputError, format_names
from experiments.grading.grades import Submitter
from experiments.grading.submissions.files import ARCHIVE_SUFFIX, SubmittedFile, read_class_files
from experiments.grading.submissions.gradescope_metadata import METADATA_FILE, parse_submitters
from experiments.grading.submissions.selection import (
    HOMEWORK_NAME,
    Submission,
    Upload,
    contains_homework,
    select_submission,
)
from experiments.storage.atomic import FilePath

_CANVAS_NAME = re.compile(
    r"(?:(?P<name>.*?)_(?P<late>late_)?(?P<id>\d+)|(?:late_)?(?P<anonymous>anon_[a-z\d]{5}))"
    r"_(?:(?P<number>\d+)_(?P<file>.+)|(?:text|link)\.html)",
    re.IGNORECASE,
)
_MOODLE_NAME = re.compile(r"(?P<name>.*)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)")
_GRADESCOPE_NAME = re.compile(r"submission_\d+")
_CLASSROOM_PREFIX = re.compile(r"^[\w-]*?(hw|homework|assignment)-?\d+-(?=.)", re.IGNORECASE)
_ID_BEFORE_HOMEWORK = re.compile(rf"(.*?)[-_. ]*{HOMEWORK_NAME}", re.IGNORECASE)
# In a file or directory name, these do not identify a student.
_GENERIC_NAME = re.compile(
    rf"|my|our|the|old|new|final|test|run|check|backup|copy( of)?|src|code|notebooks?|solutions?"
    rf"|submission|v\d+|{HOMEWORK_NAME}",
    re.IGNORECASE,
)
_REPOSITORY_FILES = (".git", ".github", ".gitignore", "pyproject.toml", "query.py", "experiments")
_IGNORED_FILE = re.compile(
    r"readme.*|index\.html?|thumbs\.db|desktop\.ini|query\.py|document\.py|.*\.(csv|toml|json|ya?ml)",
    re.IGNORECASE,
)


@dataclass
class _Node:
    """A file, or a directory or archive with its children by name."""

    file: SubmittedFile
    children: dict[str, _Node] = field(default_factory=dict)

    def list_uploads(self, name: str = "", number: int = 0) -> list[Upload]:
        """Return the files under this node, with `name` in place of its own."""
        own = [Upload(self.file, PurePosixPath(name or "."), number)]
        return own + [
            upload
            for child_name, child in self.children.items()
            for upload in child.list_uploads(f"{name}/{child_name}".lstrip("/"), number)
        ]

    def contains_homework(self) -> bool:
        """Return whether any file under this node does."""
        return any(contains_homework(upload.code) for upload in self.list_uploads())


@dataclass
class _Group:
    """Files that belong to one submitter. Groups with equal keys are merged."""

    key: str
    submitter: Submitter
    uploads: list[Upload]
    is_late: bool = False


def read_class(path: Path, ignored_paths: Sequence[FilePath | None] = ()) -> list[Submission]:
    """Return one submission for each submitter, in natural order.

    Args:
        path: A directory or a zip file.
        ignored_paths: The teacher's own files and directories, which may be inside `path`.
    """
    root, ignored = path.resolve(), [Path(item).resolve() for item in ignored_paths if item]
    ignored = [item for item in ignored if root in item.parents]
    files = [
        file
        for file in read_class_files(path)
        if not any((root / file.path).is_relative_to(item) for item in ignored)
    ]
    groups: dict[str, _Group] = {}
    for group in _iter_groups(_build_tree(files), is_root=True):
        if (merged := groups.setdefault(group.key.lower(), group)) is not group:
            merged.uploads += group.uploads
            merged.is_late |= group.is_late
    if not groups:
        raise InputError(f"{path}: contains no file that could be a submission")
    id_counts = Counter(group.submitter.id for group in groups.values())
    submissions = []
    for group in groups.values():
        submitter = group.submitter
        if id_counts[submitter.id] > 1:
            submitter = submitter._replace(id=group.key)
        submission = select_submission(submitter, group.uploads)
        notes = [*submission.notes, *(["Canvas marked it as late"] if group.is_late else [])]
        submissions.append(replace(submission, notes=notes))
    return sorted(submissions, key=lambda submission: get_sort_key(submission.submitter))


def read_submitter_directory(path: Path) -> Submission:
    """Return the submission in a directory that contains only one submitter's files."""
    return select_submission(Submitter(), _build_tree(read_class_files(path)).list_uploads())


def get_sort_key(submitter: Submitter) -> str:
    """Return a key that orders the numbers in ids by value."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), submitter.id.lower())


def _build_tree(files: Sequence[SubmittedFile]) -> _Node:
    root = _Node(SubmittedFile(PurePosixPath(), is_directory=True))
    for file in files:
        node = root
        for part in file.path.parts:
            directory = SubmittedFile(node.file.path / part, is_directory=True)
            node = node.children.setdefault(part, _Node(directory))
        node.file = file
    return root


def _list_visible(directory: _Node) -> dict[str, _Node]:
    return {
        name: node
        for name, node in directory.children.items()
        if not name.startswith((".", "__MACOSX", "__pycache__"))
    }


def _iter_groups(directory: _Node, is_root: bool = False) -> Iterator[_Group]:
    """Yield the submitters in a directory that may contain several."""
    children, loose_files = _list_visible(directory), {}
    metadata = children.pop(METADATA_FILE, None)
    submitters = parse_submitters(metadata.list_uploads()[0].code) if metadata else {}
    for name in sorted(submitters.keys() | children.keys()):
        node = children.get(name)
        if name in submitters or _GRADESCOPE_NAME.fullmatch(name):
            for submitter in submitters.get(name) or [Submitter(name)]:
                uploads = node.list_uploads("" if node.children else name) if node else []
                number = int(re.sub(r"\D", "", name) or 0)
                yield _Group(submitter.id, submitter, [u._replace(number=number) for u in uploads])
        elif group := _match_platform_name(children[name]):
            yield group
        elif not children[name].file.is_directory:
            loose_files[name] = children[name]
        elif _has_several_submitters(children[name], is_wrapper=is_root and len(children) == 1):
            yield from _iter_groups(children[name], is_root and len(children) == 1)
        else:
            yield _create_directory_group(children[name])
    yield from _iter_loose_groups(loose_files)


def _match_platform_name(node: _Node) -> _Group | None:
    name = node.file.path.name
    if match := _MOODLE_NAME.fullmatch(name):
        submitter = Submitter(match["id"], match["name"], platform="moodle")
        return _Group(submitter.id, submitter, node.list_uploads(match["file"]))
    is_dated = re.search(r"_20\d\d_\d\d_\d\d", name) and not re.search(r"_\d{3,}_\d{3,}_", name)
    if not is_dated and (match := _CANVAS_NAME.fullmatch(name)):
        submitter = Submitter(match["id"] or match["anonymous"], match["name"] or "", "", "canvas")
        uploads = node.list_uploads(match["file"] or name, int(match["number"] or 0))
        return _Group(submitter.id, submitter, uploads, is_late=bool(match["late"]))
    return None


def _has_several_submitters(directory: _Node, is_wrapper: bool) -> bool:
    """Whether it is a section or a wrapper of the whole class, and not one student's directory."""
    children = _list_visible(directory)
    if METADATA_FILE in children or any(map(_GRADESCOPE_NAME.fullmatch, children)):
        return True
    if any(_MOODLE_NAME.fullmatch(name) for name in children):
        return True
    if any(name in directory.children for name in (*_REPOSITORY_FILES, "hw3.py")):
        return False
    if any(_match_platform_name(node) and node.contains_homework() for node in children.values()):
        return True
    ids = {
        _get_id_from_name(name)
        if node.file.is_directory or re.match(r"[A-Za-z]?\d{4,}\b", name)
        else _get_id_from_file(name)
        for name, node in children.items()
        if node.contains_homework() or _get_id_from_file(name)
    }
    if is_wrapper:
        ids |= {_get_id_from_name(n) for n, node in children.items() if node.contains_homework()}
    return len(ids - {""}) > (0 if is_wrapper else 1)


def _create_directory_group(directory: _Node) -> _Group:
    path = directory.file.path
    name = ARCHIVE_SUFFIX.sub("", path.name)
    if (slug := path.parent.name.removesuffix("submissions")).endswith("-"):
        name = name.removeprefix(slug)  # As `gh classroom clone` names the directories.
    student_id = _get_id_from_name(_CLASSROOM_PREFIX.sub("", name)) or name
    key = str(path.parent / student_id)
    file_ids = {_get_id_from_file(name) for name in _list_visible(directory)} - {""}
    is_repository = any(name in directory.children for name in _REPOSITORY_FILES)
    if len(file_ids) == 1 and not is_repository and re.search(r"\d", file_id := file_ids.pop()):
        submitter = Submitter(file_id, student_id)  # The assignment asks for `<id>hw3.py`.
        return _Group(f"{key}/{file_id}", submitter, directory.list_uploads())
    return _Group(key, Submitter(student_id), directory.list_uploads())


def _iter_loose_groups(files: dict[str, _Node]) -> Iterator[_Group]:
    """Yield a group for each id in the file names. An imported module is shared by all."""
    uploads = {name: node.list_uploads(name)[0] for name, node in files.items()}
    all_code = "\n".join(upload.code for upload in uploads.values())
    imported = set(re.findall(r"^[ \t]*(?:from|import) +(\w+)", all_code, re.MULTILINE)) - {"hw3"}
    helpers = [upload for upload in uploads.values() if upload.name.stem in imported]
    known_ids = sorted(filter(None, map(_get_id_from_file, files)), key=len, reverse=True)
    uploads_by_id, ignored_names = defaultdict(list), []
    for name, upload in uploads.items():
        if _IGNORED_FILE.fullmatch(name) or upload in helpers:
            ignored_names += [] if upload in helpers else [name]
            continue
        owners = (id for id in known_ids if re.match(rf"{re.escape(id)}[-_. ]", name))
        student_id = _get_id_from_file(name) or next(owners, "") or _get_id_from_name(name)
        own_name = re.sub(rf"^{re.escape(student_id)}[-_ ]+(?=\w)", "", name)
        uploads_by_id[student_id or name.partition(".")[0]].append(
            upload._replace(name=PurePosixPath(own_name))
        )
    if ignored_names:
        log_warning(f"not submissions, so not graded: {format_names(ignored_names, 10)}")
    for student_id, own in uploads_by_id.items():
        key = str(own[0].file.path.parent / student_id)
        yield _Group(
            key, Submitter(student_id), own + (helpers if any(u.code for u in own) else [])
        )


def _get_id_from_file(name: str) -> str:
    """Return the id in `<id>hw3.py`, `<id>_homework3 (1).ipynb` or `hw3_<number>.py`, or ""."""
    if not (match := _ID_BEFORE_HOMEWORK.match(name)):
        return ""
    if not _GENERIC_NAME.fullmatch(match[1]):
        return match[1]
    number = re.match(r"[-_ ]([a-z]?\d{4,})\.", name[match.end() :], re.IGNORECASE)
    return number[1] if number else ""


def _get_id_from_name(name: str) -> str:
    """Return the id in any name of a file or directory, or "" if the name is generic."""
    stem = re.sub(r"( ?\(\d+\))?(\.(py|ipynb|txt|pdf|docx?|zip|tar|t?gz|rar|7z))*$", "", name)
    number = re.match(r"([a-z]?\d{4,})[-_ ]", stem, re.IGNORECASE)
    stem = _get_id_from_file(name) or (number[1] if number else stem)
    stem = re.sub(rf"^{HOMEWORK_NAME}[-_ ]+", "", stem, flags=re.IGNORECASE)
    return "" if _GENERIC_NAME.fullmatch(stem) else stem
