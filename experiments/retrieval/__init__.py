"""From documents, queries and judgments to a table of ranking features. See docs/search.md."""

import os

# Importing bm25s starts JAX, which by default would reserve the GPU memory that an encoder needs.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
