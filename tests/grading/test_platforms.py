"""A class in each platform's layout. Each submitter is listed with the expected file and points."""

# ruff: noqa: E501

import io
import json
import os
import tarfile

import pytest

from experiments.grading.submissions import files
from experiments.grading.submissions.layouts import read_class

CLASS = "class LambdaRankHW: pass\n"
METADATA = """---
submission_11:
  :submitters:
  - :name: "Jos\\xE9 Ruiz"
    :sid: '0042'
    :email: jose@example.edu
  - :name: 'Pat O''Neil'
    :sid:
    :email: pat@example.edu
  :created_at: 2027-01-05 10:00:00.000000000 Z
  :score: 0.0
  :history:
  - :submitters:
    - :name: Former Member
      :sid: '9'
submission_12:
  :score: 0.0
  :submitters:
  - :email: kim@example.edu
    :name: Kim Lee
    :sid: A77
submission_13:
  :submitters:
  - :name: No Files
    :sid: 5
"""


@pytest.fixture
def code(edit_course_class, create_notebook):
    """Correct work earns 85 points, a wrong LambdaRank 70, and wrong pairs 0."""
    sigmoid = "1 / (1 + np.exp(scores[i] - scores[j]))"
    return {
        85: edit_course_class(),
        70: edit_course_class(("/ ideal", "* ideal")),
        0: edit_course_class(("j in range(n)", "j in range(i, n)")),
        "notebook": create_notebook("%matplotlib inline", edit_course_class(), "1 / 0"),
        "main": "import utils" + edit_course_class((sigmoid, "utils.expit(scores[j] - scores[i])")),
        "utils": "import numpy as np\ndef expit(x): return 1 / (1 + np.exp(-x))",
    }


@pytest.fixture
def grade_class(run_cli, create_zip, write_files, tmp_path):
    """Return {student: (file, points)}, after asserting that the zip and the directory agree."""

    def grade_files(contents):
        (path := tmp_path / "class.zip").write_bytes(create_zip(contents))
        assert read_class(path) == read_class(write_files(tmp_path / "class", contents))
        entries = json.loads(run_cli("grade", path, "--json").out)["hand_ins"]
        assert all(entry["cause"] for entry in entries if entry["points"] < 85)
        return {entry["student"]: (entry["file"], entry["points"]) for entry in entries}

    return grade_files


def test_canvas_class(code, create_zip, grade_class):
    contents = {
        "doejane_12345_67890_hw3.py": code[85],
        "leekim_12346_67891_hw3-1.py": code[70],
        "leekim_12346_67001_hw3.py": code[85],
        "oneilpat_LATE_12347_67892_homework3.py": code["main"],
        "oneilpat_LATE_12347_67893_utils-1.py": code["utils"],
        "ruizjosé_12348_67894_work.zip": create_zip({"hw/ltr.ipynb": code["notebook"], "__MACOSX/hw/._hw3.py": "\0"}),
        "smithal_12349_67895_report.pdf": b"%PDF",
        "wuli_12350_link.html": "<a href=x>",
    }  # fmt: skip
    assert grade_class(contents) == {
        "12345": ("doejane_12345_67890_hw3.py", 85),
        "12346": ("leekim_12346_67891_hw3-1.py", 70),
        "12347": ("oneilpat_LATE_12347_67892_homework3.py", 85),
        "12348": ("ruizjosé_12348_67894_work.zip/hw/ltr.ipynb", 85),
        "12349": ("smithal_12349_67895_report.pdf", 0),
        "12350": ("wuli_12350_link.html", 0),
    }


