"""Local binary patterns with the classic 3 by 3 operator (Ojala et al., Pattern Recognit 1996)."""

import numpy as np
from numpy.typing import NDArray

import histozoo

# (row, column) in the 3 by 3 window, clockwise from the top left, which is the lowest bit.
_NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_BITS = (1 << np.arange(8)).astype(np.uint8)
# Pillow's weights for grey (ITU-R 601). Every sum fits in 24 bits, so float32 is exact.
_LUMA = np.array([19595, 38470, 7471], np.float32) / 65536
_CODES, _TURNS = np.arange(256)[:, None], np.arange(8)
# Each code's bin among the 36 that remain when its rotations count as one.
_INVARIANT = np.unique(((_CODES >> _TURNS | _CODES << 8 - _TURNS) & 255).min(axis=1), return_inverse=True)[1]


def lbp(image: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The shares of the 256 codes, then of the 36 rotation-invariant ones. Border pixels have no code."""
    from PIL import Image

    height, width = image.shape[:2]
    if min(height, width) < 3:
        return np.zeros(292)
    levels = image.reshape(-1, 3).astype(np.float32) @ _LUMA
    levels += 0.5
    # As one line, each neighbour lies at a fixed distance. The codes where rows wrap are skipped below.
    grey, length = levels.astype(np.uint8), (height - 2) * width
    centre, bits = grey[width + 1 : -width - 1], np.zeros((8, length), bool)
    for own, (row, column) in zip(bits, _NEIGHBOURS, strict=True):
        start = row * width + column
        np.greater_equal(grey[start : start + length - 2], centre, own[:-2])
    codes = np.einsum("k,kn->n", _BITS, bits.view(np.uint8))
    counts = Image.frombuffer("L", (width - 2, height - 2), codes, "raw", "L", width, 1).histogram()
    shares = np.fromiter(counts, float, 256) / ((height - 2) * (width - 2))
    return np.concatenate([shares, np.bincount(_INVARIANT, weights=shares)])


@histozoo.hookimpl
def histozoo_backbones() -> list[histozoo.Backbone]:
    return [
        histozoo.Backbone("lbp", function=lbp, summary="Local binary patterns of the grey image, 292 values")
    ]
