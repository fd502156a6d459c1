"""Transforms of colour."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

import histozoo
from histozoo_plugins import stains

_STEPS, _MOST_STAIN = 1024, 4.0  # levels of the table that draws one stain, and the density of the last


def deconvolve(
    image: NDArray[np.uint8],
    stain: stains.Stain = "dab",
    pair: stains.Pair | None = None,
    colour: Literal["own", "grey"] = "own",
) -> NDArray[np.uint8]:
    """The patch as it would look with this stain alone."""
    pair = pair or ("h-e" if stain == "eosin" else "h-dab")
    if (stain, pair) in (("eosin", "h-dab"), ("dab", "h-e")):
        raise histozoo.InputError(f"deconvolve: the pair {pair} holds no {stain}.")
    row = int(stain != "haematoxylin")
    tint = stains.basis(pair)[row] if colour == "own" else np.ones(3, np.float32)
    shades = stains.render(np.outer(np.linspace(0, _MOST_STAIN, _STEPS + 1, dtype=np.float32), tint))
    steps = stains.amounts(stains.density(image), pair, row) * (_STEPS / _MOST_STAIN) + 0.5
    return shades.take(steps.astype(np.intp), axis=0, mode="clip").reshape(image.shape)


def stain_jitter(
    image: NDArray[np.uint8], rng: np.random.Generator, strength: float = 0.2, pair: stains.Pair = "h-e"
) -> NDArray[np.uint8]:
    """Scales each stain by up to `strength` and shifts it a little: Tellez et al., IEEE TMI 2018."""
    if not 0 <= strength <= 1:
        raise histozoo.InputError("stain-jitter:strength must lie between 0 and 1.")
    basis = stains.basis(pair)
    scales, shifts = rng.uniform(-strength, strength, (2, 3)).astype(np.float32)
    densities = stains.density(image) @ (np.linalg.inv(basis) * (1 + scales) @ basis)
    densities += 0.1 * shifts @ basis
    return stains.render(densities).reshape(image.shape)


@histozoo.hookimpl
def histozoo_transforms() -> list[histozoo.Transform]:
    return [
        histozoo.Transform("deconvolve", deconvolve, summary="One stain alone, by colour deconvolution"),
        histozoo.Transform("stain-jitter", stain_jitter, summary="Random: more or less of each stain"),
    ]
