import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from hnnlib.datasets.images import ImageFiles, decode_image
from hnnlib.errors import DataError


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def channels_first(pixels):
    return torch.tensor(np.asarray(pixels)).permute(2, 0, 1)


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@pytest.fixture
def paths(tmp_path):
    for index in range(5):
        Image.fromarray(noise(16 + index, 30 - index, index)).save(tmp_path / f"{index}.png")
    return sorted(tmp_path.iterdir())


@pytest.mark.parametrize(("size", "short"), [(224, 256), (84, 92), (64, 64), (32, 32), (224, 224)])
def test_the_centre_crop_has_the_usual_margin(size, short):
    long = size if short == 224 else short + 20
    pixels = noise(short, long)
    top, left = (short - size) // 2, (long - size) // 2
    expected = channels_first(pixels[top : top + size, left : left + size])
    assert torch.equal(decode_image(Image.fromarray(pixels), size), expected)


def test_a_large_jpeg_decodes_as_it_would_in_full(tmp_path):
    Image.fromarray(noise(12, 16)).resize((800, 600)).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        full = decode_image(image, 32)
        assert image.size == (800, 600)
    assert (decode_image(tmp_path / "a.jpg", 32).float() - full).abs().mean() < 2


def test_batches_and_selections_keep_their_order(paths):
    images = ImageFiles(paths, 8)
    expected = torch.stack([decode_image(paths[index], 8) for index in (3, 0, 3)])
    assert torch.equal(images.read(torch.tensor([3, 0, 3])), expected)
    assert torch.equal(images[torch.tensor([0, 3])].read(torch.tensor([1, 0, 1])), expected)
    assert images[torch.tensor([2])].shape == (1, 3, 8, 8)
    assert images.read(torch.arange(0)).shape == (0, 3, 8, 8)


def test_random_reads_depend_only_on_the_generator(paths):
    images, everything = ImageFiles(paths, 8, jitter=0.4), torch.arange(5)
    state = torch.get_rng_state()
    first = images.read(everything, seeded(0))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first, images.read(everything, seeded(0)))
    assert not torch.equal(first, images.read(everything, seeded(1)))
    assert not torch.equal(first, ImageFiles(paths, 8).read(everything, seeded(0)))


def test_random_crops_of_small_images_are_mild_and_half_are_flipped(tmp_path):
    Image.linear_gradient("L").rotate(90).resize((32, 32)).save(tmp_path / "ramp.png")
    batch = ImageFiles([tmp_path / "ramp.png"] * 100, 32).read(torch.arange(100), seeded(0))
    rise = batch[:, 0, 0, -1].float() - batch[:, 0, 0, 0]
    assert 35 < (rise > 0).sum() < 65
    assert 0.6 * 248 < rise.abs().min() < 0.75 * 248  # the narrowest crop is 3/4 sqrt(0.7) wide


def test_the_fingerprint_follows_content_and_order_only(paths, tmp_path):
    images = ImageFiles(paths, 8)
    original = images.fingerprint()
    copies = [shutil.copy(path, tmp_path / f"copy{path.name}") for path in paths]
    assert ImageFiles(copies, 8).fingerprint() == original
    assert images[torch.tensor([1, 0, 2, 3, 4])].fingerprint() != original
    Image.fromarray(noise(16, 30, 9)).save(paths[0])
    assert ImageFiles(paths, 8).fingerprint() != original
    assert images.fingerprint() == original  # computed once


def test_check_names_every_unreadable_file(paths):
    paths[1].write_bytes(b"")
    paths[4].unlink()
    with pytest.raises(DataError, match=r"1\.png.*empty.*\n.*4\.png does not exist"):
        ImageFiles(paths, 8).check()
