import pickle
from dataclasses import replace

import pytest
import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.few_shot import CIFAR100_SPLITS, EpisodeSampler, split_by_class
from hnnlib.datasets.images import ImageFiles
from hnnlib.datasets.request import Request
from hnnlib.datasets.sources import SOURCES
from hnnlib.errors import DataError
from hnnlib.experiments.folders import resolve_data_dir

CIFAR100 = resolve_data_dir(None) / "cifar-100-python"

SIZES = torch.tensor([0, 6, 9, 0, 7, 30])
LABELS = torch.arange(6).repeat_interleave(SIZES)
LABELS = LABELS[torch.randperm(len(LABELS), generator=torch.Generator().manual_seed(0))]


def numbered(classes):
    """Each input is its class's name, as a number."""
    labels = torch.arange(classes)
    train, test = (Split(y[:, None].float(), y) for y in (labels.repeat(3), labels))
    return Data(train, None, test, tuple(map(str, range(classes))))


def names(data, split):
    return [data.classes[label] for label in split.labels.tolist()]


@pytest.mark.parametrize(
    ("classes", "sizes"), [(6, [2, 2, 2]), (10, [4, 3, 3]), (15, [5, 5, 5]), (100, [60, 20, 20])]
)
def test_every_sample_goes_with_its_class_to_one_split(classes, sizes):
    data = split_by_class(numbered(classes), seed=0)
    splits = data.train, data.val, data.test
    assert [len(split) for split in splits] == [4 * size for size in sizes]
    assert torch.cat([split.labels.unique() for split in splits]).tolist() == list(range(classes))
    for split in splits:
        assert names(data, split) == [str(int(value)) for value in split.inputs]


def test_the_seed_fixes_the_classes():
    first, again, other = (split_by_class(numbered(30), seed).classes for seed in (0, 0, 1))
    assert first == again != other


def test_the_source_may_name_the_held_out_classes():
    given = replace(numbered(4), held_out_classes={"val": {"0"}, "test": {"2"}})
    data = split_by_class(given, seed=5)
    assert data.classes == ("1", "3", "0", "2")
    assert names(data, data.test) == ["2"] * 4


def test_image_files_are_pooled_unread():
    train, test = (
        Split(ImageFiles([f"{label}/{name}.jpg" for label in range(6)], 8), torch.arange(6))
        for name in ("train", "test")
    )
    data = split_by_class(Data(train, None, test, tuple("012345")), seed=0)
    assert [path[0] for path in data.val.inputs.paths] == names(data, data.val)
    assert len(data.val) == 4


def test_too_few_classes_are_refused():
    with pytest.raises(DataError, match=r"at least 6 classes.* has 5"):
        split_by_class(numbered(5), seed=0)


def test_cifar_sets_are_named_without_their_files(tmp_path):
    sets = ("cifar100", "cifar_fs", "fc100")
    assert len({SOURCES[name].fingerprint(Request(tmp_path, 32)) for name in sets}) == 3


@pytest.mark.slow
@pytest.mark.skipif(not CIFAR100.is_dir(), reason="CIFAR-100 is absent")
@pytest.mark.parametrize(("name", "classes"), [("cifar_fs", [64, 16, 20]), ("fc100", [60, 20, 20])])
def test_cifar_sets_load_as_cifar100_and_then_split_by_class(name, classes):
    request = Request(CIFAR100.parent, 32)
    whole = SOURCES[name].load(request)
    assert whole.train is SOURCES["cifar100"].load(request).train  # so features are shared
    data = split_by_class(whole, seed=0)
    counts = [
        split.labels.unique(return_counts=True)[1] for split in (data.train, data.val, data.test)
    ]
    assert [count.tolist() for count in counts] == [[600] * size for size in classes]


@pytest.mark.skipif(not CIFAR100.is_dir(), reason="CIFAR-100 is absent")
def test_fc100_holds_out_whole_superclasses():
    meta, test = (
        pickle.loads((CIFAR100 / name).read_bytes(), encoding="latin1") for name in ("meta", "test")
    )
    pairs = set(zip(test["fine_labels"], test["coarse_labels"], strict=True))
    for split, superclasses in [("val", {8, 11, 13, 16}), ("test", {0, 7, 12, 14})]:
        expected = {meta["fine_label_names"][f] for f, coarse in pairs if coarse in superclasses}
        assert CIFAR100_SPLITS["fc100"][split] == expected


def sampler(ways=3, shots=2, queries=3):
    return EpisodeSampler(LABELS, tuple("abcdef"), "val", ways=ways, shots=shots, queries=queries)


def test_a_way_is_one_class_and_nothing_repeats():
    episodes = sampler().fixed(120)
    assert episodes.shape == (120, 3, 5)
    assert (LABELS[episodes] == LABELS[episodes[..., :1]]).all()
    assert all(len(e.unique()) == 15 and len(LABELS[e].unique()) == 3 for e in episodes)


def test_classes_are_equally_likely_whatever_their_size_and_every_sample_is_used():
    episodes = sampler().fixed(2000)
    shares = LABELS[episodes[:, 0, 0]].bincount() / 2000
    torch.testing.assert_close(shares, (SIZES > 0) / 4, atol=0.04, rtol=0)
    assert episodes[..., 0].unique().tolist() == list(range(len(LABELS)))


def test_the_seed_fixes_the_episodes():
    first, again, other = (sampler().draw(4, torch.Generator().manual_seed(s)) for s in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_fixed_episodes_are_shared_between_counts_and_shots():
    assert torch.equal(sampler(shots=3).fixed(130)[:70, :, 2:], sampler(shots=1).fixed(70))


def test_too_few_classes_or_samples_are_named():
    with pytest.raises(DataError, match=r"ways=5 .* val split has 4 of the 6"):
        sampler(ways=5)
    with pytest.raises(DataError, match=r"need 8 samples .* as few as 6 of 'b', 'e'"):
        sampler(shots=5)
