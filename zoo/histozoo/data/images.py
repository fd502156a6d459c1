"""Every picture becomes (height, width, 3) uint8 RGB here, by one rule."""

import io
import os
from pathlib import Path

import numpy as np
import PIL.Image
import xxhash
from PIL import ExifTags, ImageOps

from histozoo.api.contracts import Image
from histozoo.api.errors import InputError, describe

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".jp2", ".ppm")
MAX_PIXELS = 80_000_000
RULE_VERSION = 2  # raise it when a file would decode to other pixels: cached digests depend on it
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels for a flat image; save a slide as a tiled TIFF"
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000")


def read_image(path: str) -> Image:
    """Upright by its EXIF tag, alpha over white, 16 bits by the high byte, colour profile ignored."""
    try:
        # One read, not Pillow's many: each would hand the GIL over.
        source = io.BytesIO(Path(path).read_bytes()) if os.path.getsize(path) < 1 << 20 else path
        with PIL.Image.open(source, formats=_FORMATS) as image:
            _refuse_non_patch(image)
            if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                return to_rgb(ImageOps.exif_transpose(image))
            return to_rgb(image)
    except PIL.UnidentifiedImageError:
        raise InputError(f"{path}: not an image in a known format") from None
    except PIL.Image.DecompressionBombError:
        raise InputError(f"{path}: {_TOO_LARGE}") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except Exception as error:  # Pillow's decoders raise many types
        raise InputError(f"{path}: {describe(error)}") from None


def _refuse_non_patch(image: PIL.Image.Image) -> None:
    size = image.size
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{size[0]} by {size[1]} px is {_TOO_LARGE}")
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        image.seek(1)  # smaller pages are thumbnails or pyramid levels
        if image.size == size:
            raise InputError("a stack of several pages or channels; save it as one RGB image")
        image.seek(0)


def to_rgb(image: PIL.Image.Image) -> Image:
    if image.mode.startswith("I;16"):
        values = np.asarray(image)
        if 0 < values.max() < 256:
            raise InputError("16-bit pixels that are all below 256 would be black; save it as 8 bits")
        image = PIL.Image.fromarray((values >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise InputError("32-bit or signed pixels have no known range; save it as 8 or 16 bits, unsigned")
    if image.has_transparency_data:
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def resize(image: Image, size_px: int, interpolation: str) -> Image:
    """The whole patch to a square: nothing is cropped."""
    if image.shape[:2] == (size_px, size_px):
        return image
    resample = PIL.Image.Resampling[interpolation.upper()]
    return np.asarray(PIL.Image.fromarray(image).resize((size_px, size_px), resample))


def pixel_digest(image: Image) -> bytes:
    """Sixteen bytes that depend on the picture alone, not on its name or format."""
    return xxhash.xxh3_128_digest(np.ascontiguousarray(image).data, seed=image.shape[0])


def is_blank(image: Image) -> bool:
    """One colour, give or take compression noise."""
    return bool(np.ptp(image, axis=(0, 1)).max() <= 4)
