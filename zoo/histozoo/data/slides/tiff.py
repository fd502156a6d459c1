"""The tiles or strips of a TIFF, decoded directly.

This reads what OpenSlide refuses, such as OME-TIFF. Where both can read a file, it gives OpenSlide's
pixels in a third of the time, and notices corrupt tiles that OpenSlide lets through.
"""

import logging
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import simplejpeg
import tifffile

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.data.images import MAX_PIXELS, to_rgb
from histozoo.data.slides.planes import Plane

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # our errors say what matters of its warnings
_JPEG, _GREY, _RGB, _PALETTE, _YCBCR = 7, 1, 2, 3, 6
_PLAIN_CODECS = (1, 5, _JPEG, 8, 32946, 50000)  # none, LZW, JPEG, two numbers for deflate, and Zstandard
# Aperio stores RGB in JPEG tiles that do not say so. This marker does.
_ADOBE_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_ASIDE = re.compile("label|macro|thumbnail|overview", re.IGNORECASE)
_MICRONS = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS |= dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00B5m"), 1)
_MICRONS_BY_TAG = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}


@dataclass(frozen=True)
class TiffLevel:
    path: str
    pages: Sequence[Any]
    """One, or one for each of red, green and blue."""

    def __post_init__(self) -> None:
        if self.block_px[0] * self.block_px[1] > MAX_PIXELS:
            raise InputError(f"one strip of over {MAX_PIXELS:,} pixels. Save it as a tiled TIFF")
        _ = self.page.decode, self.palette  # built on first use, from the file, which is closed by then

    @property
    def page(self) -> Any:
        return self.pages[0].keyframe

    @property
    def size(self) -> tuple[int, int]:
        return self.page.imagewidth, self.page.imagelength

    @property
    def block_px(self) -> tuple[int, int]:
        page = self.page
        return (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)

    @cached_property
    def palette(self) -> Array | None:
        """(indices, 3). It should have 16 bits, but some programs write 8."""
        if self.page.photometric != _PALETTE:
            return None
        colours = self.page.colormap.T
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)

    @property
    def is_rgb(self) -> bool:
        """In 8 bits, with a pixel's three channels side by side."""
        page = self.page
        is_colour = page.photometric == _RGB or (page.photometric, page.compression) == (_YCBCR, _JPEG)
        return is_colour and page.shaped[-1] == 3 and page.bitspersample == 8

    @property
    def is_colour_jpeg(self) -> bool:
        return self.is_rgb and self.page.compression == _JPEG

    def values(self, column: int, row: int, shrink: int = 1) -> Array | None:
        """One block as stored: (height, width, channels). Only JPEG tiles can shrink."""
        (width, height), (across, down) = self.size, self.block_px
        n_columns, n_rows = -(-width // across), -(-height // down)
        if not (0 <= column < n_columns and 0 <= row < n_rows):
            return None
        numbers = [(plane * n_rows + row) * n_columns + column for plane in range(self.page.shaped[0])]
        parts = [self._segment(page, number, shrink) for page in self.pages for number in numbers]
        if any(part is None for part in parts):
            return None
        block = np.concatenate(parts, axis=2) if parts[1:] else parts[0]
        if self.page.photometric == _RGB and self.page.extrasamples == (0,):  # padding, and no alpha
            block = block[..., :3]
        return block[: -((row * down - height) // shrink), : -((column * across - width) // shrink)]

    def plane(self, key: Hashable, downsample: float) -> Plane:
        small = self.values if self.is_colour_jpeg and self.page.is_tiled else None
        return Plane(key, downsample, self.block_px, self._pixels, small)

    def _pixels(self, column: int, row: int) -> Image | None:
        if (block := self.values(column, row)) is None:
            return None
        if self.palette is not None:
            block = self.palette[block[..., 0]]
        if block.dtype == np.uint16:
            block = (block >> 8).astype(np.uint8)
        if block.shape[2] == 3:
            return block
        return to_rgb(PIL.Image.fromarray(block[..., 0] if block.shape[2] == 1 else block))

    def _segment(self, page: Any, number: int, shrink: int) -> Any:
        if not (length := page.databytecounts[number]):
            return None
        with open(self.path, "rb", buffering=0) as file:  # so that hundreds of slides hold no descriptors
            file.seek(page.dataoffsets[number])
            data = file.read(length)
        if not self.is_colour_jpeg:
            return self.page.decode(data, number, jpegtables=page.jpegtables)[0][0]
        # tifffile's decoder would return a corrupt tile as grey or noise, without a word.
        start = data[:2] + _ADOBE_RGB * (self.page.photometric == _RGB) + (page.jpegtables or b"")[2:-2]
        width, height = (side // shrink if shrink > 1 else 0 for side in self.block_px)
        return simplejpeg.decode_jpeg(start + data[2:], min_width=width, min_height=height, strict=True)


def is_tiff(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_levels(path: str) -> tuple[list[TiffLevel], tuple[float, float] | None]:
    """The pyramid of the largest image in the file, and the µm/px that the file states."""
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise InputError("the file is cut short. Copy it again")
        at, series = max(enumerate(file.series), key=lambda pair: pair[1].size)
        if sum(each.size > series.size / 3 for each in file.series if not _ASIDE.search(each.name)) > 1:
            raise InputError("it holds several images or scenes. Save each as a file of its own")
        sizes = dict(zip(series.axes, series.shape, strict=True))
        if len(series.pages) != 1 and sizes.get("C") != len(series.pages):
            raise InputError("a stack of several pages or focal planes. Save one of them as an RGB image")
        if any(page is None or page.parent is not file for page in series.pages):
            raise InputError("its pixels lie in other files. Save it as one file")
        levels = [TiffLevel(path, list(level.pages)) for level in series.levels]
        by_ome = _mpp_by_ome(file.ome_metadata, at) if file.ome_metadata else None
        return levels, by_ome or _mpp_by_tag(levels[0].page, (file.imagej_metadata or {}).get("unit"))


def check_brightfield(level: TiffLevel) -> None:
    page, channels = level.page, len(level.pages) * level.page.samplesperpixel
    if page.dtype not in (np.uint8, np.uint16) or page.bitspersample not in (8, 16):
        raise InputError("its pixels have no known range. Save it as 8 or 16 bits, unsigned")
    is_known = page.photometric in (_GREY, _RGB, _PALETTE) or page.compression == _JPEG
    if not is_known or channels not in ((3, 4) if page.photometric == _RGB else (1, 3)):
        raise InputError(f"its {channels} channels are not red, green and blue. Save it as an RGB image")


def plain_levels(path: str) -> dict[tuple[int, int], TiffLevel]:
    """By size: the pages of RGB tiles, in JPEG or a lossless codec."""
    with tifffile.TiffFile(path) as file:
        pages = [page for page in file.pages if page.keyframe.is_tiled]
        # Where an Aperio scanner dropped a tile, OpenSlide draws the coarser levels anew from the finer.
        if file.is_svs and not all(all(page.databytecounts) for page in pages):
            pages = pages[:1]
        levels = [TiffLevel(path, [page]) for page in reversed(pages)]
    return {level.size: level for level in levels if level.is_rgb and level.page.compression in _PLAIN_CODECS}


def _mpp_by_ome(xml: str, image: int) -> tuple[float, float] | None:
    about = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[image].attrib
    sides = [
        float(about[name]) * _MICRONS.get(about.get(f"{name}Unit", "µm"), 0)
        for name in ("PhysicalSizeX", "PhysicalSizeY")
        if name in about
    ]
    return (sides[0], sides[-1]) if sides else None


def _mpp_by_tag(page: Any, unit: str | None) -> tuple[float, float] | None:
    microns = _MICRONS.get(unit or "") or _MICRONS_BY_TAG.get(page.resolutionunit)
    if not microns or "XResolution" not in page.tags or not all(page.resolution):
        return None
    return microns / page.resolution[0], microns / page.resolution[1]


def needs_tifffile(path: str) -> bool:
    """OpenSlide opens some of these, but misses their scale, their pyramid, or all pages but one."""
    with tifffile.TiffFile(path) as file:
        page, *others = file.pages[:2]
        is_odd = page.bitspersample != 8 or page.samplesperpixel == 4
        return bool(file.is_ome or page.subifds or is_odd or any(each.shape == page.shape for each in others))
