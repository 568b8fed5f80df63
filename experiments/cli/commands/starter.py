"""`starter`: writes the homework for a course to distribute."""

import json
from pathlib import Path

from experiments.cli.commands import COMMANDS
from experiments.console.log import log_info
from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.grading.paths import SOLUTION_PATH
from experiments.grading.rubric import RUBRIC_HELP, read_rubric
from experiments.grading.starter.directory import create_starter_files
from experiments.storage.outputs import OutputDirectory

# In addition to the default command. The dispatcher offers only those whose module exists.
STUDENT_COMMANDS = ("train", "predict", "evaluate", "compare", "check", "synthetic")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("directory", metavar="DIR", help="gets hw3.py and the modules it needs")
    parser.add_argument("--rubric", metavar="FILE", help=RUBRIC_HELP)
    parser.add_common_flags("json", "force")


def run(values: OptionValues) -> None:
    commands = [COMMANDS.default, *(COMMANDS.commands[name] for name in STUDENT_COMMANDS)]
    modules = [command.module for command in commands if command]
    files = create_starter_files(modules, read_rubric(values["rubric"]))
    output = OutputDirectory(Path(values["directory"]), "starter file")
    output.validate_replace_all(
        files, inputs=[SOLUTION_PATH, values["rubric"]], force=values["force"]
    )
    output.replace_all(files)
    log_info(f"wrote {output.path / 'hw3.py'}, and the {len(files) - 1} files that it needs")
    if values["json"]:
        print(json.dumps({"folder": str(output.path), "files": sorted(files)}))
