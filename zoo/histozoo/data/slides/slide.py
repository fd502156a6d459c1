"""Opening a slide of any format. Handles are shared, bounded in number, and never leave their process."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import openslide
import PIL.Image
from cachetools import LRUCache, cached

from histozoo.api.contracts import Image
from histozoo.api.errors import InputError, describe
from histozoo.data.images import MAX_PIXELS, read_image
from histozoo.data.slides import tiff
from histozoo.data.slides.kinds import Bounds
from histozoo.data.slides.planes import WHITE, Colour, Damaged, Plane, flat_plane

MAX_HANDLES, MAX_SIDE_PX = 64, 2_000_000
_SHARED_CACHE_BYTES = 64 << 20
_BLOCK_PX = 256
# Formats whose tiles are their pixels as they stand, with no overlaps or offsets to apply.
_PLAIN_TIFFS = ("aperio", "generic-tiff")
_FINEST_MPP = 0.05
_COARSEST_BY_TAG = 12  # µm/px. Past this, a resolution tag is a printer's dots an inch


@dataclass(frozen=True)
class Slide:
    size: tuple[int, int]
    bounds: Bounds
    planes: Sequence[Plane]
    stated_mpp: tuple[float, float] | None
    coarsest_mpp: float
    """That this kind of file could truly mean."""
    background: Colour = WHITE
    read_region: Callable[[int, int, int, tuple[int, int]], Image] | None = None
    """OpenSlide's own, from a level-0 corner, a level and a size. It can start between a level's pixels."""

    def __post_init__(self) -> None:
        if max(self.size) > MAX_SIDE_PX:
            raise InputError(f"a side of {max(self.size):,} px is over the limit of {MAX_SIDE_PX:,}")

    @property
    def mpp(self) -> tuple[float, float] | None:
        """The stated one, if it can be true."""
        is_true = all(_FINEST_MPP <= each <= self.coarsest_mpp for each in self.stated_mpp or ())
        return self.stated_mpp if is_true else None


def files_of(path: str) -> list[str]:
    """MIRAX keeps its pixels in a folder beside the file."""
    return [path, *map(str, sorted(Path(path).with_suffix("").glob("*.dat")) if _is_mirax(path) else [])]


def stamp(path: str) -> tuple[int, ...]:
    """Changes when the slide does."""
    stats = list(map(os.stat, files_of(path)))
    return tuple(n for each in stats for n in (each.st_size, each.st_ino, each.st_mtime_ns, each.st_ctime_ns))


@cached(LRUCache(MAX_HANDLES), key=lambda *given: (*given, os.getpid()), condition=threading.Condition())
def open_slide(path: str, stamp: tuple[int, ...]) -> Slide:
    """Its errors leave it to the caller to name the file."""
    try:
        vendor = openslide.OpenSlide.detect_format(path)
        if _is_mirax(path) and not vendor:  # the file alone is a small JPEG, which would open as one
            raise InputError(f"its pixels belong in a folder {Path(path).stem}/ beside it. Copy that too")
        if vendor and not (vendor == "generic-tiff" and tiff.needs_tifffile(path)):
            return _with_openslide(path, (path, stamp), vendor)
        return _without_openslide(path, (path, stamp))
    except InputError as error:
        raise InputError(str(error).removeprefix(f"{path}: ")) from None
    except Exception as error:  # each format's library has types of its own
        raise InputError(f"cannot be opened as a slide, and may be cut short ({describe(error)})") from None


def _is_mirax(path: str) -> bool:
    return path.lower().endswith(".mrxs")


@cache
def _shared_cache(process: int) -> Any:
    return openslide.OpenSlideCache(_SHARED_CACHE_BYTES)


class _Handle:
    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.Lock()
        self.slide = self._open()
        colour = tuple(bytes.fromhex(self.slide.properties.get("openslide.background-color", "ffffff")))
        self.background: Colour = (colour[0], colour[1], colour[2]) if min(colour) >= 200 else WHITE

    def _open(self) -> Any:
        slide = openslide.OpenSlide(self._path)
        slide.set_cache(_shared_cache(os.getpid()))
        return slide

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image:
        try:
            image = self.slide.read_region((x, y), level, size)
        except openslide.OpenSlideError:
            # One bad tile fails every later call on a handle, other threads' too. Only a handle that
            # nothing else has used can tell whether this very area is at fault.
            with self._lock:
                fresh = self._open()
                try:
                    image = fresh.read_region((x, y), level, size)
                except openslide.OpenSlideError as error:
                    fresh = self._open()
                    raise Damaged(str(error)) from None
                finally:
                    self.slide = fresh
        if image.getextrema()[3][0] < 255:
            image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", size, self.background), image)
        return np.asarray(image.convert("RGB"))


def _with_openslide(path: str, key: Any, vendor: str) -> Slide:
    handle, direct = _Handle(path), {}
    about, size = dict(handle.slide.properties), handle.slide.dimensions
    if vendor in _PLAIN_TIFFS:
        with suppress(Exception):  # it is only the quicker way
            direct = tiff.plain_levels(path)

    def block(level: int, scale: float, block_px: tuple[int, int], column: int, row: int) -> Image:
        x, y = round(column * block_px[0] * scale), round(row * block_px[1] * scale)
        return handle.read(x, y, level, block_px)

    planes = []
    for level, scale in enumerate(handle.slide.level_downsamples):
        if own := direct.get(handle.slide.level_dimensions[level]):
            planes.append(own.plane((key, level), scale))
            continue
        across, down = (int(about.get(f"openslide.level[{level}].tile-{n}", 0)) for n in ("width", "height"))
        is_handy = min(across, down) >= 64 and across * down <= 2048**2
        block_px = (across, down) if is_handy else (_BLOCK_PX, _BLOCK_PX)
        planes.append(Plane((key, level), scale, block_px, partial(block, level, scale, block_px)))
    # A plain TIFF with gaps has had bounds only since OpenSlide 4.0.1, so outlines do not count from them.
    scanned, coarsest = ({}, _COARSEST_BY_TAG) if vendor == "generic-tiff" else (about, 100)
    whole = zip(("x", "y", "width", "height"), (0, 0, *size), strict=True)
    left, top, width, height = (int(scanned.get(f"openslide.bounds-{name}", own)) for name, own in whole)
    x, y = (float(about.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
    stated = (x, y) if x and y else None
    return Slide(size, (left, top, width, height), planes, stated, coarsest, handle.background, handle.read)


def _without_openslide(path: str, key: Any) -> Slide:
    stated = None
    if tiff.is_tiff(path):
        levels, stated = tiff.read_levels(path)
        size = levels[0].size
        if tiff.needs_tifffile(path) or levels[0].page.is_tiled or size[0] * size[1] > MAX_PIXELS:
            tiff.check_brightfield(levels[0])
            planes = [each.plane((key, at), _downsample(size, each.size)) for at, each in enumerate(levels)]
            return Slide(size, (0, 0, *size), planes, stated, _COARSEST_BY_TAG)
    else:
        stated = _mpp_by_dpi(path)
    flat = flat_plane(key, partial(read_image, path))
    return Slide(flat.block_px, (0, 0, *flat.block_px), [flat], stated, _COARSEST_BY_TAG)


def _mpp_by_dpi(path: str) -> tuple[float, float] | None:
    with suppress(Exception), PIL.Image.open(path) as image:  # reading it will say what is wrong
        across, down = image.info["dpi"]
        return 25_400 / across, 25_400 / down
    return None


def _downsample(whole: tuple[int, int], level: tuple[int, int]) -> float:
    """A whole number if the level's size is only rounded from one."""
    ratio = max(whole) / max(level)
    return round(ratio) if abs(max(whole) / round(ratio) - max(level)) < 1 else ratio