def test_moodle_class(code, grade_class):
    contents = {
        "Jane Doe_44443_assignsubmission_file_/my_hw3.py": code["main"],
        "Jane Doe_44443_assignsubmission_file_/utils.py": code["utils"],
        "Jane Doe_44443_assignsubmission_onlinetext_/onlinetext.html": "Thanks",
        "Kim Lee_44444_assignsubmission_file/my_hw3.py": code[0],
        "Al Smith_44445_assignsubmission_file_answers.txt": code[70],
        "Li Wu_44446_assignsubmission_file_/hw3.zip": b"PK truncated",
    }
    assert grade_class(contents) == {
        "44443": ("Jane Doe_44443_assignsubmission_file_/my_hw3.py", 85),
        "44444": ("Kim Lee_44444_assignsubmission_file/my_hw3.py", 0),
        "44445": ("Al Smith_44445_assignsubmission_file_answers.txt", 70),
        "44446": ("Li Wu_44446_assignsubmission_file_/hw3.zip", 0),
    }


def test_gradescope_class(code, grade_class, tmp_path):
    contents = {
        "assignment_7_export/submission_metadata.yml": METADATA,
        "assignment_7_export/submission_11/hw3.py": code[70],
        "assignment_7_export/submission_12/Untitled.ipynb": code["notebook"],
    }
    assert grade_class(contents) == {
        "0042": ("assignment_7_export/submission_11/hw3.py", 70),
        "pat@example.edu": ("assignment_7_export/submission_11/hw3.py", 70),
        "A77": ("assignment_7_export/submission_12/Untitled.ipynb", 85),
        "5": ("", 0),
    }
    names = [submission.submitter.name for submission in read_class(tmp_path / "class")]
    assert names == ["No Files", "José Ruiz", "Kim Lee", "Pat O'Neil"]


def test_github_classroom_class(code, fill_starter, grade_class):
    starter = {"hw3.py": fill_starter(only=()), ".git/HEAD": "", "query.py": "1 / 0"}
    starter["experiments/training/course/ranker.py"] = code[0]
    repositories = {
        "jane-doe": starter | {"hw3.py": code[85], "hw3_old.py": code[0]},
        "kim": starter | {"src/ranker.py": code["main"], "src/utils.py": code["utils"]},
        "al": starter | {"hw3.py": code[70], ".venv/lib/hw3.py": code[85]},
        "li": {".git/HEAD": ""},
    }
    contents = {
        f"ltr-submissions/ltr-{user}/{name}": content
        for user, repository in repositories.items()
        for name, content in repository.items()
    }
    assert grade_class(contents) == {
        "jane-doe": ("ltr-submissions/ltr-jane-doe/hw3.py", 85),
        "kim": ("ltr-submissions/ltr-kim/src/ranker.py", 85),
        "al": ("ltr-submissions/ltr-al/hw3.py", 70),
        "li": ("", 0),
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["7hw3.py", "7hw3 (1).py", "10HW3.PY", "8_homework3.ipynb"], {"7": "7hw3 (1).py", "10": "10HW3.PY", "8": "8_homework3.ipynb"}),
        (["a/7_hw3.py", "b/7_hw3.py", "b/8_hw3.py"], {"a/7": "a/7_hw3.py", "b/7": "b/7_hw3.py", "8": "b/8_hw3.py"}),
        (["1001hw3.py", "1001_report.pdf", "1002.pdf", "README.md", "al.py"], {"1001": "1001hw3.py", "1002": "1002.pdf", "al": "al.py"}),
        (["al/my_hw3.py", "al/old_hw3.py", "li/src/hw3.py", "wu/"], {"al": "al/my_hw3.py", "li": "li/src/hw3.py", "wu": ""}),
        (["s1/al_hw3.py", "s1/li_hw3.py", "s2/wu/hw3.py", "s2/jo/hw3.py"], {"al": "s1/al_hw3.py", "li": "s1/li_hw3.py", "wu": "s2/wu/hw3.py", "jo": "s2/jo/hw3.py"}),
        (["all/al/hw3.py", "all/li/notes.pdf"], {"al": "all/al/hw3.py", "li": "all/li/notes.pdf"}),
        (["hw3-al/hw3.py", "hw3-li-2/hw3.py"], {"al": "hw3-al/hw3.py", "li-2": "hw3-li-2/hw3.py"}),
        (["hw3_al.py", "hw3_li.py", "hw3_1001.py"], {"al": "hw3_al.py", "li": "hw3_li.py", "1001": "hw3_1001.py"}),
        (["al/hw3.py", "al/hw3_v2.py"], {"al": "al/hw3_v2.py"}),
        (["li/a.py", "s2/1001.py", "s2/1002.py"], {"li": "li/a.py", "1001": "s2/1001.py", "1002": "s2/1002.py"}),
        (["hw3_2027_01_05/al_1_10_work/hw3.py", "hw3_2027_01_05/li_2_11_hw3.py"], {"1": "hw3_2027_01_05/al_1_10_work/hw3.py", "2": "hw3_2027_01_05/li_2_11_hw3.py"}),
        (["on time/al_1_10_hw3.py", "late/al_LATE_1_20_hw3.py"], {"1": "late/al_LATE_1_20_hw3.py"}),
        (["anon_a1B2c_10_hw3.py", "late_anon_x9Y8z_11_hw3.py"], {"anon_a1B2c": "anon_a1B2c_10_hw3.py", "anon_x9Y8z": "late_anon_x9Y8z_11_hw3.py"}),
    ],
)  # fmt: skip
def test_each_submitter_has_one_submission(names, expected, write_files, tmp_path):
    write_files(tmp_path, dict.fromkeys(names, CLASS))
    assert {item.submitter.id: item.file for item in read_class(tmp_path)} == expected


