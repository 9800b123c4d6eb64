import pytest
import torch

from hnnlib._utils.precision import true_float32


def flags():
    return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision


@pytest.fixture
def tf32():
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision(before)


def test_tf32_and_autocast_are_off_inside_and_back_after_an_error(tf32):
    with torch.autocast("cpu"):
        with pytest.raises(KeyError), true_float32(torch.device("cpu")):
            assert flags() == ("ieee", "ieee")
            assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
            with torch.backends.cudnn.flags(enabled=False):  # it refuses flags that disagree
                assert torch.get_float32_matmul_precision() == "highest"
            raise KeyError
        assert torch.is_autocast_enabled("cpu")
    assert flags() == ("tf32", "tf32")
    assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32
