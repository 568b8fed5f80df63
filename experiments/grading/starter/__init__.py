"""The starter: hw3.py with TODOs instead of its answers, and the directory that runs it."""
