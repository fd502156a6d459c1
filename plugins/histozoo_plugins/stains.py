"""Colour deconvolution: Ruifrok and Johnston, Anal Quant Cytol Histol 2001."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Stain = Literal["haematoxylin", "eosin", "dab"]
Pair = Literal["h-dab", "h-e"]
# Each stain's optical density in red, green and blue: the paper's, with the third digit from
# Landini's Colour Deconvolution for ImageJ.
_DENSITIES = {
    "haematoxylin": (0.650, 0.704, 0.286),
    "eosin": (0.072, 0.990, 0.105),
    "dab": (0.268, 0.570, 0.776),
}
_DENSITY_OF_LEVEL = -np.log10(np.arange(256).clip(1) / 255).astype(np.float32)


def basis(pair: Pair) -> NDArray[np.float32]:
    """Unit rows: haematoxylin, the other stain, and what neither explains."""
    first, second = _DENSITIES["haematoxylin"], _DENSITIES["dab" if pair == "h-dab" else "eosin"]
    rows = np.array([first, second, np.cross(first, second)])
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def density(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    """(pixels, 3) optical densities, to base 10, against a white of 255."""
    return _DENSITY_OF_LEVEL.take(image.reshape(-1, 3))


def amounts(densities: NDArray[np.float32], pair: Pair, row: int) -> NDArray[np.float32]:
    """Of the stain in that row of the basis. Noise makes some negative."""
    return densities @ np.linalg.inv(basis(pair))[:, row]


def render(densities: NDArray[np.float32]) -> NDArray[np.uint8]:
    levels = np.exp(densities * np.float32(-np.log(10)))
    return (255 * np.minimum(levels, 1, out=levels) + 0.5).astype(np.uint8)
