import pytest

from hnnlib.datasets.files import list_images
from hnnlib.errors import DataError, MissingDataError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listed(folder):
    return [path.relative_to(folder).as_posix() for path in list_images(folder)]


def test_lists_images_at_any_depth_without_litter(tmp_path):
    touch(tmp_path, "b.JPG", "a.png", "deep/er/c.TIFF", "notes.txt", "._a.png", "Thumbs.db")
    touch(tmp_path, "__MACOSX/a.png", "@eaDir/a.png/thumb.jpg", ".ipynb_checkpoints/a.png")
    assert listed(tmp_path) == ["a.png", "b.JPG", "deep/er/c.TIFF"]


def test_order_does_not_depend_on_how_accents_are_stored(tmp_path):
    touch(tmp_path, "e\u0301.png", "f.png")
    assert listed(tmp_path)[0] == "f.png"  # as it is beside "\u00e9.png"


def test_follows_links_but_never_back_up_the_tree(tmp_path):
    touch(tmp_path, "data/cat/a.png", "data/dog/b.png", "elsewhere/c.png")
    cat = tmp_path / "data/cat"
    for name, target in {"up": "..", "here": ".", "self": "self", "x": "../../elsewhere"}.items():
        (cat / name).symlink_to(target)
    assert listed(cat) == ["a.png", "x/c.png"]


def test_a_picture_that_cannot_be_read_is_never_dropped_silently(tmp_path):
    touch(tmp_path, "a.JPG", "a.CR2")
    assert listed(tmp_path) == ["a.JPG"]
    touch(tmp_path, "b.HEIC")
    with pytest.raises(DataError, match=r"b\.HEIC.*Convert"):
        list_images(tmp_path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(MissingDataError, match="absent"):
        list_images(tmp_path / "absent")
