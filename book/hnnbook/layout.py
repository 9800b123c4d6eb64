"""Laying values out as a table."""

import pandas as pd


def wide(values: pd.Series) -> pd.DataFrame:
    """The second of two index levels across the top, with both in their order of appearance.

    pandas 2's `unstack(sort=False)` puts values in the wrong cells when some are missing.

    >>> wide(pd.Series({("b", "y"): 1, ("a", "x"): 2})).to_dict()
    {'y': {'b': 1.0, 'a': nan}, 'x': {'b': nan, 'a': 2.0}}
    """
    return values.unstack().reindex(index=values.index.unique(0), columns=values.index.unique(1))
