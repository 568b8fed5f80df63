"""Imports of optional dependencies."""

import importlib
from types import ModuleType

from experiments.errors import MissingExtraError


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import an optional module.

    Args:
        module_name: The module to import, such as "lightgbm".
        extra: The extra of hw3 that installs it, such as "trees".

    Returns:
        The module.

    Raises:
        MissingExtraError: The import failed. The message gives the install command.
    """
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise MissingExtraError(
            f'{module_name} is not installed; in the hw3 directory, run: pip install ".[{extra}]"'
        ) from error
