import os
import shutil
import struct
import zlib

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support.small_runs import pictures as patterns
from support.small_runs import small, write_folder

import hnnlib
from hnnlib.datasets.few_shot import split_by_class
from hnnlib.datasets.image_decoding import open_rgb
from hnnlib.datasets.user import load_path
from hnnlib.errors import DataError

NAMES = ("train/a/1", "train/b/1", "test/a/1")


def loaded(root, *arrays, suffix="tif", write=lambda a, path: Image.fromarray(a).save(path)):
    for name, array in zip(NAMES, arrays, strict=True):
        (root / name).parent.mkdir(parents=True)
        write(array, root / f"{name}.{suffix}")
    return load_path(root, image_size=len(arrays[0]))


def pixels(data):
    return torch.cat([s.inputs.read(torch.arange(len(s))) for s in (data.train, data.test)])


@pytest.mark.parametrize(
    ("dtype", "suffix", "values", "expected"),
    [
        ("u2", "png", (110, 2550, 1000), [11, 255, 100]),
        ("u2", "png", (110, 110, 44), [128, 128, 51]),
        ("u2", "tif", (30000, 30100, 60000), [23, 255, 255]),
        ("i4", "tif", (-1000, 1000, -100), [23, 255, 128]),
        ("f4", "tif", (0.2, 5.1, 0.9), [10, 255, 45]),
        ("f4", "tif", (0, 1e-9, 2e-10), [0, 255, 51]),
    ],
)
def test_deep_images_share_the_training_images_scale(tmp_path, dtype, suffix, values, expected):
    data = loaded(tmp_path, *(np.full((16, 16), v, dtype) for v in values), suffix=suffix)
    assert pixels(data)[:, 0, 0, 0].tolist() == pytest.approx(expected, abs=0.5 + (dtype == "i4"))
    assert "share one scale" in " ".join(data.notes) and data.revision
    drawn = data.train.inputs.read(torch.arange(2), torch.Generator())
    assert drawn.equal(pixels(data)[:2])


@pytest.mark.parametrize(
    ("dtype", "stray", "shade"),
    [
        ("u2", 65535, 255),
        ("f4", 3e38, 255),
        ("f4", -9999, 0),
        ("f4", np.inf, 255),
        ("f4", np.nan, 0),
    ],
)
def test_a_stray_pixel_in_each_image_upsets_nothing(tmp_path, dtype, stray, shade):
    arrays = [np.full((8, 8), value, dtype) for value in (100, 2550, 1000)]
    for array in arrays:
        array[3, 3] = stray
    data = loaded(tmp_path, *arrays)
    assert pixels(data)[:, 0, 0, 0].tolist() == [10, 255, 100]
    assert pixels(data)[:, 0, 3, 3].tolist() == [shade] * 3
    assert any("NaN is read as black" in note for note in data.notes) == (not np.isfinite(stray))


def write_png(array, path):
    height, width, channels = array.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in array)
    head = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + head, b"IDAT" + zlib.compress(rows), b"IEND"):
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content)


def write_tiff(array, path, order, deflate):
    strip = array.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: len(array), 257: len(array), 258: 16, 259: 8 if deflate else 1, 262: 2}
    tags |= {273: 122, 277: 3, 278: len(array), 279: len(strip)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, v, 0) for tag, v in tags.items())
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, len(tags))
    path.write_bytes(start + entries + bytes(4) + strip)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("png", write_png),
        ("png", lambda a, path: write_png(np.dstack([a, np.full(a.shape[:2], 65535)]), path)),
        ("tif", lambda a, path: write_tiff(a, path, "<", False)),
        ("tif", lambda a, path: write_tiff(a, path, ">", False)),
        ("tif", lambda a, path: write_tiff(a, path, ">", True)),
    ],
    ids=["png", "alpha", "little", "big", "deflate"],
)
def test_colour_keeps_all_its_16_bits(tmp_path, suffix, write):
    shades = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3))
    shades[0, :2], shades[0, -2:] = 0, 255
    data = loaded(tmp_path, *(4 * shades), suffix=suffix, write=write)
    assert np.array_equal(pixels(data).permute(0, 2, 3, 1), shades)
    # With no scale, as for a model of an earlier release, the high bytes are the pixels.
    assert np.array_equal(open_rgb(data.test.inputs.paths[0], 8), 4 * shades[2] >> 8)


