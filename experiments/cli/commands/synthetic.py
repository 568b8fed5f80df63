"""`synthetic`: writes the built-in data set as LETOR folds."""

from experiments.console.options import OptionValues
from experiments.console.parser import Parser
from experiments.harness import synthetic


def add_arguments(parser: Parser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("directory", metavar="DIR", help="the output directory")
    parser.add_common_flags("force")


def run(values: OptionValues) -> None:
    """Write the five folds."""
    synthetic.write_folds(values["directory"], values["force"])
