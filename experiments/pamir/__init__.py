"""PAMIR: rank images for text queries (Grangier and Bengio, 2008). See docs/pamir.md."""
