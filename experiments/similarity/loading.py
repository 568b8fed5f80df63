"""Loads the model that a user names: a saved model, or a pretrained encoder."""

from pathlib import Path

from experiments.similarity.model_file import LoadedModel, load_embedding_model
from experiments.similarity.text.pretrained import PretrainedTextModel
from experiments.storage.atomic import FilePath


def load_named_model(source: FilePath) -> LoadedModel:
    """Load a model file, a Sentence Transformers directory, or a model on Hugging Face by name."""
    path = Path(source)
    if path.suffix.lower() == ".npz" or (path.exists() and not path.is_dir()):
        return load_embedding_model(path)
    model = PretrainedTextModel(str(source))
    return LoadedModel(model, False, model.compute_fingerprint())
