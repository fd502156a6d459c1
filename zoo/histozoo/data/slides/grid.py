"""Where a slide's patches lie, and how each is read at the wanted scale."""

from dataclasses import dataclass

import numpy as np
import PIL.Image

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.api.tiling import Tiling
from histozoo.data.slides.slide import Slide, open_slide, stamp

MAX_PATCHES = 20_000_000
_TOLERANCE = 0.02  # a scale this near to the wanted one, or to a whole multiple, is taken as that
_MOST_ENLARGEMENT = 4
_BAND_PX = 8192


@dataclass(frozen=True)
class Grid:
    """Plain numbers, so that it can go to another process."""

    path: str
    stamp: tuple[int, ...]
    level: int
    shrink: int
    """The level's blocks are made this many times smaller as they are decoded."""
    read_px: tuple[int, int]
    """A patch's size after that."""
    patch_px: int
    extent: tuple[float, float]
    """A patch's size at level 0."""
    step: tuple[float, float]
    slide_mpp: tuple[float, float] | None

    @property
    def slide(self) -> Slide:
        return open_slide(self.path, self.stamp)

    @property
    def mpp(self) -> float | None:
        """Of the patches."""
        return self.slide_mpp and round(self.slide_mpp[0] * self.extent[0] / self.patch_px, 5)

    def axes(self) -> tuple[Array, Array]:
        """The x of each column and the y of each row. The last ones may hang over the edge."""
        bounds, scale = self.slide.bounds, self.extent[0] / self.read_px[0]
        starts = np.floor(np.divide(bounds[:2], scale)) * scale
        room = (np.add(bounds[:2], bounds[2:]) - starts - self.extent).clip(0)
        counts = np.ceil(room / self.step - 1e-9) + 1
        if counts.prod() > MAX_PATCHES:
            raise InputError(f"over the limit of {MAX_PATCHES:,} patches. Check its scale and the stride")
        xs, ys = (np.rint(starts[at] + self.step[at] * np.arange(counts[at])).astype(int) for at in (0, 1))
        return xs, ys

    def reading_order(self, cells: Array) -> Array:
        """(column, row) pairs sorted down narrow bands, so that the blocks two rows share are still kept."""
        scale = self.extent[0] / self.read_px[0] / self.shrink
        bands = cells[:, 0] * self.step[0] // (_BAND_PX * scale)
        return cells[np.lexsort((cells[:, 0], cells[:, 1], bands))]

    def read(self, x: int, y: int) -> Image:
        """The patch with this corner. Raises `Damaged` if any of it cannot be decoded."""
        slide, (width, height), patch_px = self.slide, self.read_px, self.patch_px
        plane = slide.planes[self.level]
        if width == height == patch_px and self.shrink == 1 and slide.read_region and plane.downsample % 1:
            return slide.read_region(x, y, self.level, self.read_px)
        plane = plane.shrunk(self.shrink)
        corner = round(x / plane.downsample), round(y / plane.downsample)
        pixels = plane.region(*corner, self.read_px, slide.background)
        if width == height == patch_px:
            return pixels
        image = PIL.Image.fromarray(pixels)
        if width % patch_px == height % patch_px == 0:
            return np.asarray(image.reduce((width // patch_px, height // patch_px)))
        # Hamming's filter is the nearest in sharpness to the plain mean above.
        resample = PIL.Image.Resampling["HAMMING" if width > patch_px else "BICUBIC"]
        return np.asarray(image.resize((patch_px, patch_px), resample))


def lay_grid(path: str, tiling: Tiling, known_mpp: float | None = None) -> Grid:
    """`known_mpp` overrules the file. Errors leave it to the caller to name the file."""
    slide = open_slide(path, stamped := stamp(path))
    given = known_mpp or (None if slide.mpp else tiling.slide_mpp)
    own = (given, given) if given else slide.mpp
    level, factors = 0, np.ones(2)
    if tiling.mpp != "native":
        if not own:
            stated = slide.stated_mpp and f"its stated scale of {slide.stated_mpp[0]:.3g} µm/px is no slide's"
            why = stated or "it does not state its scale"
            raise InputError(f"{why}. Give its µm/px as --slide-mpp, or in an mpp column")
        wanted = tiling.mpp / np.array(own)  # level-0 pixels to one of a patch
        if wanted.min() * _MOST_ENLARGEMENT < 1 - _TOLERANCE:
            raise InputError(
                f"at {max(own):.3g} µm/px, it is too coarse for --mpp {tiling.mpp:g}. Raise --mpp"
            )
        scales = [plane.downsample for plane in slide.planes]
        level = sum(bool(scale <= wanted.min() / (1 - _TOLERANCE)) for scale in scales[1:])
        factors = wanted / scales[level]
        factors = np.where(abs(factors - factors.round()) <= _TOLERANCE * factors, factors.round(), factors)
    plane, shrink = slide.planes[level], max(1, int(factors[0]))
    shrink = shrink if (factors == shrink).all() and plane.divides(shrink) else 1
    scale = plane.downsample * shrink
    width, height = np.rint(factors / shrink * tiling.patch_px).clip(1).astype(int).tolist()
    if max(width, height) > 16_384:
        raise InputError(
            f"a patch would span {max(width, height):,} of its pixels. Check its scale and --mpp"
        )
    across, down = (np.array([width, height]) * scale * tiling.stride / tiling.patch_px).clip(1).tolist()
    extent = (width * scale, height * scale)
    return Grid(path, stamped, level, shrink, (width, height), tiling.patch_px, extent, (across, down), own)
