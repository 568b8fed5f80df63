"""Models that release 0.2.0 saved give the output that it printed for them."""

import json
import shlex
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent / "fixtures/format2"
CASES = json.loads((FIXTURES / "cases.json").read_text())


def assert_matches(actual, expected):
    """Numbers must be close. Objects may have gained keys."""
    if isinstance(expected, dict):
        for key in expected:
            assert_matches(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_matches(actual_item, expected_item)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-5)
    else:
        assert actual == expected


def parse_run(text):
    """Split the lines of a TREC run into columns, with the score as a number."""
    return [[*row[:4], float(row[4]), *row[5:]] for row in map(str.split, text.splitlines())]


@pytest.mark.parametrize("name", CASES)
def test_model_gives_recorded_output(name, run_cli, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    output, expected = run_cli(*shlex.split(CASES[name]["command"])).out, CASES[name]["output"]
    if isinstance(expected, str):
        assert_matches(parse_run(output), parse_run(expected))
    else:
        assert_matches(json.loads(output), expected)
