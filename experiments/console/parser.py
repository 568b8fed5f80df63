"""Argument parsing and config files, both derived from settings dataclasses."""

import argparse
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from experiments.console.options import OptionValues, boolean, iter_options
from experiments.errors import InputError, suggest_name
from experiments.storage.atomic import FilePath

_COMMON_FLAGS: dict[str, dict[str, Any]] = {
    "json": {"action": "store_true", "help": "print one JSON object only"},
    "force": {
        "action": "store_true",
        "help": "replace an output file even if hw3 did not write it",
    },
    "config": {
        "metavar": "FILE",
        "help": "TOML or JSON; its keys are these flags, with _ for -, and flags take precedence",
    },
}


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `InputError`, and takes defaults from `--config`.

    Attributes:
        command_line: The complete command as it was typed, for reports.
    """

    def __init__(self, *args: Any, command_line: str = "", **options: Any) -> None:
        self.command_line = command_line
        self._actions_by_name: dict[str, argparse.Action] = {}
        options.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        super().__init__(*args, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def add_argument(self, *args: Any, **options: Any) -> argparse.Action:
        action = super().add_argument(*args, **options)
        self._actions_by_name[action.dest] = action
        return action

    def add_settings(self, *settings: object, skip: Collection[str] = (), title: str = "") -> None:
        """Add a flag for each option. A flag that is not given parses as None.

        Args:
            *settings: Settings classes or instances. The first definition of an option is used.
            skip: The names of options to leave out.
            title: The heading of these flags in `--help`.
        """
        group = self.add_argument_group(title) if title else self
        for name, option, default in (entry for item in settings for entry in iter_options(item)):
            if name in skip or name in self._actions_by_name:
                continue
            flag, help_text = "--" + name.replace("_", "-"), option.help.replace("%", "%%")
            if option.parse is boolean:
                action = group.add_argument(flag, action="store_true", default=None, help=help_text)
            else:
                if default not in (None, ()) and "(default" not in help_text:
                    items = default if isinstance(default, tuple) else [default]
                    help_text += f" (default {','.join(map(str, items))})"
                action = group.add_argument(flag, metavar=option.metavar, help=help_text)
            self._actions_by_name[name] = action

    def add_common_flags(self, *names: str) -> None:
        """Add any of "json", "force" and "config", which mean the same in every command."""
        for name in names:
            self.add_argument(f"--{name}", **_COMMON_FLAGS[name])

    def parse_values(self, argv: Sequence[str]) -> OptionValues:
        """Return the arguments by name, with values from the `--config` file as defaults."""
        if "config" in self._actions_by_name:
            config_parser = Parser(self.prog, add_help=False)
            config_parser.add_common_flags("config")
            if (path := config_parser.parse_known_args(argv)[0].config) is not None:
                self._apply_config(path)
        return vars(self.parse_args(argv))

    def _apply_config(self, path: str) -> None:
        known_names = self._actions_by_name.keys() - {"help", "version", "config"}
        for key, value in read_config(path).items():
            if (name := key.replace("-", "_").lower()) not in known_names:
                raise InputError(f"{path}: unknown key {key!r}{suggest_name(name, known_names)}")
            if value is None:
                continue
            action = self._actions_by_name[name]
            if action.nargs == 0 and not isinstance(value, bool):
                raise InputError(f"{path}: {key} must be true or false, got {value!r}")
            is_location = re.search("FILE|DIR|PATH|ADDRESS", str(action.metavar))
            if is_location and action.nargs in (None, "?") and not isinstance(value, str):
                raise InputError(f"{path}: {key} must be text, got {value!r}")
            action.default, action.required = value, False
            if not action.option_strings and action.nargs is None:
                action.nargs = "?"


def read_config(path: FilePath) -> OptionValues:
    """Read a TOML file, or a JSON file if the name ends in `.json`."""
    import tomllib  # A slow import, for commands that take 50 ms in total.

    loads = json.loads if Path(path).suffix.lower() == ".json" else tomllib.loads
    try:
        config = loads(Path(path).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8, not UTF-16") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path}: expected one object of settings, got {type(config).__name__}")
    return config


def format_config(values: Mapping[str, Any], comment: str = "") -> str:
    """Return TOML for `--config`. Values are text, numbers, booleans and lists of those."""
    lines = [
        f"{name} = {json.dumps(value, ensure_ascii=False, default=str)}\n"
        for name, value in values.items()
        if value is not None
    ]
    return f"# Written by hw3. {comment}".strip() + "\n" + "".join(lines)
