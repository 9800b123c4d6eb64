"""A user's own data: image folders, tables and `.npz` files."""

from hnnlib.datasets.user.loading import load_path, read_table
from hnnlib.datasets.user.table_labels import as_classes

__all__ = ["as_classes", "load_path", "read_table"]
