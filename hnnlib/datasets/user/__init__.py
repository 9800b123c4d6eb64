"""A user's own data: image folders, tables and `.npz` files."""

from hnnlib.datasets.user.loading import load_path, path_fingerprint, read_vectors

__all__ = ["load_path", "path_fingerprint", "read_vectors"]
