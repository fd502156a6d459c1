"""The class of each block of a field, from a mask or from named outlines."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ImageColor

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.data.slides.kinds import MASKS, folded

if TYPE_CHECKING:  # they bring OpenSlide and shapely, which patches do without
    from histozoo.data.slides.grid import Grid
    from histozoo.data.slides.masks import Mask

_LEAST_THIN = 0.02  # of a block: a line of two pixels across a hundred
_LEAST_COMMONEST = 0.2


@dataclass(frozen=True)
class Marking:
    given: Mapping[str, str] = field(default_factory=dict)
    """Classes by a mask's value or an outline's name, as the user gave them."""
    usual: Mapping[str, str] = field(default_factory=dict)
    """The suite's own classes, by their colours."""
    thin: Collection[str] = ()
    """Classes that are never trained on, such as a lining. They take every block that they run through."""
    _palette: dict[int, int] = field(default_factory=dict)
    """The colour of each index, in the masks so far."""

    @classmethod
    def of(cls, pairs: Sequence[str], colours: Mapping[str, str], thin: Sequence[str]) -> Marking:
        given: dict[str, str] = {}
        for pair in pairs:
            value, sign, name = pair.rpartition("=")
            if not (sign and value.strip()) or _key(value) in given:
                raise InputError(
                    f"--mask-classes takes each value once, as in 1=A,2=B,#00ff00=C, not {pair!r}."
                )
            given[_key(value)] = name.strip()
        usual = {_colour_key(own): name for name, own in colours.items()}
        return cls(given, usual, {name.casefold() for name in thin})

    def labels(self, path: str, grid: Grid, cells: Array, corners: Array) -> Array:
        """What covers most of each block."""
        is_mask = path.lower().endswith(MASKS)
        values, shares = (self._of_mask if is_mask else _of_outlines)(path, grid, cells, corners)
        names = [self._class_of(own, "" if is_mask and own == "0" else own) for own in values]
        classes = list(dict.fromkeys(names))
        sums = np.equal.outer(classes, names).astype(np.float32) @ shares  # several values may be one class
        best, used = sums.argmax(axis=0), shares.argmax(axis=0)
        for at in (at for at, name in enumerate(classes) if name.casefold() in self.thin):
            best[sums[at] >= _LEAST_THIN] = at
        unnamed = [values[at] for at in np.unique(used) if values[at] not in {"0", *self.given}]
        if is_mask and self.given and unnamed:
            raise InputError(
                f"{path} has the value {some(unnamed)}, which --mask-classes does not name. "
                f"For no label, add {unnamed[0]}= to it"
            )
        return np.array(classes, dtype=object)[best]

    def _class_of(self, value: str, otherwise: str) -> str:
        return self.given.get(_key(value), self.usual.get(value, otherwise))

    def _pixels(self, mask: Mask) -> Array:
        """A palette's indices count only where the user names those, since saving may renumber them."""
        from histozoo.data.slides.masks import distinct, name_of

        if mask.palette is None:
            return mask.values
        colours = {at: int(mask.palette[at]) for at in distinct(mask.values)}
        if not self.given or any(name_of(own) in self.given for own in colours.values() if own):
            return mask.palette[mask.values]
        for at in (at for at, own in colours.items() if self._palette.setdefault(at, own) != own):
            raise InputError(
                f"its palette gives index {at} another colour than other masks do. In --mask-classes, "
                f"name the colours, such as {name_of(colours[at])}"
            )
        return mask.values

    def _of_mask(self, path: str, grid: Grid, cells: Array, corners: Array) -> tuple[list[str], Array]:
        """The values, and (values, blocks) shares."""
        from histozoo.data.slides import masks

        with masks.naming(path):
            if path.lower().endswith((".jpg", ".jpeg")):
                raise InputError("JPEG blurs a mask's values. Save it as PNG")
            pixels = self._pixels(mask := masks.open_mask(path))
            size = pixels.shape[::-1]
            if mask.size == tuple(cells.max(axis=0) + 1):  # a pixel a block
                first, last = cells, cells + 1
            elif mask.size == size == tuple(corners.max(axis=0) + grid.patch_px):  # cropped to the blocks
                first, last = corners, corners + grid.patch_px
            else:
                scale = np.divide(size, masks.frame_of(mask.size, grid.slide.size, grid.slide.bounds)[2:])
                first = np.rint(corners * scale).astype(int).clip(max=np.subtract(size, 1))
                last = np.rint((corners + grid.extent) * scale).astype(int).clip(first + 1)
            found = [
                _commonest(pixels[top:bottom, left:right]) for left, top, right, bottom in np.c_[first, last]
            ]
            if np.median([own.max() for _, own in found]) < _LEAST_COMMONEST:
                raise InputError("it is too speckled to be a mask. Is it a picture of the field?")
            values = np.unique(np.concatenate([own for own, _ in found]))
            for value in values.tolist():
                name = self._class_of(grey := masks.name_of(value), grey)
                if name.casefold() in self.thin and grey[0] != "#" and masks.is_blended(pixels, value):
                    raise InputError(
                        f"its levels were blended, as in resizing, which puts {name} ({grey}) along the "
                        "edges of other classes. Resize it by nearest neighbour"
                    )
        shares = np.zeros((len(values), len(found)), np.float32)
        for at, (own, parts) in enumerate(found):
            shares[np.searchsorted(values, own), at] = parts
        return list(map(masks.name_of, values.tolist())), shares


def _commonest(block: Array) -> tuple[Array, Array]:
    """Values and their shares. Smoothed edges leave many others, each on a few pixels."""
    values, counts = np.unique(block, return_counts=True)
    is_kept = counts >= min(_LEAST_THIN * block.size, int(counts.max()))
    return values[is_kept], counts[is_kept] / block.size


def _of_outlines(path: str, grid: Grid, cells: Array, corners: Array) -> tuple[list[str], Array]:
    """The first value is what no outline covers. An outline within another is cut out of that."""
    import shapely

    from histozoo.data.slides.lesions import covered
    from histozoo.data.slides.outlines import read_outlines

    outlines = read_outlines(path, grid.slide.size, grid.slide.bounds, tiles=True)
    outlines.sort(key=lambda each: each.area.area)
    tree, areas = shapely.STRtree([each.area for each in outlines]), dict[str, list[Any]]()
    for at, outline in enumerate(outlines):
        if not (name := (outline.name or outline.title).strip()):
            raise InputError(f"{path}: an outline has no class. Give it one, or delete it")
        smaller = [outlines[other].area for other in tree.query(outline.area) if other < at]
        is_ignored = name.casefold() == "ignore" or name.endswith("*")  # as QuPath marks such classes
        areas.setdefault("" if is_ignored else name, []).append(outline.area - shapely.union_all(smaller))
    shares = [covered(shapely.union_all(own), corners, grid.extent) for own in areas.values()]
    return ["", *areas], np.array([np.ones(len(corners)) - sum(shares), *shares])


def _key(value: str) -> str:
    value = folded(value)
    return _colour_key(value) if value.startswith("#") else value


def _colour_key(colour: str) -> str:
    """As a mask's reader names it: a grey by its level, and another colour as #rrggbb."""
    try:
        red, green, blue = ImageColor.getrgb(colour)[:3]
    except ValueError:
        raise InputError(f"--mask-classes: {colour!r} is no colour. Write it as #00ff00.") from None
    return str(red) if red == green == blue else f"#{red:02x}{green:02x}{blue:02x}"
