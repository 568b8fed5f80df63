"""Exports a model for a service without JAX: as ONNX, or as trees for a search engine."""
