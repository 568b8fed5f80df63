"""The rubric, regrading into `--out`, and the roster."""

# ruff: noqa: E501

import csv
import json
from dataclasses import replace

import pytest

from experiments.errors import InputError
from experiments.grading.execution.runner import Grader
from experiments.grading.gradebook.roster import read_roster
from experiments.grading.grades import Grade, StepResult, Submitter
from experiments.grading.rubric import STEPS, Rubric, read_rubric

CANVAS = """\ufeffStudent,ID,SIS User ID,SIS Login ID,Section,Homework 2 (50),Homework 3 (51),Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,100.00,100.00,(read only)
"Doe, Jane",11,0012,jdoe,A,80.00,,80
"Ruiz, José",12,11,jruiz,A,70.00,,70
"Wu, Li",13,14,lwu,B,60.00,EX,60
"Student, Test",14,,abc123,A,,,
"""
WORKSHEET = """\
Identifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,Last modified (grade),Feedback comments
Participant 11,Jane Doe,jdoe@example.edu,Submitted,,100.00,Yes,-,
Participant 12,Jane Doe,jd2@example.edu,No submission,,100.00,Yes,-,
"""
MOODLE_GRADEBOOK = """\
First name;Last name;ID number;Email address;Assignment: HW3 (Real);Assignment: HW3 (Feedback);Course total (Real)
José;Ruiz;11;jruiz@example.edu;-;;-
Jane;Doe;;jdoe@example.edu;-;;-
"""


def read_rows(path):
    return {row["student"]: row for row in csv.DictReader(path.read_text("utf-8").splitlines())}


