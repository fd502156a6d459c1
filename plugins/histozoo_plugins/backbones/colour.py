"""Colour alone: the score that a backbone must beat to have learnt anything about structure."""

import numpy as np
from numpy.typing import NDArray

import histozoo


def colour(image: NDArray[np.uint8], bins: int = 16) -> NDArray[np.float64]:
    """The share of pixels in each of `bins` equal ranges of red, then of green, then of blue."""
    if not 2 <= bins <= 256:
        raise histozoo.InputError("colour:bins must lie between 2 and 256.")
    from PIL import Image

    levels = np.reshape(Image.fromarray(image).histogram(), (3, 256))
    starts = -(-256 * np.arange(bins) // bins)
    return np.add.reduceat(levels, starts, axis=1).ravel() / levels[0].sum()


@histozoo.hookimpl
def histozoo_backbones() -> list[histozoo.Backbone]:
    return [
        histozoo.Backbone(
            "colour", function=colour, baseline=True, summary="Histograms of red, green and blue"
        )
    ]