@pytest.mark.parametrize("backbone", ["mlp", "frozen:test_resnet"])
def test_a_saved_model_predicts_with_its_training_images_scale(tmp_path, monkeypatch, backbone):
    def seeded(name, pretrained, create=timm.create_model, **options):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", seeded)
    x, y = patterns(shape=(8, 8))
    x[0, 0], x[1, 0], x[3, 0], x[4, 0] = 0, 255, 0, 255
    runs, models = {}, {}
    for name, values in {"plain": x, "deep": 4 * x.astype("u2")}.items():
        write_folder(tmp_path / name / "train", values[:48], y[:48])
        write_folder(tmp_path / name / "test", values[48:], y[48:])
        given = {"dataset": tmp_path / name, "backbone": backbone, "image_size": 8}
        runs[name] = hnnlib.run(**small(tmp_path, **given, save_model=True))
        models[name] = hnnlib.load(runs[name].model_path)
    assert runs["deep"].metrics == runs["plain"].metrics
    # An earlier release read these files otherwise, so its record must not answer.
    assert (
        runs["deep"].data["fingerprint"] != load_path(tmp_path / "deep", image_size=4).fingerprint
    )
    assert (
        runs["plain"].data["fingerprint"] == load_path(tmp_path / "plain", image_size=4).fingerprint
    )
    dim = x[50] // 8
    Image.fromarray(deep := 4 * dim.astype("u2")).save(tmp_path / "dim.png")
    expected = models["plain"].predict_proba(Image.fromarray(dim))
    for form in (tmp_path / "dim.png", Image.fromarray(deep), np.dstack([deep] * 3)):
        assert models["deep"].predict_proba(form).equal(expected)


def test_an_image_that_the_scale_erases_is_refused_if_in_other_units_and_else_named(tmp_path):
    ramp = np.linspace(0, 1, 64, dtype="f4").reshape(8, 8)
    with pytest.raises(DataError, match=r"would be black: 'train/a/1\.tif'"):
        loaded(tmp_path / "units", ramp, 60000 * ramp, 1000 * ramp)
    data = loaded(tmp_path / "dark", 20 * ramp, 60000 * ramp, 1000 * ramp)
    assert data.notes[-1].endswith("on that scale: 'train/a/1.tif'.")


def test_eight_bit_images_keep_their_values_and_ids_and_give_deep_ones_no_scale(tmp_path):
    images = [np.full((4, 4), value, "u1") for value in (9, 7, 2)]
    data = loaded(tmp_path / "plain", *images)
    assert pixels(data)[:, 0, 0, 0].tolist() == [9, 7, 2] and data.revision == ""
    with pytest.raises(DataError, match=r"unlike every training image.*'test/a/1\.tif'"):
        loaded(tmp_path / "mixed", *images[:2], np.full((4, 4), 514, "u2"))


def test_an_image_of_nothing_but_nan_is_named(tmp_path):
    with pytest.raises(DataError, match=r"b.1\.tif: all its pixels are NaN"):
        loaded(tmp_path, *(np.full((4, 4), v, "f4") for v in (1, np.nan, 2)))


def test_duplicates_in_another_class_are_named(pictures):
    root = pictures("train/a/1.png", "train/b/2.png", "test/a/3.png", "test/b/4.png")
    with Image.open(root / "train/a/1.png") as image:
        image.save(root / "train/b/wrong.bmp")
    note = load_path(root, image_size=4).notes[-1]
    assert note.endswith("different classes: 'train/b/wrong.bmp = train/a/1.png'.")


def test_a_file_is_read_only_while_it_holds_what_it_did(pictures):
    root = pictures(*(f"{label}/{n}.png" for label in range(6) for n in (1, 2)))
    files = split_by_class(load_path(root, image_size=4), 0).test.inputs
    path, first = files.paths[0], files.read(torch.tensor([0]))
    os.utime(path, (0, 0))
    assert files.read(torch.tensor([0])).equal(first)
    shutil.copy(files.paths[1], path)
    os.utime(path, (0, 0))
    with pytest.raises(DataError, match=f"{path} has changed since the run began"):
        files.read(torch.tensor([0]))
