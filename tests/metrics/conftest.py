import pytest


@pytest.fixture
def write_files(tmp_path):
    """Write one file for each keyword, in which `_` stands for `.`, and return their paths."""

    def write(**contents):
        paths = [tmp_path / name.replace("_", ".") for name in contents]
        for path, content in zip(paths, contents.values(), strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return paths

    return write
