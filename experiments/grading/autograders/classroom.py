"""The workflow with which GitHub Classroom runs `check --step` on each push."""

from experiments.grading.rubric import STEPS, Rubric

WORKFLOW_PATH = ".github/workflows/classroom.yml"
# The reporter requires these names for the workflow and the job.
_HEADER = """\
name: Autograding Tests
on: [push, workflow_dispatch]
permissions:
  checks: write
  actions: read
  contents: read
jobs:
  run-autograding-tests:
    runs-on: ubuntu-latest
    if: github.actor != 'github-classroom[bot]'
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: python -m pip install .
"""
_STEP = """\
      - name: {title}
        id: {name}
        uses: classroom-resources/autograding-command-grader@v1
        with:
          test-name: {title}
          command: python hw3.py check hw3.py --step {name}
          timeout: 10
          max-score: {points}
"""
_REPORTER = """\
      - uses: classroom-resources/autograding-grading-reporter@v1
        with:
          runners: {names}
        env:
"""


def format_workflow(rubric: Rubric) -> str:
    """Return the workflow's YAML. Each step earns all of its points in `rubric`, or none."""
    steps = [
        _STEP.format(name=name, title=STEPS[name].title, points=step.points)
        for name, step in rubric.steps.items()
    ]
    results = [
        f"          {name.upper()}_RESULTS: ${{{{ steps.{name}.outputs.result }}}}\n"
        for name in STEPS
    ]
    return "".join([_HEADER, *steps, _REPORTER.format(names=",".join(STEPS)), *results])
