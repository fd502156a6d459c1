"""Which of a slide's patches hold tissue, judged on an overview that is never read at full size."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import PIL.Image
from PIL import ImageFilter

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.api.tiling import Tiling
from histozoo.data.slides.grid import Grid
from histozoo.data.slides.pictures import Canvas, Tiled, preview

_PIXELS_A_PATCH = 12  # along one side, in the overview
_MOST_PIXELS = 12_000_000
_WINDOW_PX = 2048
_DAMAGED = (255, 0, 255)  # it counts as tissue, so that its patches are tried, and reported if they fail
_LEAST_TISSUE = 0.2  # of a patch
_LAST_BROWN = 32  # of 255 hues: 45°
_LEAST_TINT, _LEAST_SHADE = 7, 45  # levels by which tissue differs from glass, in colour or in darkness


@dataclass(frozen=True)
class Overview:
    image: Image
    corner: tuple[float, float]
    scale: float
    """Level-0 pixels to one of its own."""


@dataclass(frozen=True)
class Tissue:
    overview: Overview
    mask: Array
    ink: Array
    cells: Array
    """(patches, 2): the column and row of each patch with tissue, in the order to read them."""
    corners: Array
    """(patches, 2): their x and y."""


def tile(grid: Grid, tiling: Tiling, lesion: Any = None, each: Callable[..., Any] = map) -> Tiled:
    tissue = find_tissue(grid, tiling, each)
    canvas = Canvas.of(tissue.overview)
    return Tiled(grid, canvas, preview(canvas, grid, tissue, lesion), lesion, tissue.cells, tissue.corners)


def find_tissue(grid: Grid, tiling: Tiling, each: Callable[..., Any] = map) -> Tissue:
    """`each` is a `map`, such as a thread pool's."""
    (xs, ys), overview = grid.axes(), read_overview(grid, each)
    image = overview.image
    scanned = _ends(image != grid.slide.background)[1]
    if scanned.any() and not (scanned & (_ends(image)[1] > 24)).any():
        raise InputError("all of it is black. If it has 10 or 12 bits a channel, save it with 8")
    ink = _is_ink(image) if tiling.tissue == "auto" else np.zeros(image.shape[:2], bool)
    rule = {"auto": _unlike_glass, "otsu": _above_otsu}.get(tiling.tissue)
    mask = rule(image, scanned) & ~ink if rule else ~ink

    sums = np.pad(mask, ((1, 0), (1, 0))).cumsum(0, dtype=np.int32).cumsum(1, dtype=np.int32)
    spans = []
    for axis, starts in enumerate((xs, ys)):
        limit, starts = mask.shape[1 - axis], (starts - overview.corner[axis]) / overview.scale
        first = np.rint(starts).astype(int).clip(0, limit - 1)
        last = np.rint(starts + grid.extent[axis] / overview.scale).astype(int)
        spans.append((first, last.clip(first + 1, limit)))
    (left, right), (top, bottom) = spans
    rows = sums[bottom] - sums[top]
    whole = np.prod(np.minimum(np.maximum(np.divide(grid.extent, overview.scale), 1), mask.shape[::-1]))
    cells = grid.reading_order(np.argwhere(_LEAST_TISSUE * whole <= (rows[:, right] - rows[:, left]).T))
    return Tissue(overview, mask, ink, cells, np.c_[xs[cells[:, 0]], ys[cells[:, 1]]])


