"""Pretrained text encoders, which Sentence Transformers runs as their own files configure."""

import atexit
import gc
import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from experiments.errors import InputError, is_out_of_memory
from experiments.extras import import_extra
from experiments.similarity.text.lines import read_texts

EXAMPLE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class PretrainedTextModel:
    """An `EmbeddingModel` with the pooling, maximum length and prompts of a pretrained model.

    Args:
        source: A directory, or a name on Hugging Face. No code from it is ever run.
    """

    def __init__(self, source: str) -> None:
        if Path(source).is_dir():
            if not any(Path(source, name).is_file() for name in ("modules.json", "config.json")):
                raise InputError(f"{source}: has no modules.json; name an encoder or a model.npz")
        elif not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
            raise InputError(
                f"{source}: no such file or directory, and not a Hugging Face name such as "
                f"{EXAMPLE_ENCODER}"
            )
        library = import_extra("sentence_transformers", "encoders")
        atexit.unregister(gc.freeze)  # From `configure_process`. Triton would report leaks.
        import_extra("transformers", "encoders").logging.disable_progress_bar()
        try:  # Kernels are code from the hub, too.
            self.model = library.SentenceTransformer(
                source, trust_remote_code=False, use_kernels=False
            )
        except Exception as error:  # The types depend on the architecture and the HTTP library.
            if is_out_of_memory(error):
                raise
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{source}: could not be loaded as an encoder: {reason}") from error
        if "ForSequenceClassification" in str(getattr(self.model.config, "architectures", "")):
            raise InputError(f"{source}: is a cross-encoder or a classifier, and has no embeddings")
        if (similarity := self.model.similarity_fn_name) not in ("cosine", "dot"):
            raise InputError(f"{source}: expected cosine or dot similarity, got {similarity}")
        self._options = {
            "normalize_embeddings": similarity == "cosine",
            "show_progress_bar": sys.stderr.isatty(),
        }

    def embed_queries(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, embedding_dim) embeddings, with the model's prompt for queries."""
        texts = [text.encode(errors="replace").decode() for text in texts]  # Lone surrogates.
        return self.model.encode_query(texts, **self._options).astype(np.float32)

    def embed_documents(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, embedding_dim) embeddings, with the model's prompt for documents."""
        return self.model.encode_document(list(texts), **self._options).astype(np.float32)

    def embed_collection(self, path: Path) -> tuple[list[str], np.ndarray]:
        """Return the lines of a file that are not blank, and their embeddings."""
        texts = read_texts(path)
        return texts, self.embed_documents(texts)

    def compute_fingerprint(self) -> str:
        """Return a digest of the weights, and of the configuration that affects embeddings."""
        model = self.model
        pooling_modes = [getattr(module, "pooling_mode", None) for module in model]
        settings = model.prompts, model.max_seq_length, model.similarity_fn_name, pooling_modes
        digest = hashlib.sha256(repr(settings).encode())
        for tensor in model.parameters():
            digest.update(tensor.detach().cpu().float().numpy().tobytes())
        return digest.hexdigest()
