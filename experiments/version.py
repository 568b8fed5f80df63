"""The versions that a result depends on."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

VERSION = "0.3.0"


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of hw3, JAX, jaxlib, optax and NumPy, by package name."""
    from importlib import metadata  # A slow import, which few commands need.

    libraries = ("jax", "jaxlib", "optax", "numpy")
    return {"hw3": VERSION} | {name: metadata.version(name) for name in libraries}


def compute_homework_digest() -> str:
    """Return a digest of the source that `import hw3` loads, or "missing"."""
    spec = find_spec("hw3")
    if spec is None or spec.origin is None:
        return "missing"
    return hashlib.sha256(Path(spec.origin).read_text("utf-8").encode()).hexdigest()[:12]
