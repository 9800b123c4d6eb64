import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from hnnbook.theory.rescaling import at_curvature
from hnnlib import HyperbolicHead


@pytest.mark.parametrize("c", [1e-3, 9.0])
@pytest.mark.parametrize("clip", [None, 0.5])
def test_every_curvature_has_the_same_classifiers(clip, c):
    torch.manual_seed(0)
    head, x = HyperbolicHead(4, 3, dim=2, c=0.5, clip=clip).double(), torch.randn(20, 4).double()
    head(x)  # a plain head takes its scales from its first batch
    twin = at_curvature(head, c)
    assert (head.c, twin.c) == (0.5, c)
    assert_close(twin(x), head(x))
    if clip is not None:
        assert c**0.5 * twin.clip.item() == approx(0.5**0.5 * clip)
        twin.clip = head.clip
        assert not torch.allclose(twin(x), head(x), atol=1e-2)


@pytest.mark.parametrize(
    ("options", "c", "message"),
    [
        ({}, 1.0, "projection"),
        ({"dim": 2, "balls": 2}, 1.0, "one ball"),
        ({"dim": 2}, 0.0, "positive"),
    ],
)
def test_a_head_with_no_twin_is_refused(options, c, message):
    with pytest.raises(ValueError, match=message):
        at_curvature(HyperbolicHead(4, 3, **options), c)
