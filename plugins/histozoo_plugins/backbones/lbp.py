"""Local binary patterns with the classic 3 by 3 operator (Ojala et al., Pattern Recognit 1996)."""

import numpy as np
from numpy.typing import NDArray

import histozoo

# (row, column) in the 3 by 3 window, clockwise from the top left, which is the lowest bit.
_NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_CODES, _TURNS = np.arange(256)[:, None], np.arange(8)
# Each code's bin among the 36 that remain when its rotations count as one.
_INVARIANT = np.unique(((_CODES >> _TURNS | _CODES << 8 - _TURNS) & 255).min(axis=1), return_inverse=True)[1]


def lbp(image: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The shares of the 256 codes, then of the 36 rotation-invariant ones. Border pixels have no code."""
    from PIL import Image

    grey = np.asarray(Image.fromarray(image).convert("L"))
    centre = grey[1:-1, 1:-1]
    height, width = centre.shape
    codes = np.zeros_like(centre)
    for row, column in reversed(_NEIGHBOURS):
        codes += codes
        codes += (grey[row : row + height, column : column + width] >= centre).view(np.uint8)
    shares = np.bincount(codes.ravel(), minlength=256) / max(codes.size, 1)
    return np.concatenate([shares, np.bincount(_INVARIANT, weights=shares)])


@histozoo.hookimpl
def histozoo_backbones() -> list[histozoo.Backbone]:
    return [
        histozoo.Backbone("lbp", function=lbp, summary="Local binary patterns of the grey image, 292 values")
    ]
