import pytest

from hnnlib.datasets.file_lists import read_numbered_paths, read_paths
from hnnlib.errors import DataError


@pytest.fixture
def listed(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "list.txt").write_bytes(text.encode(encoding))
        return tmp_path / "list.txt"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "a/1,2.jpg 0\né b/3.jpg 13\n",
        "\r\n# a comment\r\n.\\a\\1,2.jpg\t0 \r\n\r\n  é b\\3.jpg   13\x1a",
        '"a/1,2.jpg",0,\r"é b/3.jpg","13"\r,,\r',
        "a/1,2.jpg;0.0\né b/3.jpg\xa0013\n",
    ],
)
def test_numbered_paths_are_read_however_they_were_saved(listed, text, encoding):
    assert read_numbered_paths(listed(text, encoding), 14) == {"a/1,2.jpg": 0, "é b/3.jpg": 13}


def test_paths_keep_their_commas_and_line_numbers(listed):
    assert read_paths(listed("\na/1,2.jpg\r\n./b.jpg ")) == {"a/1,2.jpg": 2, "b.jpg": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg 0\nb.jpg", "line 2: expected a path"),
        ("a.jpg -1", "line 1: expected a path"),
        ("a.jpg 1.5", "line 1: expected a path"),
        ("a.jpg 1,5", "line 1: expected a path"),
        ("a.jpg 1 2", "line 1: expected a path"),
        ("a.jpg 0\na.jpg 1", "line 2: 'a.jpg' has class 1 here, but 0"),
        ("\n\n", "lists no images"),
    ],
)
def test_a_faulty_line_is_named(listed, text, message):
    with pytest.raises(DataError, match=message):
        read_numbered_paths(listed(text), 14)


@pytest.mark.parametrize("line", ["Clean images", "a.jpg 3"])
def test_a_title_or_a_label_does_not_pass_for_a_path(listed, line):
    with pytest.raises(DataError, match="line 1: expected an image's path"):
        read_paths(listed(f"{line}\nb.jpg"))
