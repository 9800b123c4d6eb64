"""What is learned of a user's image files by reading each of them once."""

from hnnlib.datasets.data import Data
from hnnlib.datasets.images import ImageFiles


def examined(data: Data) -> Data:
    """Raise DataError for a file that cannot be read. Data of any other kind is left as it is."""
    for split in (data.train, data.val, data.test):
        if split is not None and isinstance(split.inputs, ImageFiles):
            split.inputs.check()
    return data
