"""A user's own data: image folders, tables and `.npz` files."""

from hnnlib.datasets.user.labelled_table import as_classes
from hnnlib.datasets.user.loading import load_path, read_table

__all__ = ["as_classes", "load_path", "read_table"]
