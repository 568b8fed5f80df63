"""Gradient-boosted trees on the raw features, through LightGBM (the extra `trees`)."""
