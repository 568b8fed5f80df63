"""Runs submissions: runner -> server -> worker -> loader, checks. This is not a sandbox."""
