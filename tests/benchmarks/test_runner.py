"""The benchmark runner, on trivial programs. No test asserts a timing."""

import json
import pkgutil

import pytest

from experiments.benchmarks import cli
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row, format_row
from experiments.benchmarks.runner import (
    OUTPUT_PLACEHOLDER,
    SkipError,
    compare,
    create_python_command,
    run_process,
)
from experiments.errors import InputError

pytestmark = pytest.mark.skipif("sys.platform == 'win32'", reason="the runner needs os.wait4")

# Reports as its time the number of runs that have shared its cache.
COUNT_RUNS_SCRIPT = """
import json, os
cache = os.environ["XDG_CACHE_HOME"]
os.mkdir(f"{cache}/{os.getpid()}")
print(json.dumps({"timed_seconds": len(os.listdir(cache))}))
"""


def create_report_command(**report):
    return ["echo", json.dumps(report)]


def create_inputs(temporary_directory, *argv):
    options = vars(cli.create_parser(["targets"]).parse_args(map(str, argv)))
    del options["only"]
    return Inputs(temporary_directory, **options)


def test_only_a_second_run_shares_a_cache():
    command = create_python_command(COUNT_RUNS_SCRIPT)
    (row,) = compare("job", command, {"other": command}, repeats=2, run_counts=(2, 1))
    assert (row.values, row.baseline_values, row.ratios) == ([1, 2], [1], [1, 0.5])


def test_compare_reports_the_median_of_interleaved_runs(tmp_path):
    log = tmp_path / "log"
    command = ["sh", "-c", f'echo >> "{log}"; echo "{{\\"timed_seconds\\": $(wc -l < "{log}")}}"']
    (row,) = compare("job", command, {"other": command}, repeats=3)
    assert (row.values, row.baseline_values) == ([3], [4])


def test_output_path_is_new_for_each_run():
    (row,) = compare("job", ["mkdir", OUTPUT_PLACEHOLDER], repeats=1, run_counts=(2, 1))
    assert (row.status, len(row.values)) == ("", 2)


def test_peak_memory_excludes_the_parent_process():
    parent_buffer = b"x" * 100_000_000
    assert 0 < run_process(["true"]).peak_bytes < len(parent_buffer) / 2


def test_missing_baseline_is_skipped_and_baseline_error_fails():
    baselines = {
        "unset": SkipError("needs --theano"),
        "uninstalled": create_python_command("import absent_library"),
        "broken": create_python_command("import experiments.absent_module"),
        "working": create_report_command(timed_seconds=6),
    }
    rows = list(compare("job", create_report_command(timed_seconds=2), baselines, repeats=1))
    assert [row.status for row in rows] == ["skipped", "skipped", "failed", ""]
    assert [row.notes for row in rows[:2]] == ["needs --theano", "No module named 'absent_library'"]
    assert [row.ratios for row in rows] == [[], [], [], [3]]


@pytest.mark.parametrize(("ndcg", "status"), [(0.6, "met"), (0.5, "missed: ndcg is not higher")])
def test_target_can_require_a_higher_metric(ndcg, status):
    program = create_report_command(timed_seconds=1, results=[{"ndcg": ndcg}])
    baselines = {"other": create_report_command(timed_seconds=3, ndcg=0.5)}
    options = {"targets": {"other": [2]}, "metrics": ["ndcg"], "higher_metric": "ndcg"}
    (row,) = compare("job", program, baselines, repeats=1, **options)
    assert f"| 3x | 2x | {status} | ndcg {ndcg:.4f} / 0.5000, " in format_row("case", row)


def test_format_row_compares_each_run_with_its_target():
    line = format_row("case", Row("job", [10, 4], "other", [30], [4, 5]))
    assert line == "| case | job | 10 s; 4 s | other | 30 s | 3x; 7.5x | 4x; 5x | missed; met |  |"


def test_only_selects_cases_and_reports_missing_data(capsys, monkeypatch):
    monkeypatch.delenv("HW3_DATA", raising=False)
    assert cli.run_benchmarks(["--only", "recommended", "read"]) == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[5:]]
    assert [(row[0], *row[-2:]) for row in rows] == [
        ("| read", "skipped", r"needs mslr in --data or HW3\_DATA |"),
        ("| recommended", "skipped", r"needs boatrace in --data or HW3\_DATA |"),
    ]


def test_generated_data_is_reused_unless_it_was_interrupted(tmp_path):
    def write_partially(path):
        path.write_text("partial")
        raise KeyboardInterrupt

    inputs = create_inputs(tmp_path, "--generated", tmp_path / "generated")
    with pytest.raises(KeyboardInterrupt):
        inputs.get_or_generate("name", write_partially)
    for text in ("first", "second"):
        assert (
            inputs.get_or_generate("name", lambda path, t=text: path.write_text(t)).read_text()
            == "first"
        )


@pytest.mark.parametrize(
    "argv", [["--repeats", 0], ["--size", 0], ["--long", "absent"], ["--only", "x"]]
)
def test_invalid_option_is_rejected(argv, tmp_path):
    with pytest.raises(InputError, match=argv[0]):
        create_inputs(tmp_path, *argv)


def test_every_case_can_be_imported():
    for extra in ("lightgbm", "sklearn", "scipy", "regex"):
        pytest.importorskip(extra)
    for cases in cli.SUITES.values():
        for name in cases.values():
            assert callable(pkgutil.resolve_name(f"experiments.benchmarks.{name}"))
