"""A mask at any scale, as one area for each of its values."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any

import numpy as np
import PIL.Image
import shapely

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, describe
from histozoo.data.slides import tiff

_MOST_PIXELS = 150_000_000
_COLOURED = 1 << 24  # above every grey
_MOST_RUNS = 500_000
_MOST_VALUES = 16  # with more, the values between the ends are blur or compression noise


def read_mask(path: str, size: tuple[int, int], bounds: tuple[int, int, int, int]) -> dict[str, Any]:
    """By value. A mask of one value beside black gives that area no name."""
    values, whole = read_values(path)
    frame = frame_of(whole, size, bounds)
    found = np.unique(values[:, 1:][values[:, 1:] != values[:, :-1]]).tolist()
    found = sorted({*found, *np.unique(values[:, 0]).tolist()})
    if len(found) > _MOST_VALUES or path.lower().endswith((".jpg", ".jpeg")):
        if values.dtype == np.uint32:  # colours, by their brightest channel
            values = np.maximum.reduce([values >> shift & 255 for shift in (0, 8, 16)])
        values = (values > max(values.max() / 2, 8 * (values.dtype.kind != "f"))).astype(np.uint8)
        found = [0, 1]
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
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}.") from None
    except Exception as error:  # parsers and shapely have types of their own
        raise InputError(f"{path}: cannot be read as outlines ({describe(error)}).") from None


def read_values(path: str) -> tuple[Array, tuple[int, int]]:
    """With the file's size, as they may be fewer. A palette gives its indices."""
    return _from_tiff(path) if tiff.is_tiff(path) else _from_pillow(path)


def palette_of(path: str) -> Array | None:
    """The value that each index shows as."""
    with suppress(OSError, PIL.Image.DecompressionBombError), PIL.Image.open(path) as image:
        if image.mode == "P":
            swatch = image.resize((256, 1))
            swatch.putdata(range(256))
            return _one_channel(np.asarray(swatch.convert("RGBA")))[0]
    return None


def frame_of(
    mask: tuple[int, int], size: tuple[int, int], bounds: tuple[int, int, int, int]
) -> tuple[int, ...]:
    """What a mask of this size covers: the whole slide, or what was scanned."""
    for frame in ((0, 0, *size), bounds):
        if _has_shape(mask, frame[2:]):
            return frame
    raise InputError(
        "a mask of {:,} by {:,} px does not have the shape of its slide, {:,} by {:,}".format(*mask, *size)
    )


def name_of(value: float) -> str:
    return f"#{int(value) - _COLOURED:06x}" if value >= _COLOURED else f"{value:g}"


def _has_shape(mask: tuple[int, int], slide: tuple[int, ...]) -> bool:
    """Give or take the rounding of its sides."""
    return abs(mask[0] * slide[1] - mask[1] * slide[0]) <= sum(slide) + 0.005 * mask[0] * slide[1]


def _from_pillow(path: str) -> tuple[Array, tuple[int, int]]:
    with PIL.Image.open(path, formats=("PNG", "JPEG", "BMP", "GIF")) as image:
        if image.width * image.height > _MOST_PIXELS:
            raise InputError(
                f"over the limit of {_MOST_PIXELS:,} pixels. Shrink it, or save it as a tiled TIFF"
            )
        return _one_channel(np.atleast_3d(np.asarray(image))), image.size


def _from_tiff(path: str) -> tuple[Array, tuple[int, int]]:
    """A large one is read at a coarser level, or at every so many pixels."""
    levels = tiff.read_levels(path)[0]
    level = next((each for each in levels if np.prod(each.size) <= _MOST_PIXELS), levels[-1])
    (width, height), (across, down) = level.size, level.block_px
    step = int(np.ceil((width * height / _MOST_PIXELS) ** 0.5))
    values = None
    for top, left in product(range(0, height, down), range(0, width, across)):
        if (block := level.values(left // across, top // down)) is not None:
            part = _one_channel(block[-top % step :: step, -left % step :: step])
            values = (
                np.zeros((-(-height // step), -(-width // step)), part.dtype) if values is None else values
            )
            values[-(-top // step) :, -(-left // step) :][: part.shape[0], : part.shape[1]] = part
    return np.zeros((1, 1)) if values is None else values, levels[0].size


def _one_channel(pixels: Array) -> Array:
    """Grey keeps its value, and each other colour gets one of its own. What is transparent is 0."""
    if pixels.dtype == bool:
        pixels = pixels != 0  # Pillow's true is 255
    colours = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1]
    values = colours[..., 0]
    if colours.shape[2] == 3:
        red, green, blue = np.moveaxis(colours.astype(np.uint32), -1, 0)
        values = np.where((red == green) & (red == blue), red, _COLOURED | red << 16 | green << 8 | blue)
    return values * (pixels[..., -1] > 0) if pixels.shape[2] in (2, 4) else values


def _area(inside: Array) -> Any:
    rows, columns = np.nonzero(np.diff(inside, axis=1, prepend=False, append=False))
    if len(rows) > 2 * _MOST_RUNS:
        raise InputError("it is too speckled to be a mask. Is it a picture of the slide?")
    boxes = shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)
    return shapely.union_all(boxes).simplify(0)
