"""Ranking losses on distances: Siamese text, triplet image and image-text models."""
