"""What hw3 writes to disk: atomic writes, output protection, model files and the cache."""
