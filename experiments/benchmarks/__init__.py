"""Benchmarks of hw3 against other libraries, as ratios within one run. See docs/performance.md."""
