"""The files that grading reads, in a checkout, an installation or a starter directory."""

from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parents[2]
SOLUTION_PATH = PROJECT_ROOT / "hw3.py"
STARTER_RUBRIC_PATH = PROJECT_ROOT / "rubric.json"
RECORDED_CASES_PATH = PROJECT_ROOT / "experiments/grading/checks/recorded_cases.json"


def is_starter_directory() -> bool:
    """Return whether this copy of the code has recorded cases instead of the answer key."""
    return RECORDED_CASES_PATH.exists()
