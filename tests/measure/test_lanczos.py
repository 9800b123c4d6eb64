import numpy as np
import pytest
import torch

from hnnlib.measure.lanczos import largest_eigenvalues

SIZE = 200
SPECTRA = {
    "zero": np.zeros(SIZE),
    "identity": np.ones(SIZE),
    "rank three": np.r_[3, 2, 1, np.zeros(SIZE - 3)],
    "tenfold repeats": np.repeat(1 / np.arange(1, 21), 10),
    "close pairs": np.repeat(np.linspace(0, 1, SIZE // 2), 2),
    "one repeat": np.r_[1 / np.arange(1, SIZE), 1 / 3],
    "a tight cluster": np.r_[2 + 1e-5 * np.arange(8), np.linspace(0, 1, SIZE - 8)],
    "two values": np.r_[np.full(30, 5.0), np.ones(SIZE - 30)],
    "negative": -np.linspace(1, 2, SIZE),
    "zeros on top": np.r_[-np.linspace(1, 2, 150), np.zeros(50)],
    "large negatives": np.r_[-100 * np.ones(5), np.linspace(0, 1, SIZE - 5)],
    "tiny": 1e-25 / np.arange(1, SIZE + 1),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", SPECTRA)
def test_planted_spectra_are_recovered(name, dtype):
    spectrum = SPECTRA[name]
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((SIZE, SIZE)))[0]
    for matrix in (np.diag(spectrum), (rotation * spectrum) @ rotation.T):
        product = torch.tensor(matrix, dtype=dtype).__rmatmul__
        for k in (1, 5, 50, SIZE):
            found = largest_eigenvalues(product, lambda: torch.randn(SIZE, dtype=dtype), k, 1e-3)
            floor = 1e-5 * abs(spectrum).max()
            np.testing.assert_allclose(found, np.sort(spectrum)[::-1][:k], rtol=1e-3, atol=floor)
