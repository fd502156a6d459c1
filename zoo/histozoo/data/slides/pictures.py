"""A slide's overview, with its tissue, its outlines or a model's confidence drawn over it."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFilter, ImageFont

from histozoo.api.contracts import Array, Image

if TYPE_CHECKING:  # they bring OpenSlide, which a sheet of patches does without
    from histozoo.data.slides.grid import Grid
    from histozoo.data.slides.tissue import Overview, Tissue

_SIDE_PX, _LEAST_PX, _CAPTION_PX = 1024, 512, 36
_OUTLINE, _TISSUE, _INK = (0, 200, 60), (0, 110, 255), (255, 150, 0)
# Dark to light, so that it reads without colour too: after matplotlib's inferno (CC0).
_HEAT = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])


@dataclass(frozen=True)
class Canvas:
    """A small overview, compressed, since a cohort keeps hundreds."""

    jpeg: bytes
    corner: tuple[float, float]
    scale: float

    @classmethod
    def of(cls, overview: Overview) -> Canvas:
        image = PIL.Image.fromarray(overview.image)
        zoom = np.clip(max(image.size), _LEAST_PX, _SIDE_PX) / max(image.size)
        size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
        small = image.resize(size, PIL.Image.Resampling.BILINEAR, reducing_gap=2)
        return cls(to_jpeg(small), overview.corner, overview.scale / zoom)

    def open(self) -> PIL.Image.Image:
        return PIL.Image.open(io.BytesIO(self.jpeg))

    def place(self, points: Array) -> Array:
        return (points - np.array(self.corner)) / self.scale


@dataclass(frozen=True)
class Tiled:
    grid: Grid
    canvas: Canvas
    preview: bytes | None
    """Of its tissue. A field has none."""
    lesion: Any
    """A shapely area, or None."""
    cells: Array
    corners: Array


def to_jpeg(image: PIL.Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return file.getvalue()


def preview(canvas: Canvas, grid: Grid, tissue: Tissue, lesion: Any = None) -> bytes:
    """What no patch reads is dimmed. Tissue is ringed in blue, ink in orange and a lesion in green."""
    image = canvas.open()
    unread = np.isnan(_spread(canvas, grid, tissue.corners, np.ones(len(tissue.corners))))
    image.paste((60, 60, 60), mask=PIL.Image.fromarray(unread.astype(np.uint8) * 90))
    for mask, colour in ((tissue.mask, _TISSUE), (tissue.ink, _INK)):
        if mask.any():
            fine = PIL.Image.fromarray(mask).convert("L").resize(image.size, PIL.Image.Resampling.BILINEAR)
            solid = fine.filter(ImageFilter.BoxBlur(2)).point(lambda level: 255 * (level > 110))
            image.paste(colour, mask=solid.filter(ImageFilter.FIND_EDGES))
    return to_jpeg(_outlined(image, canvas, lesion))


def heat_map(canvas: Canvas, grid: Grid, corners: Array, values: Array, lesion: Any) -> PIL.Image.Image:
    """Overlapping patches are averaged. Where there is no patch, the slide shows as it is."""
    image = tinted(np.asarray(canvas.open()), _spread(canvas, grid, corners, values))
    return _outlined(image, canvas, lesion)


def class_map(
    canvas: Canvas, grid: Grid, corners: Array, codes: Array, colours: Sequence[str]
) -> PIL.Image.Image:
    """Over the slide in grey. Where patches overlap, each colours its middle."""
    image, side = canvas.open().convert("L").convert("RGB"), np.minimum(grid.step, grid.extent)
    starts = corners + (grid.extent - side) / 2
    first = np.rint(canvas.place(starts)).astype(int)
    boxes = np.c_[first, np.maximum(first, np.rint(canvas.place(starts + side)).astype(int) - 1)]
    pen = ImageDraw.Draw(layer := image.copy())
    for box, code in zip(boxes.tolist(), codes.tolist(), strict=True):
        pen.rectangle(box, colours[code])
    return PIL.Image.blend(image, layer, 0.65)


def tinted(image: Image, values: Array) -> PIL.Image.Image:
    """`values`, from 0 to 1 or NaN, are stretched over the image."""
    picture = PIL.Image.fromarray(image)
    levels = PIL.Image.fromarray(np.rint(255 * np.nan_to_num(values)).astype(np.uint8))
    heat = levels.resize(picture.size, PIL.Image.Resampling.BILINEAR)
    heat.putpalette(_palette().tobytes())
    opacity = np.nan_to_num(90 + 80 * values).astype(np.uint8)
    known = PIL.Image.fromarray(opacity).resize(picture.size, PIL.Image.Resampling.BILINEAR)
    return PIL.Image.composite(heat.convert("RGB"), picture, known)


def overlaid(canvas: Canvas, grid: Grid, corners: Array, colours: PIL.Image.Image) -> PIL.Image.Image:
    """`colours` has a pixel for each cell, from the first of the corners to the last."""
    image, aside = canvas.open().convert("L").convert("RGB"), np.subtract(grid.extent, grid.step) / 2
    ends = np.array([corners.min(axis=0) + aside, corners.max(axis=0) + grid.extent - aside])
    first, last = np.rint(canvas.place(ends)).astype(int)
    size = tuple((last - first).clip(1).tolist())
    layer = colours.resize(size, PIL.Image.Resampling.NEAREST)
    image.paste(layer, tuple(first.tolist()), PIL.Image.new("L", size, 120))
    return image


def sheet(
    pictures: Sequence[tuple[PIL.Image.Image, str]],
    legend: str,
    across: int = 4,
    key: Mapping[str, str] | None = None,
    cell_px: int = 300,
) -> bytes:
    """Captioned pictures in rows, over the colour scale, or else over the `key` of names and colours."""
    font, pitch = ImageFont.load_default(13), cell_px + 8
    tall = round(cell_px * max(each.height / max(each.size) for each, _ in pictures)) + 8 + _CAPTION_PX
    down = -(-len(pictures) // across) * tall
    page = PIL.Image.new("RGB", (across * pitch + 8, down + 40), "white")
    pen = ImageDraw.Draw(page)
    for at, (picture, caption) in enumerate(pictures):
        left, top = 8 + at % across * pitch, 8 + at // across * tall
        zoom = cell_px / max(picture.size)
        size = max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))
        is_map = key and zoom > 1  # a pixel a block
        resample = PIL.Image.Resampling["NEAREST" if is_map else "BILINEAR"]
        page.paste(picture.resize(size, resample), (left, top + _CAPTION_PX))
        lines = [line[-cell_px * 44 // 300 :] for line in caption.splitlines()[-2:]]
        pen.text((left, top), "\n".join(lines), "black", font)
    left = 8
    for name, colour in (key or {}).items():
        pen.rectangle((left, down + 16, left + 12, down + 28), colour)
        pen.text((left + 16, down + 14), name, "black", font)
        left += 30 + round(font.getlength(name))
    if key is None:
        pen.text((left, down + 14), "0", "black", font)
        page.paste(PIL.Image.fromarray(_palette()[None]).resize((160, 12)), (22, down + 16))
        left, legend = 188, f"1   {legend}"
    pen.text((left, down + 14), legend, "black", font)
    return to_jpeg(page)


def _palette() -> Image:
    stops = np.linspace(0, 255, len(_HEAT))
    return np.stack([np.interp(np.arange(256), stops, channel) for channel in _HEAT.T], 1).astype(np.uint8)


def _spread(canvas: Canvas, grid: Grid, corners: Array, values: Array) -> Array:
    """For each pixel of the canvas, the mean of the patches over it, or NaN."""
    size = np.array(canvas.open().size)
    first = np.rint(canvas.place(corners)).astype(int).clip(0, size - 1)
    last = np.rint(canvas.place(corners + grid.extent)).astype(int).clip(first + 1, size)
    steps = np.zeros((2, size[1] + 1, size[0] + 1))
    for xs, ys, sign in ((first, first, 1), (last, first, -1), (first, last, -1), (last, last, 1)):
        np.add.at(steps[0], (ys[:, 1], xs[:, 0]), sign * values)
        np.add.at(steps[1], (ys[:, 1], xs[:, 0]), sign)
    total, counts = steps.cumsum(1).cumsum(2)[:, :-1, :-1]
    return np.divide(total, counts, out=np.full_like(total, np.nan), where=counts > 0).clip(0, 1)


def _outlined(image: PIL.Image.Image, canvas: Canvas, lesion: Any) -> PIL.Image.Image:
    if lesion is not None:
        import shapely

        pen = ImageDraw.Draw(image)
        for ring in shapely.get_rings(shapely.get_parts(lesion)):
            points = canvas.place(shapely.get_coordinates(ring))
            pen.line(points.ravel().tolist(), _OUTLINE, max(image.size) // 170)
    return image
