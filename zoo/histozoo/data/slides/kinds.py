"""Telling slides from patches, without the slide libraries."""

from collections.abc import Sequence

import PIL.Image

from histozoo.data.images import MAX_PIXELS, SUFFIXES

SLIDES = (
    ".svs",
    ".mrxs",
    ".ndpi",
    ".scn",
    ".bif",
    ".vms",
    ".vmu",
    ".svslide",
    ".czi",
    ".dcm",
    ".btf",
    ".tf8",
)
OUTLINES = (".xml", ".geojson", ".json")
MASKS = (".png", ".tif", ".tiff", ".bmp", ".gif", ".jpg", ".jpeg")
_TILE_WIDTH_TAG = 322
_LARGEST_PATCH_PX = 1024


def any_slides(paths: Sequence[str], expected: bool) -> bool:
    """Judged by a few of the files."""
    return any(is_slide(path, expected) for path in paths[:: max(1, len(paths) // 5)])


def is_slide(path: str, expected: bool) -> bool:
    """An image that could be a patch is one, unless slides are `expected` and it is tiled or large."""
    if path.lower().endswith(SLIDES) or not path.lower().endswith(SUFFIXES):
        return path.lower().endswith(SLIDES)
    is_tiff = path.lower().endswith((".tif", ".tiff"))
    try:
        with PIL.Image.open(path) as image:
            is_tiled = _TILE_WIDTH_TAG in getattr(image, "tag_v2", ())
            if expected and (is_tiled or max(image.size) > _LARGEST_PATCH_PX):
                return True
            return is_tiff and image.width * image.height > MAX_PIXELS
    except PIL.Image.DecompressionBombError:
        return is_tiff
    except Exception:  # whichever reader gets it will say what is wrong
        return is_tiff and expected
