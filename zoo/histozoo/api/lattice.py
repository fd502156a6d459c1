"""Which patches of one slide lie beside which."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_STEPS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0), (-1, -1), (1, -1), (1, 1), (-1, 1)])


def cells_of(table: Any) -> NDArray[Any]:
    """(patches, 2): each one's column and row."""
    if "column" in table:
        return np.c_[table["column"], table["row"]]
    from scipy.spatial import KDTree

    # Patches that the user cut: a cell is as wide as they usually lie apart.
    places = np.c_[table["x"], table["y"]].astype(float)
    distinct = np.unique(places, axis=0)
    step = np.median(KDTree(distinct).query(distinct, [2], p=np.inf)[0]) if len(distinct) > 1 else 1
    gaps = np.array([np.diff(np.unique(along)).min(initial=np.inf) for along in distinct.T])
    steps = np.where((step < gaps) & (gaps < 2 * step), gaps, step)  # cells need not be square
    return np.rint((places - places.min(axis=0)) / steps).astype(int)


def neighbours_of(cells: NDArray[Any], connectivity: int) -> NDArray[Any]:
    """(patches, 4 or 8): row numbers, and -1 where no patch lies. Empty ground costs nothing."""
    strides = np.array([1, np.ptp(cells[:, 0]) + 2])  # a spare column, so that no row runs into the next
    keys = cells @ strides
    order = np.argsort(keys, kind="stable")
    ordered, found = keys[order], np.empty((len(keys), connectivity), int)
    wanted = ordered + (_STEPS[:connectivity] @ strides)[:, None]
    at = np.searchsorted(ordered, wanted).clip(max=len(keys) - 1)
    found[order] = np.where(ordered[at] == wanted, order[at], -1).T
    return found
