"""The analysis of results: significance tests, feature importance, plots and the report."""
