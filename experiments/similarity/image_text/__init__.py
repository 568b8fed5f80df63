"""Image retrieval for text queries, in a joint embedding space."""
