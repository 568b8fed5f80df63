"""Ranking metrics, significance tests, and the evaluation of runs. NumPy only."""
