"""Stain normalisation. The harness calls each `measure` once a slide, or else once a patch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import histozoo
from histozoo_plugins import stains

Image = NDArray[np.uint8]
Floats = NDArray[np.float32]
_MOST_PIXELS, _LEAST_PIXELS, _LEAST_SHARE = 20_000, 100, 0.02
_PALEST, _DARKEST = 0.08, 1.6  # mean optical densities of tissue: beyond them lie glass and ink
_LEAST_DEGREES, _LEAST_RED = 10, 0.35

# Haematoxylin, eosin, and the most of each: the reference of Veta's implementation, to base 10.
MACENKO_TARGET = (0.5626, 0.7201, 0.4062, 0.2159, 0.8012, 0.5581, 0.8558, 0.4477)
# `measure_colour` of OpenSlide's test slide CMU-1-Small-Region (CC0).
REINHARD_TARGET = (-0.6588, -0.0713, 0.0261, 0.3686, 0.0802, 0.0203)
# Reinhard, Ashikhmin, Gooch and Shirley, IEEE CG&A 2001. Rows are scaled to keep white.
_LMS = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]], np.float32)
_LMS /= _LMS.sum(axis=1, keepdims=True)
_LAB = (np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])).astype(np.float32)
_THIRDS = np.full(3, 1 / 3, np.float32)


def _tissue(image: Image) -> Image | None:
    """Some of its pixels, as (count, 3)."""
    pixels = image.reshape(-1, 3)
    pixels = pixels[:: len(pixels) // _MOST_PIXELS + 1]
    darkness = stains.density(pixels) @ _THIRDS
    found = pixels[(darkness > _PALEST) & (darkness < _DARKEST)]
    return found if len(found) >= max(_LEAST_PIXELS, _LEAST_SHARE * len(pixels)) else None


def measure_stains(image: Image) -> list[float] | None:
    """Macenko et al., ISBI 2009. None unless there are two stains, and one could be haematoxylin."""
    if (pixels := _tissue(image)) is None:
        return None
    densities = stains.density(pixels).astype(float)
    plane = np.linalg.eigh(densities.T @ densities)[1][:, :0:-1]
    plane *= np.sign(plane[:, 0].sum())
    along, across = (densities @ plane).T
    angles = np.percentile(np.arctan2(across, along), [1, 99])
    pair = np.c_[np.cos(angles), np.sin(angles)] @ plane.T
    pair = pair[np.argsort(-pair[:, 0])]  # haematoxylin takes up more red
    most = np.percentile(densities @ np.linalg.pinv(pair), 99, axis=0)
    if np.degrees(angles[1] - angles[0]) < _LEAST_DEGREES or pair[0, 0] < _LEAST_RED or most.min() < 0.05:
        return None
    return [*pair.ravel(), *most]


def macenko(image: Image, own: Sequence[float], target: Path | tuple[float, ...] = MACENKO_TARGET) -> Image:
    mine, theirs = np.array(own), _numbers("macenko", target, 8)
    matrix = np.linalg.pinv(mine[:6].reshape(2, 3)) * (theirs[6:] / mine[6:]) @ theirs[:6].reshape(2, 3)
    return stains.render(stains.density(image) @ matrix.astype(np.float32)).reshape(image.shape)


def _log_lms(pixels: Image) -> Floats:
    return np.log10((pixels.reshape(-1, 3) @ (_LMS.T / 255)).clip(1 / 255))


def measure_colour(image: Image) -> list[float] | None:
    """The means and the standard deviations of tissue in the l-alpha-beta space."""
    if (pixels := _tissue(image)) is None or measure_stains(image) is None:
        return None  # with one stain or one colour, stretching it would only show noise
    values = _log_lms(pixels).astype(float) @ _LAB.T
    return [*values.mean(axis=0), *values.std(axis=0).clip(1e-3)]


def reinhard(image: Image, own: Sequence[float], target: Path | tuple[float, ...] = REINHARD_TARGET) -> Image:
    """Glass keeps its colour: the change fades out as a pixel nears white."""
    mine, theirs, logs = np.array(own), _numbers("reinhard", target, 6), _log_lms(image)
    stretch = theirs[3:] / mine[3:]
    matrix, shift = (_LAB.T * stretch) @ _LAB - np.eye(3), (theirs[:3] - stretch * mine[:3]) @ _LAB
    weights = (logs @ _THIRDS * (-2 / _PALEST) - 1).clip(0, 1)[:, None]
    logs += weights * (logs @ matrix.astype(np.float32) + shift.astype(np.float32))
    levels = np.exp(logs * np.float32(np.log(10))) @ (255 * np.linalg.inv(_LMS).T)
    return (levels.clip(0, 255) + 0.5).astype(np.uint8).reshape(image.shape)


def _numbers(name: str, target: Path | tuple[float, ...], count: int) -> NDArray[np.float64]:
    if isinstance(target, Path) or len(target) != count:
        raise histozoo.InputError(
            f"{name}:target takes an image, or {count} numbers as a result records them."
        )
    return np.array(target)


@histozoo.hookimpl
def histozoo_transforms() -> list[histozoo.Transform]:
    return [
        histozoo.Transform(
            "macenko", macenko, estimate=measure_stains, summary="Maps haematoxylin and eosin to a target's"
        ),
        histozoo.Transform(
            "reinhard",
            reinhard,
            estimate=measure_colour,
            summary="Matches a target's mean and spread of colour",
        ),
    ]
