"""Multilabel ranking: a kernel machine that ranks each item's labels. See docs/multilabel.md."""
