"""Reads a class without running its code: files -> layouts -> selection -> `Submission`."""