def test_rubric_sets_points_feedback_and_page(
    edit_course_class, rubric_path, run_cli, write_files, tmp_path
):
    contents = {
        "1hw3.py": edit_course_class(("/ ideal", "* ideal")),
        "2hw3.py": edit_course_class(("j in range(n)", "j in range(i, n)")),
        "3hw3.py": edit_course_class(("w -= ", "w += ")),
    }
    directory, out = write_files(tmp_path / "class", contents), tmp_path / "out"
    output = run_cli("grade", directory, "--rubric", rubric_path, "--out", out, "--json").out
    assert [entry["points"] for entry in json.loads(output)["hand_ins"]] == [66, 30.5, 45]
    header, first_row, *_ = (out / "grades.csv").read_text("utf-8").splitlines()
    assert (
        header
        == "student,file,points,ranknet,experiment,lambdarank,analysis,code_quality,cause,flags,total,name"
    )
    assert first_row.startswith('1,1hw3.py,66,60,,6,,,"LambdaRank (step 6): the change in DCG')
    assert "45 of 60" in (feedback := (out / "feedback/3.txt").read_text("utf-8"))
    assert "partial credit for the correct lambdas" in feedback
    page = (out / "class.html").read_text("utf-8")
    assert "code_quality<br>of 10" in page and "if labels[i] &gt; labels[j]:" in page
    assert "&lt;b&gt;pairs&lt;/b&gt; beat points" in page and "<b>" not in page


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[ranknet]\npoints = 1", "unknown key 'ranknet' in the rubric"),
        ("steps.rankent.points = 1", "did you mean ranknet"),
        ("steps.ranknet = 60", "steps.ranknet must be a table"),
        ("steps.ranknet.points = '60'", "must be a number of at least 0, got '60'"),
        ("steps.ranknet.points = nan", "must be a number"),
        ("steps.ranknet.extra = 1", "true or false"),
        ("steps.ranknet.parts = {lambdas = 60, update = 20}", "at most 70 points for its parts, got 80"),
        ("steps.experiment.errors.pools_queries = 21", "at most 20 points for pools_queries"),
        ("steps.experiment.errors.flipped_sign = 1", "expected one of trains_on_wrong_queries"),
        ("manual.Total = 5", "cannot name a column"),
    ],
)  # fmt: skip
def test_invalid_rubric_is_rejected(text, message, tmp_path):
    (tmp_path / "rubric.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_rubric(tmp_path / "rubric.toml")


def test_docs_list_every_name_that_a_rubric_accepts(root):
    page = (root / "docs/teaching.md").read_text("utf-8")
    for step in STEPS.values():
        assert [
            name for name in (*step.part_names, *step.error_names) if f"`{name}`" not in page
        ] == []


class TestRegrading:
    """The checks are replaced by a stub: a file's first three characters are its steps' results."""

    @pytest.fixture(autouse=True)
    def grade_first_time(self, run_cli, write_files, tmp_path, monkeypatch):
        def grade_by_content(grader, submissions, job_count):
            results = {"+": StepResult(True), "-": StepResult(False, "no"), "?": StepResult(None)}
            for item in submissions:
                steps = dict(zip(STEPS, map(results.get, item.source[1:4]), strict=True))
                yield Grade(item.file, steps, grader.rubric, item.submitter, sources=item.sources)

        monkeypatch.setattr(Grader, "grade", grade_by_content)
        monkeypatch.chdir(tmp_path)
        write_files(tmp_path / "class", {"007hw3.py": "#+?-", "8hw3.py": "#-++"})
        self.path = tmp_path / "out/grades.csv"
        self.grade = lambda *args, **options: run_cli(
            "grade", *args, "--out", "out", "--json", **options
        )
        self.seed = json.loads(self.grade("class").out)["seed"]

    def edit_spreadsheet(self, *edits):
        text = self.path.read_text("utf-8")
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        self.path.write_text(text, "utf-8")

    @pytest.mark.parametrize("options", [[], ["--force"]])
    def test_typed_cells_survive_a_late_submission(self, options, write_files, tmp_path):
        self.edit_spreadsheet(
            (",name\n", ",name,comment\n"), ("70,70,,0,,", "70,70,12,0,9,"), ("35,0,20,15,", "35,40,20,15,"), (",35,\n", ",35,,see me\n")
        )  # fmt: skip
        write_files(tmp_path, {"class/9hw3.py": "#+++", "late/10hw3.py": "#---"})
        self.grade("class", *options)
        assert "kept from the spreadsheet" in self.grade("late", *options).err
        rows = read_rows(self.path)
        totals = {student: (row["points"], row["total"]) for student, row in rows.items()}
        assert totals == {
            "007": ("70", "91"),
            "8": ("35", "75"),
            "9": ("105", "105"),
            "10": ("0", "0"),
        }
        assert rows["8"]["comment"] == "see me"
        assert "The analysis (step 7): 9 of 10" in (tmp_path / "out/feedback/007.txt").read_text()

    def test_spreadsheet_program_may_change_the_format(self):
        self.edit_spreadsheet(("007,", "7,"), (",", ";"), (";0;;", ";0;7,5;"), ("\n", "\r\n"), ("student", "\ufeffstudent"))  # fmt: skip
        self.grade("class")
        assert {student: row["total"] for student, row in read_rows(self.path).items()} == {
            "007": "77.5",
            "8": "35",
        }

    def test_resubmission_updates_computed_points_and_flags_typed_ones(self, tmp_path):
        self.edit_spreadsheet(("35,0,20,15,,", "35,0,20,15,5,"))
        (tmp_path / "class/8hw3.py").write_text("#+++")
        for _ in range(2):
            assert "typed for an earlier file: '8'" in self.grade("class").err
        assert read_rows(self.path)["8"]["total"] == "110"

    def test_deleted_row_and_file_remove_a_student(self, tmp_path):
        self.path.write_text("".join(self.path.read_text().splitlines(keepends=True)[:2]))
        (tmp_path / "class/8hw3.py").unlink()
        self.grade("class")
        assert [path.name for path in tmp_path.glob("out/feedback/*")] == ["007.txt"]

    def test_seed_and_rubric_are_stored(self, rubric_path, run_cli):
        assert json.loads(self.grade("class", "--rubric", rubric_path).out)["seed"] == self.seed
        assert json.loads(self.grade("class", "--seed", 0).out)["seed"] == 0
        result = json.loads(self.grade("class").out)
        assert (result["seed"], result["hand_ins"][0]["points"]) == (0, 60)
        assert json.loads(run_cli("grade", "class", "--json").out)["seed"] != self.seed

    def test_spreadsheet_of_release_0_2_0_is_merged(self, tmp_path):
        (tmp_path / "out/grading.json").unlink()
        self.path.write_text(
            "student,file,points,ranknet,experiment,lambdarank,analysis,cause,flags\n"
            "007,007hw3.py,70,70,11,0,,,\n8,8hw3.py,105,70,20,15,4,,\n"
        )
        self.grade("class")
        assert [row["total"] for row in read_rows(self.path).values()] == ["81", "39"]

    @pytest.mark.parametrize(
        ("edit", "message"),
        [
            ((",15,,", ",15,good,"), "line 3: expected a number in analysis, got 'good'"),
            ((",35,\n", ",50,\n"), "total is computed"),
            (("8,8hw3.py", "007,007hw3.py"), "repeats the student"),
            (("student,", "pupil,"), "grades.csv: exists"),
        ],
    )
    def test_edit_that_would_be_lost_is_rejected(self, edit, message):
        self.edit_spreadsheet(edit)
        content = self.path.read_bytes()
        assert message in self.grade("class", status=2).err
        assert self.path.read_bytes() == content

    def test_roster_gives_an_import_file_and_lists_who_is_not_in_it(self, tmp_path):
        (tmp_path / "roster.csv").write_text("Name,SID\nJane,7\nKim,8\nLi,9\n")
        output = self.grade("class", "--roster", "roster.csv")
        result = json.loads(output.out)
        assert (result["missing"], result["withheld"]) == (["Li (9)"], ["007"])
        assert "Li (9)" in output.err and "Li (9)" in (tmp_path / "out/class.html").read_text(
            "utf-8"
        )
        assert (
            tmp_path / "out/import.csv"
        ).read_text() == "Name,SID,hw3\nJane,7,\nKim,8,35\nLi,9,\n"


@pytest.fixture
def join_roster(tmp_path):
    """Join a total of 105 for each submitter."""

    def join_text(text, *submitters, assignment=None):
        (tmp_path / "roster.csv").write_text(text, "utf-8")
        grade = Grade("hw3.py", dict.fromkeys(STEPS, StepResult(True)), Rubric())
        grades = [replace(grade, submitter=submitter) for submitter in submitters]
        return read_roster(tmp_path / "roster.csv", assignment).join(grades)

    return join_text


def test_canvas_import_has_only_the_assignment_and_keeps_other_students_grades(join_roster):
    result = join_roster(CANVAS, Submitter("11", "doejane", platform="canvas"), Submitter("99"))
    assert result.csv == (
        "Student,ID,SIS User ID,SIS Login ID,Section,Homework 3 (51)\n"
        "Points Possible,,,,,100.00\n"
        '"Doe, Jane",11,0012,jdoe,A,105\n'
        '"Ruiz, José",12,11,jruiz,A,\n'
        '"Wu, Li",13,14,lwu,B,EX\n'
        '"Student, Test",14,,abc123,A,\n'
    )
    assert (result.missing, result.unmatched) == (["Ruiz, José (12)", "Wu, Li (13)"], ["99"])


def test_moodle_worksheet_keeps_its_columns_and_its_maximum(join_roster, capsys):
    result = join_roster(WORKSHEET, Submitter("11", "Jane Doe", platform="moodle"))
    assert result.csv == WORKSHEET.replace("Submitted,,", "Submitted,100,")
    assert "capped: '11'" in capsys.readouterr().err


def test_total_is_scaled_to_the_platforms_maximum(join_roster):
    assert "jdoe,A,2.1\n" in join_roster(CANVAS.replace("100.00", "2.00"), Submitter("jdoe")).csv


@pytest.mark.parametrize(
    ("text", "submitter", "expected"),
    [
        (CANVAS, Submitter("11"), "jruiz"),  # A file's id is the institution's, not Canvas's.
        (CANVAS, Submitter("12"), "jdoe"),
        (CANVAS, Submitter("ltr-lwu"), "lwu"),
        (CANVAS, Submitter("x", "Jose Ruiz"), "jruiz"),
        (CANVAS, Submitter("99", "doejane", platform="canvas"), None),
        (WORKSHEET, Submitter("x", email="JD2@example.edu"), "jd2"),
        (WORKSHEET, Submitter("x", "Jane Doe"), None),
        (MOODLE_GRADEBOOK, Submitter("11", "Jane Doe", platform="moodle"), "jdoe"),
        ('"identifier","github_username","github_id","name"\n"s1","jane-doe","4",""\n', Submitter("jane-doe"), "s1"),
    ],
)  # fmt: skip
def test_submitter_matches_only_their_own_row(text, submitter, expected, join_roster):
    result = join_roster(text, submitter)
    graded = [line for line in result.csv.splitlines() if ",105" in line or ",100," in line]
    assert [expected in line for line in graded] == ([True] if expected else [])
    assert result.unmatched == ([] if expected else [submitter.id])


def test_ambiguous_assignment_needs_the_option(join_roster):
    text = CANVAS.replace("Homework 2 (50)", "Homework 3 quiz (50)")
    with pytest.raises(InputError, match="--assignment"):
        join_roster(text)
    assert "Section,Homework 3 (51)\n" in join_roster(text, assignment="Homework 3").csv
    assert (
        "Section,LTR\nPoints Possible,,,,,100\n"
        in join_roster(text, Submitter("12"), assignment="LTR").csv
    )
