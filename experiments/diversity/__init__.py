"""Diversified rankings, whose top ten cover a query's subtopics. See docs/diversity.md."""
