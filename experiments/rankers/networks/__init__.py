"""Scorers other than the homework's network."""
