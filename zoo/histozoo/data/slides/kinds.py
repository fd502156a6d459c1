"""Telling slides from patches, without the slide libraries."""

import unicodedata
from collections.abc import Sequence
from enum import IntEnum

import PIL.Image

from histozoo.data.images import MAX_PIXELS, SUFFIXES

SLIDES = (
    *(".svs", ".mrxs", ".ndpi", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs", ".dcm"),
    *(".btf", ".tf8"),  # BigTIFF
)
OUTLINES = (".xml", ".geojson", ".json", ".geojson.gz", ".geojson.zip")
MASKS = (".png", ".tif", ".tiff", ".bmp", ".gif", ".jpg", ".jpeg")
_TILE_WIDTH_TAG = 322
_LARGEST_PATCH_PX = 1024
Bounds = tuple[int, int, int, int]
"""The left, top, width and height of what was scanned."""


class Kind(IntEnum):
    """From the least like a slide to the most. A reader says from which kind on it takes files for slides."""

    OTHER = 0
    SMALL = 1
    LARGE = 2
    TILED = 3
    SLIDE = 4
    """A scanner's format, or a TIFF too large for a patch."""


def folded(name: str) -> str:
    """For comparing names. macOS writes an accent apart from its letter."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def kind_of(path: str) -> Kind:
    if not path.lower().endswith(SUFFIXES):
        return Kind.SLIDE if path.lower().endswith(SLIDES) else Kind.OTHER
    is_tiff = path.lower().endswith((".tif", ".tiff"))
    try:
        with PIL.Image.open(path) as image:
            if is_tiff and image.width * image.height > MAX_PIXELS:
                return Kind.SLIDE
            if _TILE_WIDTH_TAG in getattr(image, "tag_v2", ()):
                return Kind.TILED
            return Kind.LARGE if max(image.size) > _LARGEST_PATCH_PX else Kind.SMALL
    except PIL.Image.DecompressionBombError:
        return Kind.SLIDE if is_tiff else Kind.LARGE
    except Exception:  # whichever reader gets it will say what is wrong
        return Kind.TILED if is_tiff else Kind.SMALL


def are_slides(paths: Sequence[str], least: Kind) -> bool:
    """Judged by some of the files. Each slide may come with a few small pictures."""
    kinds = [kind_of(path) for path in paths[:: len(paths) // 24 + 1]]
    is_sure = 5 * sum(kind >= max(least, Kind.TILED) for kind in kinds) >= len(kinds)
    return bool(kinds) and (
        least <= Kind.SMALL or is_sure or 2 * sum(kind >= least for kind in kinds) >= len(kinds)
    )
