"""A mask at any scale, as one area for each of its values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import PIL.Image
import shapely
from PIL import ImageOps

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, describe
from histozoo.data.slides import tiff
from histozoo.data.slides.kinds import Bounds

MAX_PIXELS = 150_000_000
_COLOURED = 1 << 24  # above every grey
_MOST_RUNS = 500_000
_MOST_VALUES = 16  # with more, the values between the ends are blur or compression noise


@dataclass(frozen=True)
class Mask:
    values: Array
    """For a palette, its indices."""
    size: tuple[int, int]
    """The file's. A vast one gives fewer values."""
    palette: Array | None = None
    """The value that each index shows as."""


def read_mask(path: str, size: tuple[int, int], bounds: Bounds) -> dict[str, Any]:
    """By value. A mask of one value beside black gives that area no name."""
    mask = open_mask(path)
    frame, values, found = frame_of(mask.size, size, bounds), mask.values, distinct(mask.values)
    # Index 0 is the background, whatever its colour, unless saving has moved black elsewhere.
    if mask.palette is not None and mask.palette[0] and not mask.palette[found].all():
        found = distinct(values := mask.palette[values])
    if len(found) > _MOST_VALUES or path.lower().endswith((".jpg", ".jpeg")):
        found = distinct(values := _sharpened(values))
    marked = [value for value in found if value]
    rim = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    if 0 in found and len(marked) == 1 and (rim != 0).mean() > 0.9:  # black on white, or a vast lesion
        marked = found
    scale = np.divide(frame[2:], values.shape[::-1])
    return {
        name_of(value) if marked[1:] else "": shapely.transform(
            _area(values == value), lambda xy: xy * scale + frame[:2]
        )
        for value in marked
    }


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Whatever goes wrong with a file of outlines or a mask becomes an error that names it."""
    try:
        yield
    except Exception as error:  # parsers and shapely have types of their own
        match error:
            case InputError():
                why = str(error)
            case FileNotFoundError():
                why = "no such file"
            case PIL.Image.DecompressionBombError():
                why = f"over the limit of {MAX_PIXELS:,} pixels. Shrink it, or save it as a tiled TIFF"
            case KeyError():
                why = f"cannot be read as outlines, since {error} is missing"
            case _:
                why = f"cannot be read as outlines ({describe(error)})"
        raise InputError(f"{path}: {why}.") from None


def open_mask(path: str) -> Mask:
    return _from_tiff(path) if tiff.is_tiff(path) else _from_pillow(path)


def distinct(values: Array) -> list[Any]:
    """In order. It looks only where a value changes."""
    return np.union1d(values[:, 0], values[:, 1:][values[:, 1:] != values[:, :-1]]).tolist()


def frame_of(mask: tuple[int, int], size: tuple[int, int], bounds: Bounds) -> Bounds:
    """What a mask of this size covers, give or take rounding: the whole slide, or what was scanned."""
    for frame in ((0, 0, *size), bounds):
        width, height = frame[2:]
        if abs(mask[0] * height - mask[1] * width) <= width + height + 0.005 * mask[0] * height:
            return frame
    raise InputError(
        "a mask of {:,} by {:,} px does not have the shape of its slide, {:,} by {:,}".format(*mask, *size)
    )


def is_blended(greys: Array, lining: float) -> bool:
    """Whether more edges pass through other levels than jump over them. A true `lining` may lie between."""
    lead = 0
    for lines in (greys, greys.T):
        row, column = np.nonzero(lines[:, 1:] != lines[:, :-1])
        after = lines[row, column + 1]
        steps = after.astype(float) - lines[row, column]
        # From each step to the next: a short run, on the way up or down.
        is_ramp = (np.diff(row) == 0) & (np.diff(column) <= 4) & (steps[:-1] * steps[1:] > 0)
        is_jump = (abs(steps[1:-1]) > 1) & ~is_ramp[:-1] & ~is_ramp[1:]
        lead += int((is_ramp & (after[:-1] != lining)).sum() - is_jump.sum())
    return lead > 0


def name_of(value: float) -> str:
    return f"#{int(value) - _COLOURED:06x}" if value >= _COLOURED else f"{value:g}"


def _from_pillow(path: str) -> Mask:
    with PIL.Image.open(path, formats=("PNG", "JPEG", "BMP", "GIF")) as file:
        if file.width * file.height > MAX_PIXELS:
            raise PIL.Image.DecompressionBombError  # as Pillow does a little further on
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode == "P":
            swatch = file.resize((256, 1))
            swatch.putdata(range(256))
            return Mask(np.asarray(file), file.size, _one_channel(np.asarray(swatch.convert("RGBA")))[0])
        is_odd = file.mode == "CMYK" or (file.mode in ("L", "RGB") and file.has_transparency_data)
        return Mask(_one_channel(np.atleast_3d(file.convert("RGBA") if is_odd else file)), file.size)


def _from_tiff(path: str) -> Mask:
    """A large one is read at a coarser level, or at every so many pixels."""
    levels = tiff.read_levels(path)[0]
    level = next((each for each in levels if np.prod(each.size) <= MAX_PIXELS), levels[-1])
    (width, height), (across, down) = level.size, level.block_px
    step = int(np.ceil((width * height / MAX_PIXELS) ** 0.5))
    values = np.zeros((-(-height // step), -(-width // step)), bool)
    for top, left in product(range(0, height, down), range(0, width, across)):
        if (block := level.values(left // across, top // down)) is not None:
            part = _one_channel(block[-top % step :: step, -left % step :: step])
            values = values.astype(part.dtype, copy=False)
            values[-(-top // step) :, -(-left // step) :][: part.shape[0], : part.shape[1]] = part
    palette = None if level.palette is None else _one_channel(level.palette[None])[0]
    return Mask(values, levels[0].size, palette)


def _one_channel(pixels: Array) -> Array:
    """Grey keeps its value, and each other colour gets one of its own. What is transparent is 0."""
    if pixels.dtype == bool:
        pixels = (pixels != 0).view(np.uint8)  # Pillow's true is 255
    elif pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels)
    colours = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1]
    values = colours[..., 0]
    if colours.shape[2] == 3:
        red, green, blue = np.moveaxis(colours.astype(np.uint32), -1, 0)
        values = np.where((red == green) & (red == blue), red, _COLOURED | red << 16 | green << 8 | blue)
    return values * (pixels[..., -1] > 0) if pixels.shape[2] in (2, 4) else values


def _sharpened(values: Array) -> Array:
    """Blurred or noisy values as 0 and 1. Those that lie flat somewhere must all be of one class."""
    channels = [values >> shift & 255 for shift in (0, 8, 16)] if values.dtype == np.uint32 else [values]
    if channels[1:]:
        channels = [np.where(values < _COLOURED, channels[0], each).astype(np.uint8) for each in channels]
    light, noise = np.maximum.reduce(channels), 8 * (values.dtype.kind != "f")
    top, inner = light.max(), np.s_[2:-2:2, 2:-2:2]
    around = (values[:-4:2, 2:-2:2], values[4::2, 2:-2:2], values[2:-2:2, :-4:2], values[2:-2:2, 4::2])
    is_flat = np.all([light[inner] > top / 10, *(values[inner] == each for each in around)], axis=0)
    flat = [each[inner][is_flat] for each in channels]
    if is_flat.any() and max(np.ptp(np.percentile(each, [1, 99])) for each in flat) > max(top / 4, noise):
        raise InputError(
            f"it has several classes, and blurred edges or over {_MOST_VALUES} values. "
            "Save the lesions alone, white on black"
        )
    return (light > max(top / 2, noise)).astype(np.uint8)


def _area(inside: Array) -> Any:
    rows, columns = np.nonzero(np.diff(inside, axis=1, prepend=False, append=False))
    if len(rows) > 2 * _MOST_RUNS:
        raise InputError("it is too speckled to be a mask. Is it a picture of the slide?")
    boxes = shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)
    return shapely.union_all(boxes).simplify(0)
