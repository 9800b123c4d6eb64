from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image, ImageOps

from hnnlib.datasets.image_decoding import open_rgb, read_each
from hnnlib.errors import DataError

NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8)


def flat(value, dtype):
    return Image.fromarray(np.full((4, 4), value, dtype))


@pytest.mark.parametrize(
    ("image", "name", "options", "colour"),
    [
        (Image.new("L", (4, 4), 9), "grey.png", {}, (9, 9, 9)),
        (Image.new("1", (4, 4), 1), "fax.tif", {"compression": "group4"}, (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (255, 0, 0, 51)), "alpha.png", {}, (255, 204, 204)),
        (Image.new("LA", (4, 4), (0, 0)), "grey_alpha.png", {}, (255, 255, 255)),
        (Image.new("P", (4, 4), 0), "palette.png", {"transparency": 0}, (255, 255, 255)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "print.jpg", {}, (255, 0, 0)),
        (flat(100 * 257, np.uint16), "deep.png", {}, (100, 100, 100)),
        (flat(100 * 257, ">u2"), "big_endian.tif", {}, (100, 100, 100)),
        (flat(100 * 257, np.int32), "wide.tif", {}, (100, 100, 100)),
        (flat(0.2, np.float32), "unit.tif", {}, (51, 51, 51)),
        (flat(200, np.float32), "levels.tif", {}, (200, 200, 200)),
        (
            flat(9, np.uint8),
            "pages.tif",
            {"save_all": True, "append_images": [flat(200, np.uint8)]},
            (9, 9, 9),
        ),
        (flat(9, np.uint8), "misnamed.jpg", {"format": "PNG"}, (9, 9, 9)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_becomes_the_right_colour(tmp_path, image, name, options, colour):
    image.save(tmp_path / name, **options)
    assert open_rgb(tmp_path / name, 4).getpixel((1, 1)) == colour


def test_pixels_in_other_units_are_stretched(tmp_path):
    Image.fromarray(np.array([[-1000, -600, 1000]], np.float32)).save(tmp_path / "scan.tif")
    assert np.asarray(open_rgb(tmp_path / "scan.tif", 1))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("name", ["photo.jpg", "scan.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_agrees_with_pillow(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(NOISE).save(tmp_path / name, exif=exif)
    decoded = open_rgb(tmp_path / name, 40)
    assert decoded.size == ((24, 40) if orientation > 4 else (40, 24))
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(decoded, ImageOps.exif_transpose(image))


def test_malformed_exif_is_ignored(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert np.array_equal(open_rgb(tmp_path / "a.png", 40), NOISE)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.webp"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.8])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    Image.fromarray(NOISE).save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(DataError, match=name + (".*empty" if kept == 0 else "")):
        open_rgb(tmp_path / name, 1)


def test_nan_pixels_are_named(tmp_path):
    flat(np.nan, np.float32).save(tmp_path / "a.tif")
    with pytest.raises(DataError, match=r"a\.tif.*NaN"):
        open_rgb(tmp_path / "a.tif", 1)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(DataError, match=r"a\.pgm.*limit of 178,956,970 pixels"):
        open_rgb(tmp_path / "a.pgm", 1)


def test_an_image_past_the_limit_is_named_before_any_is_decoded(tmp_path):
    flat(9, np.uint8).save(tmp_path / "a.png")
    (tmp_path / "b.pgm").write_bytes(b"P5 8001 8000 255 ")
    with pytest.raises(DataError, match=r"b\.pgm.*64,000,000 for other formats"):
        read_each(pytest.fail, [tmp_path / "a.png", tmp_path / "b.pgm"])


def test_a_jpeg_may_be_larger(tmp_path, monkeypatch):
    monkeypatch.setattr("hnnlib.datasets.image_decoding.MAX_PIXELS", 10)
    flat(9, np.uint8).save(tmp_path / "a.jpg")
    assert open_rgb(tmp_path / "a.jpg", 4).getpixel((0, 0)) == (9, 9, 9)


def test_an_image_that_memory_cannot_hold_is_named(tmp_path, monkeypatch):
    flat(9, np.uint8).save(tmp_path / "a.png")
    monkeypatch.setattr(Image.Image, "convert", Mock(side_effect=MemoryError))
    with pytest.raises(DataError, match=r"a\.png: there is not enough memory"):
        open_rgb(tmp_path / "a.png", 4)
