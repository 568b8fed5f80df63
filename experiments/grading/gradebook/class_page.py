"""The HTML page with a class's grades and common errors, and each student's text and code."""

import re
from collections import Counter
from collections.abc import Sequence
from string.templatelib import Template

from experiments.console.html import Html, render_page
from experiments.console.tables import Cell, Table
from experiments.grading.gradebook.roster import JoinResult
from experiments.grading.grades import Grade
from experiments.grading.rubric import STEPS, Rubric

MAX_COMMON_ERRORS = 10
# The parts of a reason that differ between students who made the same error.
_INDIVIDUAL_DETAILS = re.compile(r" \((line|NDCG)[^)]*\)|; on the grader's folds.*|: only '.*")
_STYLE_SHEET = Html("""
td.failed, td.not-done { color: #a32a00 }  td.manual-review { background: #fdf3e3 }
td.flags { white-space: normal; min-width: 12rem }
summary { cursor: pointer }
pre.code { counter-reset: line; font-size: .8rem; white-space: pre; overflow-x: auto }
pre.code span::before { counter-increment: line; content: counter(line); display: inline-block;
                        width: 4ch; margin-right: 2ch; text-align: right; color: #767676 }
""")


def create_summary_table(grades: Sequence[Grade]) -> Table:
    """Return a row for each submitter, with the points, the status of each step, and the flags."""
    rows: list[list[Cell]] = [
        [
            *(grade.submitter.id, grade.file, str(grade.points)),
            *(result.status for result in grade.steps.values()),
            "; ".join(grade.flags),
        ]
        for grade in grades
    ]
    return Table(["student", "file", "points", *STEPS, "flags"], rows)


def list_roster_problems(join_result: JoinResult) -> dict[str, list[str]]:
    """Return the students who get no grade in the import file, by the reason."""
    problems = {
        "in the roster, but without a submission": join_result.missing,
        "not imported, because they match no single student in the roster": join_result.unmatched,
        "not imported until their steps have been reviewed": join_result.withheld,
    }
    return {reason: students for reason, students in problems.items() if students}


def render_class_page(
    grades: Sequence[Grade], rubric: Rubric, seed: int | None, join_result: JoinResult | None
) -> Html:
    """Return the self-contained page."""
    submission_count = f"{len(grades)} submission{'' if len(grades) == 1 else 's'}"
    status_counts = [t"<br>{_format_status_counts(grades, name)}" for name in STEPS]
    problems = [
        t'<p class="warning"><strong>{reason.capitalize()}:</strong> {"; ".join(students)}</p>'
        for reason, students in (list_roster_problems(join_result) if join_result else {}).items()
    ]
    maxima = {name: step.points for name, step in rubric.steps.items()} | dict(rubric.manual)
    headings = [t'<th class="number">{name}<br>of {points}</th>' for name, points in maxima.items()]
    body = t"""<style>{_STYLE_SHEET}</style>
<p class="lead"><strong>{submission_count}</strong>{status_counts}</p>{problems}
<p>Totals are out of {rubric.required_points}, plus {rubric.extra_points} of extra credit. Type the
points of each shaded cell into grades.csv, and grade again. Flags cost no points.
The cases were drawn from seed {seed}.</p>
<div class="scroll"><table><thead><tr><th>student</th><th class="number">total</th>{headings}
<th>flags</th></tr></thead>{[_render_row(*item) for item in enumerate(grades)]}</table></div>
{_render_common_errors(grades)}
{[_render_submission(*item) for item in enumerate(grades)]}"""
    return render_page("Class grades", body)


def _format_status_counts(grades: Sequence[Grade], step_name: str) -> str:
    counts = Counter(grade.steps[step_name].status for grade in grades).most_common()
    return f"{STEPS[step_name].title}: " + ", ".join(f"{n} {status}" for status, n in counts)


def _format_student(grade: Grade) -> str:
    student_id, name = grade.submitter.id, grade.submitter.name
    return f"{student_id} ({name})" if name else student_id


def _render_row(index: int, grade: Grade) -> Template:
    cells = []
    for name, points in grade.final_points.items():
        status = "manual review" if points is None else "typed"
        if name in STEPS and name not in grade.typed_points:
            status = grade.steps[name].status
        css_class, text = status.replace(" ", "-"), "" if points is None else points
        cells.append(t'<td class="number {css_class}" title="{status}">{text}</td>')
    return t"""<tr><td><a href="#student-{index}">{_format_student(grade)}</a></td>
<td class="number">{grade.total}</td>{cells}<td class="flags">{"; ".join(grade.flags)}</td></tr>
"""


def _render_common_errors(grades: Sequence[Grade]) -> Template:
    counts: Counter[str] = Counter()
    for grade in grades:
        reasons = {
            title: _INDIVIDUAL_DETAILS.sub("", item.reason) for title, item in grade.failures
        }
        if len(reasons) == len(STEPS) and len(set(reasons.values())) == 1:
            reasons = {"All steps": reasons.popitem()[1]}
        counts.update(f"{title}: {reason}" for title, reason in reasons.items())
    items = [t"<li>{n} &times; {error}</li>" for error, n in counts.most_common(MAX_COMMON_ERRORS)]
    return t"<h2>Most common errors</h2><ul>{items}</ul>" if items else t""


def _render_submission(index: int, grade: Grade) -> Template:
    flags = [t'<p class="warning">{flag}</p>' for flag in grade.flags]
    failure = t"<p>{grade.first_failure}</p>" if grade.first_failure else t""
    conclusions = t"<pre>{grade.conclusions}</pre>" if grade.conclusions else t"<p>None found.</p>"
    is_open = Html(" open" if grade.needs_review else "")
    return t"""<h2 id="student-{index}">{_format_student(grade)}: {grade.total} points</h2>
{flags}{failure}<h3>Conclusions</h3>{conclusions}
<details{is_open}><summary>Feedback</summary><pre>{grade.format_feedback()}</pre></details>
{[_render_code(*item) for item in grade.sources.items()]}
"""


def _render_code(name: str, code: str) -> Template:
    lines = [t"<span>{line}</span>\n" for line in code.rstrip("\n").split("\n")]
    return t'<details><summary>Code: {name}</summary><pre class="code">{lines}</pre></details>'
