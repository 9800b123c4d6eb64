"""Reading a user's own data: image folders, tables, `.npz` files and objects in memory.

`loading` picks the reader for a path, and `objects` does so for arrays and Datasets. Each reader
returns a `reading.Reading`, which `numbering.assemble` turns into `Data`.

A table passes through these modules:

    table_files     finds a file's header and cells
    table           finds columns by name, and makes errors that name a cell
    labelled_table  picks the label, the split and the columns to learn from
    table_columns   tells numbers from categories, IDs, dates and image paths
    table_numbers   parses numbers, with their units and decimal marks
    table_features  turns the columns into features
"""

from hnnlib.datasets.user.labelled_table import as_classes
from hnnlib.datasets.user.loading import load_path, read_table

__all__ = ["as_classes", "load_path", "read_table"]
