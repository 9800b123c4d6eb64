"""The 8×8 handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, 1998)."""

from functools import cache

import torch

from hnnlib.datasets.data import Data, Split
from hnnlib.datasets.splits import stratified_indices


@cache
def load_digits() -> Data:
    """1,797 images in [0, 1], of which a fixed fifth is the test set."""
    from sklearn import datasets

    source = datasets.load_digits()
    images = torch.from_numpy(source.images / 16).float().unsqueeze(1)
    whole = Split(images, torch.from_numpy(source.target).long())
    train, test = stratified_indices(whole.labels, 0.2, seed=0)
    return Data(whole.take(train), None, whole.take(test), tuple("0123456789"), mirror=False)
