"""Image embeddings from a ResNet that is trained with a triplet loss."""
