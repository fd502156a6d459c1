"""Transforms of position. Tissue has no up or down."""

import numpy as np
from numpy.typing import NDArray

import histozoo

Image = NDArray[np.uint8]


def flips(image: Image) -> list[Image]:
    return [np.rot90(side, turns) for side in (image, image[:, ::-1]) for turns in range(4)]


def two_views(image: Image) -> list[Image]:
    """A turn tells a network more than a mirror image, which its pretraining taught it to ignore."""
    return [image, np.rot90(image)]


def six_views(image: Image) -> list[Image]:
    return [*(np.rot90(image, turns) for turns in range(4)), image[:, ::-1], image[::-1]]


def affine(
    image: Image, rng: np.random.Generator, zoom: float = 0.2, degrees: float = 0.5, shift: float = 0.1
) -> Image:
    """Each by up to this much either way, and both flips. The patch is mirrored where it runs out."""
    if not (0 <= zoom <= 0.5 and 0 <= shift <= 0.5 and 0 <= degrees <= 180):
        raise histozoo.InputError("affine: zoom and shift must lie between 0 and 0.5, and degrees up to 180.")
    import PIL.Image

    size, angle = np.array(image.shape[1::-1]), np.radians(rng.uniform(-degrees, degrees))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = turn * rng.uniform(1 - zoom, 1 + zoom) * rng.choice([-1, 1], 2)  # from new (x, y) to old
    offset = size * rng.uniform(-shift, shift, 2)
    margin = np.ceil(np.abs(matrix) @ size / 2 + np.abs(offset) - size / 2).clip(0).astype(int) + 1
    padded = np.pad(image, [(margin[1],) * 2, (margin[0],) * 2, (0, 0)], "symmetric")
    origin = margin + size / 2 + offset - matrix @ size / 2
    moved = PIL.Image.fromarray(padded).transform(
        tuple(size), PIL.Image.Transform.AFFINE, np.c_[matrix, origin].ravel(), PIL.Image.Resampling.BILINEAR
    )
    return np.asarray(moved)


@histozoo.hookimpl
def histozoo_transforms() -> list[histozoo.Transform]:
    return [
        histozoo.Transform("flips", flips, summary="Eight views: every flip and quarter turn"),
        histozoo.Transform("two-views", two_views, summary="The patch and its quarter turn"),
        histozoo.Transform("six-views", six_views, summary="The GLUT-1 study's: four turns and two flips"),
        histozoo.Transform(
            "affine", affine, summary="Random: the frozen-section study's zoom, shift and flips"
        ),
    ]
