"""Compiling `layer.cpp` for this CPU, and calling it."""

import ctypes
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from hnnlib.errors import SettingsError

#: Channels in a vector. The image's own are padded to this many.
LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
_FLAGS = "-std=c++17 -O2 -march=native -ffp-contract=fast -fopenmp -shared -fPIC"


@cache
def _compiled(inputs: int, outputs: int, side: int, stride: int, stem: bool) -> ctypes.CDLL:
    if shutil.which("g++") is None:
        raise SettingsError("The Winograd kernels are compiled with g++, which is not on PATH.")
    # Enough tiles to repay loading the weights, and few enough to stay in the cache.
    tiles = max(16, inputs // 2)
    sizes = {"IN": inputs, "OUT": outputs, "SIDE": side, "STRIDE": stride, "TILES": tiles}
    sizes |= {"LANES": LANES, "STEM": int(stem)}
    with TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("layer.cpp"), f"{folder}/layer.so"
        defined = [f"-D{name}={size}" for name, size in sizes.items()]
        subprocess.run(["g++", *_FLAGS.split(), *defined, source, "-o", library], check=True)
        return ctypes.CDLL(library)


class Layer:
    """One pass through a layer, from the `z` and `statistics` of the one before.

    Its tensors are those of `layer.cpp`. With `keeps`, it stores its activation as `a`.
    Set `held` to another pass's `gates`, and the same ReLUs are open as in that one.
    """

    def __init__(
        self, x: Tensor, affine: Tensor | None, weight: Tensor, stride: int, keeps: bool
    ) -> None:
        images, side, _, inputs = x.shape
        self.x, self.affine, self.weight = x, affine, weight.permute(0, 2, 3, 1).contiguous()
        self.a = torch.empty_like(x) if keeps else None
        self.z = x.new_empty(images, side // stride, side // stride, len(weight))
        self.statistics = x.new_empty(5, len(weight))
        self.held: tuple[Tensor | None, Tensor | None] = None, None
        self._library = _compiled(inputs, len(weight), side, stride, stem=affine is None)

    @property
    def gates(self) -> tuple[Tensor | None, Tensor | None]:
        if self.affine is None:
            return None, None
        return (self.x, self.affine) if self.a is None else (self.a, None)

    def forward(self, shortcut: Tensor | None, gain: Tensor, bias: Tensor, eps: float) -> None:
        given = self.x, self.affine, *self.held, shortcut, self.a, self.weight, gain, bias
        self._call("forward", ctypes.c_double(eps), *given, self.z, self.statistics)

    def backward(
        self, gradient: Tensor, bypass: Tensor | None, passed: Tensor, sums: Tensor, trains: bool
    ) -> list[Tensor]:
        """The gradients of the weight, the gain and the bias. It fills `passed` and `sums`."""
        found = [torch.empty_like(self.weight), *self.z.new_empty(2, len(self.weight))]
        kept = self.x, self.affine, *self.held, self.a, self.weight, self.z, self.statistics
        self._call("backward", ctypes.c_long(trains), *kept, gradient, bypass, passed, sums, *found)
        return [found[0].permute(0, 3, 1, 2), *found[1:]]

    def _call(self, name: str, *arguments: Any) -> None:
        counts = map(ctypes.c_long, (torch.get_num_threads(), len(self.x)))
        plain = (ctypes.c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments)
        getattr(self._library, name)(*counts, *plain)
