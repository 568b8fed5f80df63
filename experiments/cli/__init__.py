"""The one dispatcher for every command of hw3 and of its systems. It does not import JAX.

`hw3 COMMAND` runs an entry of `experiments.cli.commands.COMMANDS`, and `hw3 SYSTEM COMMAND` one of
`experiments.SYSTEM.commands.COMMANDS`. Modules are imported by name, only when they are needed.
"""

import importlib
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from experiments.cli.commands import COMMANDS, SYSTEMS
from experiments.console.commands import Command, CommandGroup
from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.console.runner import configure_process, run_command
from experiments.errors import InputError, suggest_name


class SupportsCommands(Protocol):
    """The part of `Workbench` that the dispatcher uses."""

    def for_command(self, command_line: str, config_path: str | None) -> object: ...


class Invocation(NamedTuple):
    """A parsed command line."""

    command: Command
    values: OptionValues
    command_line: str


def answer_early() -> None:
    """Run the command and exit, unless it needs hw3.py's definitions. hw3.py calls this first."""
    configure_process()
    invocation = run_command(partial(parse_command_line, sys.argv[1:]))
    if invocation.command.requires != "workbench":
        _run_invocation(invocation, _import_workbench, owns_process=True)
        sys.exit(0)


def main(argv: Sequence[object] | None = None, workbench: SupportsCommands | None = None) -> None:
    """Run one command line.

    Args:
        argv: The arguments. With None, they come from `sys.argv`, and the signal handler and the
            compilation cache are configured for the whole process.
        workbench: The definitions to use. By default, those of the module `hw3`.
    """
    if argv is None:
        configure_process()
    arguments = sys.argv[1:] if argv is None else [str(argument) for argument in argv]
    invocation = run_command(partial(parse_command_line, arguments))
    _run_invocation(invocation, lambda: workbench or _import_workbench(), argv is None)


def run_system(name: str) -> None:
    """Run `python -m experiments.NAME`, which is the same as `hw3 NAME`."""
    configure_process()
    parse = partial(_parse_group, _import_system(name), f"python -m experiments.{name}")
    _run_invocation(run_command(partial(parse, sys.argv[1:])), _import_workbench, owns_process=True)


def parse_command_line(argv: Sequence[str]) -> Invocation:
    """Select the command that `argv` names, and parse its arguments."""
    script = Path(sys.argv[0]).name
    program = f"python {script}" if script.endswith(".py") else script
    systems = {name: text for name, text in SYSTEMS.items() if _is_installed(f"experiments.{name}")}
    if argv and argv[0] in systems:
        return _parse_group(_import_system(argv[0]), f"{program} {argv[0]}", argv[1:])
    return _parse_group(COMMANDS, program, argv, systems)


def _parse_group(
    group: CommandGroup, program: str, argv: Sequence[str], systems: Mapping[str, str] = {}
) -> Invocation:
    commands = {
        name: entry for name, entry in group.commands.items() if _is_installed(entry.module)
    }
    create_parser = partial(Parser, command_line=f"{program} {_join_arguments(argv)}".strip())
    command: Command | None
    if argv and argv[0] in commands:
        command = commands[argv[0]]
        parser, argv = create_parser(f"{program} {argv[0]}", description=command.help), argv[1:]
    elif argv and not argv[0].startswith("-") and not group.default_accepts_paths:
        hint = suggest_name(argv[0], [*commands, *systems])
        raise InputError(f"unknown command {argv[0]!r}{hint}; see {program} --help")
    else:
        command, parser = group.default, create_parser(program, description=group.description)
        sections = {"commands": {name: c.help for name, c in commands.items()}, "systems": systems}
        parser.epilog = "\n\n".join(
            f"{title}, each with its own --help:"
            + "".join(f"\n  {name:12}{text}" for name, text in entries.items())
            for title, entries in sections.items()
            if entries
        )
    if command is None:
        parser.usage = "%(prog)s COMMAND ..."
        parser.parse_known_args(argv)  # Exits after printing the help, if that was requested.
        parser.error(f"expected a command: {', '.join(commands)}")
    importlib.import_module(command.module).add_arguments(parser)
    return Invocation(command, parser.parse_values(argv), parser.command_line)


def _run_invocation(
    invocation: Invocation, get_workbench: Callable[[], SupportsCommands], owns_process: bool
) -> None:
    command, values, command_line = invocation
    if owns_process and command.requires != "nothing" and command.uses_jax(values):
        importlib.import_module("experiments.training.compiling").keep_programs()
    run = partial(importlib.import_module(command.module).run, values)
    if command.requires == "workbench":
        run = partial(run, get_workbench().for_command(command_line, values.get("config")))
    run_command(run, option_names=list(values))


def _import_system(name: str) -> CommandGroup:
    return importlib.import_module(f"experiments.{name}.commands").COMMANDS


def _import_workbench() -> SupportsCommands:
    return importlib.import_module("hw3").WORKBENCH


def _is_installed(module_name: str) -> bool:
    """A starter directory contains only some of the commands and none of the systems."""
    # Unlike `find_spec`, this does not find the modules of an editable installation elsewhere.
    path = Path(__file__).parents[2].joinpath(*module_name.split("."))
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


def _join_arguments(argv: Sequence[str]) -> str:
    if sys.platform == "win32":
        from subprocess import list2cmdline

        return list2cmdline(argv)
    return shlex.join(argv)
