"""One command line for hw3 and all its systems."""

import importlib
import os

import pytest

from experiments.cli.commands import COMMANDS, SYSTEMS

COMMAND_LINES = [[name] for name in COMMANDS.commands] + [
    [system, name]
    for system in SYSTEMS
    for name in importlib.import_module(f"experiments.{system}.commands").COMMANDS.commands
]


def test_help_lists_every_command_and_system(run_cli):
    names = {line.split()[0] for line in run_cli("--help").out.splitlines() if line.strip()}
    assert {"train", "grade", "clicks", "diversity", "multilabel", "pamir", "similarity"} <= names


def test_no_help_imports_jax(run_python):
    script = f"""
import contextlib, sys
from experiments import cli
for words in {COMMAND_LINES}:
    with contextlib.suppress(SystemExit):
        cli.main([*words, "--help"])
assert "jax" not in sys.modules
"""
    assert run_python("-c", script).stdout.count("usage:") == len(COMMAND_LINES)


@pytest.mark.parametrize("system", SYSTEMS)
def test_module_and_subcommand_have_same_commands(system, run_cli, run_python):
    module_help = run_python("-m", f"experiments.{system}", "--help").stdout
    assert module_help.rpartition("\n\n")[2] == run_cli(system, "--help").out.rpartition("\n\n")[2]


def test_unknown_command_gets_suggestion(run_cli):
    assert "did you mean clicks?" in run_cli("click", status=2).err
    assert "did you mean learn?" in run_cli("clicks", "lern", status=2).err
    assert "expected a command" in run_cli("clicks", status=2).err


def test_results_print_under_any_code_page(run_python, tmp_path):
    (tmp_path / "data").write_text("1 qid:αβ 1:1\n0 qid:αβ 1:0\n", "utf-8")
    (tmp_path / "scores").write_text("2\n1\n")
    command = ["hw3.py", "evaluate", tmp_path / "data", tmp_path / "scores", "--per-query"]
    output = run_python(*command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}).stdout
    assert r"\u03b1\u03b2" in output
    assert "1.0000" in output
