"""Everything around the homework: the harness, the analysis and further ranking systems."""
