"""What `embed` and `predict` are given, as slides and as sets of patches."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError, some
from histozoo.api.tiling import Tiling
from histozoo.data.files import digest, file_digest, printable
from histozoo.data.images import SUFFIXES
from histozoo.data.slides.grid import Grid, lay_grid
from histozoo.data.slides.kinds import Kind, are_slides
from histozoo.data.slides.layouts import find_slides
from histozoo.data.slides.pictures import Tiled
from histozoo.data.slides.planes import MOST_DAMAGE, Damaged
from histozoo.data.slides.slide import files_of, stamp
from histozoo.data.slides.tissue import tile
from histozoo.data.stacks import Stacks, place_of
from histozoo.data.walk import list_files

Least = Callable[[Sequence[str]], Kind]
"""From which kind on these files are slides."""
_RULES = 1  # raising it refuses every file that users have embedded, which a mend for rare files is not worth
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")


@dataclass(frozen=True)
class Listing:
    count: int
    reader: Callable[[int], Callable[[], Image]]
    """What it returns can go to another process, and raises `Damaged` for a patch that is lost."""
    name: Callable[[int], str]
    patch_pixels: int
    columns: dict[str, Array]
    """To store beside the features."""
    about: dict[str, Any] = field(default_factory=dict)
    tiled: Any = None
    """A `Tiled`, for a slide or a field."""

    def refuse_if_ruined(self, kept: Array) -> None:
        if self.count - len(kept) > MOST_DAMAGE * self.count:
            raise InputError("most of it cannot be decoded")

    def notes(self, kept: Array, n_unnormalised: int) -> list[str]:
        lost = np.setdiff1d(np.arange(self.count), kept)
        notes = [f"Left out {len(lost):,} that cannot be decoded: {some(map(self.name, lost.tolist()), 3)}."]
        pale = [f"{n_unnormalised:,} had too little stain to normalise."]
        return notes * bool(len(lost)) + pale * bool(n_unnormalised)

    def read(self, at: int) -> Image:
        return self.reader(at)()


@dataclass(frozen=True)
class Input:
    name: str
    """As the user would know it."""
    path: str
    tiling: Tiling
    mpp: float | None = None
    patches: dict[str, str] | None = None
    """Paths by id, if it is no slide."""
    depth: int = 0
    """How much of its path its file's name needs, to differ from the other inputs'."""
    id: str = ""
    """A slide's path from the folder or table that listed it."""
    table: Any = None
    """The rows that listed the patches, still as text, with their `id`."""

    @cached_property
    def files(self) -> list[str]:
        if self.patches is None and not os.path.exists(self.path):
            raise InputError("no such file or folder")
        if self.patches is None:
            return files_of(self.path)
        places = {path: place_of(path) for path in self.patches.values()}
        return list(dict.fromkeys(own.file if own else path for path, own in places.items()))

    @cached_property
    def stamp(self) -> str:
        """Quick, and equal only if the files are."""
        return digest(
            [list(self.patches.values()) if self.patches else self.files, [*map(stamp, self.files)]]
        )

    @cached_property
    def content(self) -> str:
        return digest([list(self.patches or ()), [file_digest(Path(path)) for path in self.files]])

    def stems(self) -> list[str]:
        """Names for its file, from the shortest: s, x__s, s.svs and so on."""
        *folders, name = Path(self.path).parts[1:] or ("root",)
        stem = name if os.path.isdir(self.path) else Path(name).stem.removesuffix(".ome")
        longer = ([*folders[-n:], last] for n in range(1, len(folders) + 1) for last in (stem, name))
        tails = [[stem], [*folders[-1:], stem], [name], *longer]
        return list(dict.fromkeys("__".join(tail).lstrip(".")[-200:] for tail in tails))

    @cached_property
    def _grid(self) -> Grid:
        _ = self.files
        return lay_grid(self.path, self.tiling, self.mpp)

    def settings(self) -> Any:
        """All, beside its content, that decides which pixels are read."""
        if self.patches is not None:
            return _RULES
        return [_RULES, vars(replace(self._grid, path="", stamp=())), self.tiling.tissue]

    def list_patches(self, each: Callable[..., Any]) -> Listing:
        if self.patches is not None:
            ids, paths = np.array(list(self.patches), object), list(self.patches.values())
            read = partial(_read, Stacks())
            n_pixels = next((own.size // 3 for path in paths if (own := or_none(read, path)) is not None), 1)
            return Listing(len(ids), lambda at: partial(read, paths[at]), ids.item, n_pixels, {"ids": ids})
        return listing_of(tile(self._grid, self.tiling, each=each), self.tiling)


def listing_of(tiled: Tiled, tiling: Tiling) -> Listing:
    grid, corners = tiled.grid, tiled.corners
    about: dict[str, Any] = {"patch_size": grid.patch_px, "patch_size_level0": round(grid.extent[0])}
    about["stride_px"] = tiling.stride
    about |= {"mpp": grid.mpp, "slide_mpp": grid.slide_mpp} if grid.slide_mpp else {}
    return Listing(
        len(corners),
        lambda at: partial(grid.read, *corners[at].tolist()),
        lambda at: "({}, {})".format(*corners[at]),
        grid.patch_px**2,
        {"coords": corners},
        about,
        tiled,
    )


def find_inputs(names: Sequence[str], tiling: Tiling, least: Least, out: Path) -> list[Input]:
    if not names:
        raise InputError("Name at least one slide, folder or table.")
    found = {each.path: each for name in names for each in _expand(name, tiling, least, out)}
    return told_apart(list(found.values()))


def told_apart(inputs: list[Input]) -> list[Input]:
    """Each with the depth at which its name is its own."""
    while True:
        uses = Counter(each.stems()[each.depth].casefold() for each in inputs)
        clashing = [
            uses[each.stems()[each.depth].casefold()] > 1 and len(each.stems()) > each.depth + 1
            for each in inputs
        ]
        if not any(clashing):
            return inputs
        inputs = [
            replace(each, depth=each.depth + clash) for each, clash in zip(inputs, clashing, strict=True)
        ]


def _expand(name: str, tiling: Tiling, least: Least, out: Path) -> list[Input]:
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.is_dir():
        if os.path.exists(f"{path}.mrxs"):  # as `slides/*` lists it
            return [Input(f"{name.rstrip('/')}.mrxs", f"{path}.mrxs", tiling)]
        files, notes = list_files(path, out), list[str]()
        images = [parts for parts in files if parts[-1].lower().endswith(SUFFIXES)]
        if slides := find_slides(path, files, least([os.path.join(path, *parts) for parts in images]), notes):
            for note in notes:
                logging.getLogger("histozoo").warning("%s: %s", name, note)
            return [
                Input(os.path.join(name, own), os.path.join(path, own), tiling, id=printable(own))
                for own in map("/".join, slides)
            ]
        patches = {printable("/".join(parts)): os.path.join(path, *parts) for parts in images}
        if not patches:
            raise InputError(f"{name}: holds no slides or images.")
        return [Input(name, str(path), tiling, patches=patches)]
    if not (path.suffix.lower() in _TABLES and path.exists()):
        return [Input(name, str(path), tiling)]

    from histozoo.data.cells import clean_context, locate
    from histozoo.data.tables import read_table

    rows = read_table(path, [], labelled=False)
    table = clean_context(rows.filter(["path", "mpp"]), name, [])
    paths, ids = locate(table["path"], path.parent)
    if place_of(paths[0]) or not are_slides(paths, least(paths)):
        patches = dict(zip(ids, paths, strict=True))
        return [Input(name, str(path), tiling, patches=patches, table=rows.assign(id=ids))]
    scales = table["mpp"].fillna(0).tolist() if "mpp" in table else [0] * len(paths)
    return [
        Input(own, full, tiling, mpp or None, id=own)
        for own, full, mpp in zip(ids, paths, scales, strict=True)
    ]


def _read(stacks: Stacks, path: str) -> Image:
    try:
        return stacks.reader(path)()
    except InputError as error:
        raise Damaged(str(error)) from None


def or_none[T](read: Callable[[Any], T], which: Any) -> T | None:
    try:
        return read(which)
    except Damaged:
        return None
