"""Checks for the optional libraries. Call one before importing the modules that need them."""

from experiments.extras import import_extra


def require_search_libraries() -> None:
    """Raise `MissingExtraError` unless the default text model can embed and search."""
    for module_name in ("regex", "scipy.sparse"):
        import_extra(module_name, "similarity")


def require_training_libraries() -> None:
    """Raise `MissingExtraError` unless every model can be trained and loaded."""
    require_search_libraries()
    for module_name in ("equinox", "PIL", "sklearn"):
        import_extra(module_name, "similarity")
