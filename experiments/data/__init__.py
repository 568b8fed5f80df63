"""The in-memory data model: feature matrices, schemas, `QueryDataset` and `Scaling`. NumPy only."""
