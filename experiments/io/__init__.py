"""Readers and writers of data files. Every ranking source becomes a `QueryDataset`."""
