"""The class of each block of a field, from a mask or from named outlines."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import ImageColor

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.data.slides.kinds import MASKS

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
        usual = {
            _key("#{:02x}{:02x}{:02x}".format(*ImageColor.getrgb(own))): name for name, own in colours.items()
        }
        return cls(given, usual, {name.casefold() for name in thin})

    def labels(self, path: str, grid: Any, cells: Array, corners: Array) -> Array:
        """What covers most of each block."""
        is_mask = path.lower().endswith(MASKS)
        values, shares = (self._of_mask if is_mask else _of_outlines)(path, grid, cells, corners)
        names = [
            self.given.get(_key(own), self.usual.get(own, "" if is_mask and own == "0" else own))
            for own in values
        ]
        best = shares.argmax(axis=0)
        for at in (at for at, name in enumerate(names) if name.casefold() in self.thin):
            best[shares[at] >= _LEAST_THIN] = at
        used = [values[at] for at in np.unique(best)]
        if is_mask and self.given and (odd := [own for own in used if own not in {"0", *self.given}]):
            raise InputError(
                f"{path} has the value {some(odd)}, which --mask-classes does not name. "
                f"For no label, add {odd[0]}= to it"
            )
        return np.array(names, dtype=object)[best]

    def _read(self, path: str) -> tuple[Array, tuple[int, int]]:
        """A palette's indices count only where the user names those, since saving may renumber them."""
        from histozoo.data.slides import masks

        (indices, size), shown = masks.read_values(path), masks.palette_of(path)
        if shown is None:
            return indices, size
        colours = {at: int(shown[at]) for at in np.flatnonzero(np.bincount(indices.ravel())).tolist()}
        if not self.given or any(masks.name_of(own) in self.given for own in colours.values() if own):
            return shown[indices], size
        for at in (at for at, own in colours.items() if self._palette.setdefault(at, own) != own):
            raise InputError(
                f"its palette gives index {at} another colour than other masks do. In --mask-classes, "
                f"name the colours, such as {masks.name_of(colours[at])}"
            )
        return indices, size

    def _of_mask(self, path: str, grid: Any, cells: Array, corners: Array) -> tuple[list[str], Array]:
        """The values, and (values, blocks) shares."""
        from histozoo.data.slides import masks

        if path.lower().endswith((".jpg", ".jpeg")):
            raise InputError(f"{path}: JPEG blurs a mask's values. Save it as PNG")
        with masks.naming(path):
            pixels, size = self._read(path)
            if size == tuple(cells.max(axis=0) + 1):  # a pixel a block
                first, last = cells, cells + 1
            elif (
                size == pixels.shape[::-1] == tuple(corners.max(axis=0) + grid.patch_px)
            ):  # cropped to the blocks
                first, last = corners, corners + grid.patch_px
            else:
                scale = np.divide(
                    pixels.shape[::-1], masks.frame_of(size, grid.slide.size, grid.slide.bounds)[2:]
                )
                first = np.rint(corners * scale).astype(int).clip(max=np.subtract(pixels.shape[::-1], 1))
                last = np.rint((corners + grid.extent) * scale).astype(int).clip(first + 1)
            found = [
                np.unique(pixels[top:bottom, left:right], return_counts=True)
                for left, top, right, bottom in np.c_[first, last].tolist()
            ]
            if np.median([counts.max() / counts.sum() for _, counts in found]) < _LEAST_COMMONEST:
                raise InputError("it is too speckled to be a mask. Is it a picture of the field?")
        # Smoothed edges leave many values, each on a few pixels.
        values = np.unique(
            np.concatenate([own[n >= min(_LEAST_THIN * n.sum(), n.max())] for own, n in found])
        )
        shares = np.zeros((len(values), len(found)), np.float32)
        for at, (own, counts) in enumerate(found):
            kept = counts >= min(_LEAST_THIN * counts.sum(), counts.max())
            shares[np.searchsorted(values, own[kept]), at] = counts[kept] / counts.sum()
        return list(map(masks.name_of, values.tolist())), shares


def _of_outlines(path: str, grid: Any, cells: Array, corners: Array) -> tuple[list[str], Array]:
    """The first value is what no outline covers. An outline within another is cut out of that."""
    import shapely

    from histozoo.data.slides.lesions import covered
    from histozoo.data.slides.outlines import read_outlines

    areas: dict[str, list[Any]] = {}
    taken = shapely.Polygon()
    for outline in sorted(
        read_outlines(path, grid.slide.size, grid.slide.bounds, tiles=True), key=lambda each: each.area.area
    ):
        if not (name := (outline.name or outline.title).strip()):
            raise InputError(f"{path}: an outline has no class. Give it one, or delete it")
        areas.setdefault("" if name.casefold() in ("ignore", "ignore*") else name, []).append(
            outline.area - taken
        )
        taken |= outline.area
    shares = [covered(shapely.union_all(own), corners, grid.extent) for own in areas.values()]
    return ["", *areas], np.array([np.ones(len(corners)) - sum(shares), *shares])


def _key(value: str) -> str:
    """As a mask's reader names it: a grey by its level, and another colour as #rrggbb."""
    value = value.strip().casefold()
    if not value.startswith("#"):
        return value
    try:
        red, green, blue = ImageColor.getrgb(value)[:3]
    except ValueError:
        raise InputError(f"--mask-classes: {value!r} is no colour. Write it as #00ff00.") from None
    return str(red) if red == green == blue else f"#{red:02x}{green:02x}{blue:02x}"