def test_latest_file_is_graded_and_the_others_are_named(write_files, tmp_path):
    write_files(tmp_path, {"al/hw3.py": CLASS, "al/final.py": CLASS + "invalid syntax"})
    os.utime(tmp_path / "al/hw3.py", (0, 0))
    [submission] = read_class(tmp_path)
    assert submission.file == "al/final.py" and "not valid Python" in submission.error_message
    assert submission.notes == ["this is the latest file; not graded: 'hw3.py'"]


def test_archives_are_read_under_limits(create_zip, write_files, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ARCHIVE_BYTES", 10**6)
    monkeypatch.setattr(files, "MAX_ARCHIVE_ENTRIES", 50)
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as archive:
        (member := tarfile.TarInfo("work/hw3.py")).size = len(CLASS)
        archive.addfile(member, io.BytesIO(CLASS.encode()))
    contents = {
        "escape.zip": create_zip(
            {"../../hw3.py": CLASS + "import utils", "/tmp/utils.py": "x = 1"}
        ),
        "large.zip": create_zip({f"{number}.py": "#" * 400_000 for number in range(3)}),
        "long.zip": create_zip({"hw3.py": "#" * 600_000}),
        "many.zip": create_zip(dict.fromkeys(map(str, range(51)), "")),
        "nested.zip": create_zip({"a.zip": create_zip({"b.zip": create_zip({"hw3.py": CLASS})})}),
        "tar.tar.gz": tar.getvalue(),
    }
    submissions = {item.submitter.id: item for item in read_class(write_files(tmp_path, contents))}
    assert sorted(os.listdir(tmp_path)) == list(contents)
    assert submissions["escape"].helpers == {"utils.py": "x = 1"}
    assert {name: item.error_message for name, item in submissions.items()} == {
        "escape": "",
        "large": "the archive exceeds 1 MB or 50 files",
        "long": "it is larger than 500,000 bytes",
        "many": "the archive exceeds 1 MB or 50 files",
        "nested": "it contains no Python file or notebook: only 'b.zip'",
        "tar": "",
    }


@pytest.mark.skipif(os.name == "nt", reason="creating a link needs a privilege")
def test_link_in_a_students_directory_is_not_followed(write_files, tmp_path):
    write_files(tmp_path, {"solution.py": CLASS, "class/al/": "", "class/li/hw3.py": CLASS})
    (tmp_path / "class/al/hw3.py").symlink_to(tmp_path / "solution.py")
    linked, _ = read_class(tmp_path / "class")
    assert not linked.source and "not a regular file" in linked.error_message
