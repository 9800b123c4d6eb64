import pytest
from PIL import Image


@pytest.fixture
def pictures(tmp_path):
    """Write flat grey images under one folder, each ten levels lighter than the last."""
    levels = iter(range(10, 256, 10))

    def write(*names):
        for name in names:
            path = tmp_path / "data" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (6, 5), next(levels)).save(path, format="PNG")
        return tmp_path / "data"

    return write


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write