def read_overview(grid: Grid, each: Callable[..., Any] = map) -> Overview:
    slide = grid.slide
    left, top, width, height = slide.bounds
    # A small slide gets enough pixels for its pictures, and a vast one no more than memory needs.
    wanted = min(min(grid.extent) / _PIXELS_A_PATCH, max(width, height) / 256)
    wanted = max(wanted, (width * height / _MOST_PIXELS) ** 0.5, 1)
    plane = [plane for plane in slide.planes if plane.downsample <= 1.8 * wanted][-1]
    factors = [by for by in (2, 4, 8) if plane.divides(by) and by <= wanted / plane.downsample]
    plane = plane.shrunk(max(factors, default=1))
    shrink = max(1, round(wanted / plane.downsample))
    scale, window = plane.downsample * shrink, max(1, _WINDOW_PX // shrink)
    x, y = int(left // plane.downsample), int(top // plane.downsample)
    image = np.empty((max(1, round(height / scale)), max(1, round(width / scale)), 3), np.uint8)

    def fill(corner: tuple[int, int]) -> None:
        row, column = corner
        part = image[row : row + window, column : column + window]
        size = part.shape[1] * shrink, part.shape[0] * shrink
        pixels = plane.region(x + column * shrink, y + row * shrink, size, slide.background, _DAMAGED)
        part[:] = np.asarray(PIL.Image.fromarray(pixels).reduce(shrink))

    list(each(fill, product(range(0, image.shape[0], window), range(0, image.shape[1], window))))
    return Overview(image, (x * plane.downsample, y * plane.downsample), scale)


def _ends(channels: Array) -> tuple[Array, Array]:
    """Each pixel's least and greatest channel. NumPy is slow along so short an axis."""
    red, green, blue = np.moveaxis(channels, -1, 0)
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def _unlike_glass(image: Image, scanned: Array) -> Array:
    """No threshold is fitted, so faint tissue beside dark, a full slide and a blank one come out right."""
    rim = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]).astype(np.int16)
    rim = rim[(rim.min(axis=1) >= 180) & (np.ptp(rim, axis=1) <= 25)]
    glass = np.median(rim, axis=0) if len(rim) else np.full(3, 255)
    if len(rim) < sum(image.shape[:2]) / 2 or np.median(abs(rim - glass).max(axis=1)) > 3:
        glass = np.full(3, 255)  # the rim is tissue, or too uneven to tell
    least, most = _ends(glass.astype(np.int16) - image)
    is_tinted = (most - least >= _LEAST_TINT) & (most >= _LEAST_TINT)
    return scanned & (is_tinted | (most >= _LEAST_SHADE))


def _is_ink(image: Image) -> Array:
    """Black, green, blue and red marker, in colours that haematoxylin, eosin and DAB do not reach."""
    red, green, blue = np.moveaxis(image.astype(np.int16), -1, 0)
    least, most = _ends(image)
    is_black = (most < 25) | ((most < 90) & (most - least < 10))
    is_green = (green > red + 30) & (green > blue - 10)
    is_blue = (blue > red + 90) & (green >= red) & ((blue > 2.5 * red) | (blue > 210))
    is_red = (red > 150) & (red > 4 * green) & (red > 3.5 * blue)
    ink = is_black | is_green | is_blue | is_red
    if not ink.any():
        return ink
    # A stroke's blurred rim has other colours, so it goes too. A stray pixel takes nothing with it.
    return ink | (np.asarray(PIL.Image.fromarray(ink).convert("L").filter(ImageFilter.BoxBlur(2))) > 45)


def _above_otsu(image: Image, scanned: Array) -> Array:
    """Otsu's threshold on hue and on saturation: tissue is above both."""
    hue, saturation, _ = map(np.asarray, PIL.Image.fromarray(image).convert("HSV").split())
    coloured = scanned & (saturation > 0)  # grey has no hue
    above = saturation > max(otsu(saturation[scanned]), _LEAST_TINT)
    # Where glass has no hue of its own, a threshold on hue would part eosin from haematoxylin.
    # Hue is a circle: past eosin's red it starts again at 0, with blood and the brown of DAB.
    return scanned & above & ((hue > min(otsu(hue[coloured]), 150)) | (hue < _LAST_BROWN))


def otsu(values: Array) -> int:
    """The level, and all below it, whose parting from the rest has the most variance between the two."""
    counts = np.bincount(values, minlength=256).astype(float)
    below, mass = counts.cumsum(), (counts * np.arange(256)).cumsum()
    between = (mass * below[-1] - mass[-1] * below) ** 2 / np.maximum(below * (below[-1] - below), 1)
    return int(between.argmax())
