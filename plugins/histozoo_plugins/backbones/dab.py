"""How much of the tissue is brown: what an IHC score is meant to measure."""

import numpy as np
from numpy.typing import NDArray

import histozoo
from histozoo_plugins import stains

# A camera, or a shadow on the slide, makes glass a plain grey: down to a level of 160 here.
_GLASS_TINT, _DARKEST_GLASS = 0.015, 0.2


def masks(
    image: NDArray[np.uint8], levels: tuple[float, ...], tissue: float
) -> tuple[NDArray[np.bool_], list[NDArray[np.bool_]]]:
    """The tissue, and its stained part at each level, as flat masks."""
    densities = stains.density(image)
    haematoxylin, dab = (stains.amounts(densities, "h-dab", row) for row in (0, 1))
    red, green, blue = densities.T
    darkness, tint = (red + green + blue) / 3, np.maximum(abs(red - green), abs(green - blue))
    is_tissue = (darkness > tissue) & ((tint > _GLASS_TINT) | (darkness > _DARKEST_GLASS))
    # Grey, as of a dark nucleus or of dirt, unmixes into both stains alike.
    brown = is_tissue & (dab > haematoxylin)
    return is_tissue, [brown & (dab > level) for level in levels]


def dab_share(
    image: NDArray[np.uint8], levels: tuple[float, ...] = (0.2, 0.4, 0.6), tissue: float = 0.08
) -> NDArray[np.float64]:
    """`levels` of DAB and the `tissue` threshold are optical densities. Bare glass gives zeros."""
    if not all(0 <= each < 3 for each in (*levels, tissue)):
        raise histozoo.InputError("dab-share: levels and tissue are optical densities, from 0 to 3.")
    is_tissue, stained = masks(image, levels, tissue)
    return np.array(list(map(np.count_nonzero, stained))) / max(1, np.count_nonzero(is_tissue))


@histozoo.hookimpl
def histozoo_backbones() -> list[histozoo.Backbone]:
    summary = "The share of the tissue with at least weak, moderate and strong DAB"
    return [histozoo.Backbone("dab-share", function=dab_share, summary=summary)]
