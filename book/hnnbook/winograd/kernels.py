"""Compiling `layer.cpp` for this CPU, and sharing a batch among torch's threads."""

import ctypes
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from hnnlib.errors import SettingsError

#: Channels in a vector. The image's own are padded to this many.
LANES = 8
_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
#: From a filter's 9 taps to the 36 planes in which the convolution is a matrix product.
_PLANES = torch.kron(_G, _G)
#: By input channels: enough tiles to repay loading the weights, and few enough to stay in cache.
_TILES = {8: 16, 16: 16, 32: 16, 64: 32}
_threads = cache(ThreadPoolExecutor)


@cache
def _compiled(inputs: int, outputs: int, side: int, stride: int) -> ctypes.CDLL:
    if shutil.which("g++") is None:
        raise SettingsError("The Winograd kernels are compiled with g++, which is not on PATH.")
    sizes = {"IN": inputs, "OUT": outputs, "SIDE": side, "STRIDE": stride, "TILES": _TILES[inputs]}
    with TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("layer.cpp"), f"{folder}/layer.so"
        flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        flags += [f"-D{name}={size}" for name, size in sizes.items()]
        subprocess.run(["g++", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(library)


class Kernel:
    """`layer.cpp` for one convolution and its input `x`. Tensors are contiguous, channels last."""

    def __init__(self, conv: nn.Conv2d, x: Tensor) -> None:
        self.x, self.outputs, self.stride = x, conv.out_channels, conv.stride[0]
        self.images, self.side, _, self.inputs = x.shape
        self._library = _compiled(self.inputs, self.outputs, self.side, self.stride)
        self._parts = min(torch.get_num_threads(), self.images)

    def forward(
        self, weight: Tensor, affine: Tensor | None, shortcut: Tensor | None, a: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """z, and each channel's sums of z and of z²."""
        side = self.side // self.stride
        z = self.x.new_empty(self.images, side, side, self.outputs)
        sums = torch.zeros(self._parts, 2, self.outputs, dtype=torch.float64)
        planes = _PLANES @ weight.permute(2, 3, 1, 0).reshape(9, -1)
        self._call("forward", [self.x, affine, shortcut, a, planes, z], [sums])
        return z, sums.sum(0)

    def backward(
        self, weight: Tensor, *tensors: Tensor | None, through: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The weight's gradient, and the sums of `passed`. `tensors` are as in `layer.cpp`."""
        planes = _PLANES @ weight.permute(2, 3, 0, 1).reshape(9, -1)
        gradients = planes.new_empty(self._parts, *planes.shape)
        sums = torch.zeros(self._parts, 2, self.inputs, dtype=torch.float64)
        self._call("backward", [self.x, *tensors, through, planes], [gradients, sums])
        taps = (_PLANES.T @ gradients).sum(0).view(3, 3, self.inputs, self.outputs)
        return taps.permute(3, 2, 0, 1), sums.sum(0)

    def _call(self, name: str, shared: list[Tensor | None], own: list[Tensor]) -> None:
        """Each thread has its images of the 4-d tensors, and its row of those in `own`."""
        edges = list(pairwise(self.images * i // self._parts for i in range(self._parts + 1)))

        def run(part: int) -> None:
            start, end = edges[part]
            tensors = [t[start] if t is not None and t.ndim == 4 else t for t in shared]
            tensors += [t[part] for t in own]
            pointers = [None if t is None else ctypes.c_void_p(t.data_ptr()) for t in tensors]
            getattr(self._library, name)(ctypes.c_long(end - start), *pointers)

        others = _threads().map(run, range(1, self._parts))
        run(0)
        list(others)
