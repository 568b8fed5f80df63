"""Learners that average several models: `recommended` and `blend`."""
