"""What `predict` is given, as sets of patches, fields and slides, cut as the model's own data was."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image

from histozoo.api.errors import InputError, count
from histozoo.api.tiling import Tiling
from histozoo.data.cells import clean_context, locate
from histozoo.data.columns import CONTEXT
from histozoo.data.files import digest
from histozoo.data.images import SUFFIXES
from histozoo.data.positions import with_positions
from histozoo.data.slides.kinds import Kind, kind_of
from histozoo.data.stored.folder import HDF5
from histozoo.harness.inputs import Input, Listing, find_inputs, listing_of

SAME_SCALE = 1.1  # the larger of two µm/px over the smaller
_LEAST_PATCHES = 4  # that a picture must have room for, to be cut and not taken as one


@dataclass(frozen=True)
class Cutter:
    patches: Mapping[str, Any]
    """About those that the model learnt from."""
    typed: Mapping[str, Any]
    """The fields of a tiling that the user set."""

    def find(self, names: Sequence[str], out: Path) -> list[Input]:
        """Loose patches go together."""
        for name in (name for name in names if name.lower().endswith(HDF5)):
            raise InputError(
                f"{name} is an HDF5 file, and this model takes pixels. For features, fit one on such files."
            )
        loose = [name for name in names if name.lower().endswith(SUFFIXES) and self._is_patch(name)]
        others = list(filterfalse(set(loose).__contains__, names))
        found = find_inputs(others, Tiling(), self._least, out) if others or not loose else []
        if loose:
            paths, ids = locate(
                pd.Series([os.path.abspath(os.path.expanduser(each)) for each in loose]), None
            )
            name = loose[0] if len(loose) == 1 else count(len(set(paths)), "patch file")
            where = os.path.join(os.path.dirname(paths[0]), f"patches-{digest(sorted(set(paths)))[:6]}")
            found.append(Input(name, where, Tiling(), patches=dict(zip(ids, paths, strict=True))))
        ids = [each.id or os.path.basename(each.path) for each in found]
        uses = Counter(ids)
        return [
            replace(each, id=own if uses[own] == 1 else each.name)
            for each, own in zip(found, ids, strict=True)
        ]

    def _is_patch(self, path: str) -> bool:
        try:
            with PIL.Image.open(os.path.expanduser(path)) as image:
                area = image.width * image.height
        except PIL.Image.DecompressionBombError:
            return False
        except Exception:  # whichever reader gets it will say what is wrong
            return os.path.exists(path) and kind_of(path) < Kind.TILED
        return area < _LEAST_PATCHES * self.typed.get("patch_px", self.patches["largest_px"]) ** 2

    def _least(self, paths: Sequence[str]) -> Kind:
        """From which kind on these files are cut."""
        sample = paths[:: len(paths) // 24 + 1]
        large = [kind_of(path) for path in sample if not self._is_patch(path)]
        if 2 * len(large) >= len(sample):
            return min(large, default=Kind.SLIDE)
        return Kind.TILED if any(kind >= Kind.TILED for kind in large) else Kind.SLIDE

    def doubts(self, given: Input, table: pd.DataFrame) -> list[str]:
        """Where the pixels are known to be at another scale, or a scale that was typed is not used."""
        own, is_cut = self.patches["mpp"], given.patches is None
        scales = [given.tiling.mpp] if is_cut else table.get("mpp", pd.Series()).dropna().unique()
        if other := [
            mpp for mpp in scales if own and mpp != "native" and not 1 / SAME_SCALE <= mpp / own <= SAME_SCALE
        ]:
            return [f"It is at {other[0]:g} µm/px, and the model learnt at {own:g}: do not trust the result."]
        if not is_cut and self.typed.keys() & {"mpp", "slide_mpp"}:
            return ["Patches are taken as they are, whatever --mpp and --slide-mpp say."]
        if given.tiling.mpp == "native" and self.typed.get("mpp", "native") != "native":
            return ["It states no scale, so --mpp does not apply. Give --slide-mpp too."]
        return []

    def with_tiling(self, given: Input) -> Input:
        """A flat picture is a field at the scale of the model's patches, unless a scale is known."""
        if given.patches is not None:
            return given
        own, typed = self.patches, self.typed
        tiling = Tiling(**own["tiling"]) if own["tiling"] else Tiling(patch_px=max(8, min(own["px"], 4096)))
        is_scaled = own["from"] == "slides" or bool(given.mpp or "slide_mpp" in typed)
        if not is_scaled and kind_of(given.path) < Kind.TILED:
            return replace(given, tiling=replace(tiling, tissue="all").changed(**{**typed, "mpp": "native"}))
        if own["from"] != "slides":
            if not (own["mpp"] or "mpp" in typed):
                _ = given.files
                raise InputError(
                    "the model's patches did not state their scale, so it is not known how to read a slide. "
                    "Give their µm/px as --mpp, or `--mpp native` to read it as it is"
                )
            tiling = replace(tiling, mpp=own["mpp"] or "native", tissue="auto")
        return replace(given, tiling=tiling.changed(**typed))


def list_patches(given: Input, each: Callable[..., Any]) -> tuple[Listing, pd.DataFrame]:
    """With the table that plugins see."""
    if given.patches is not None:
        listing = (given := replace(given, patches=dict(sorted(given.patches.items())))).list_patches(each)
        table = pd.DataFrame({"id": listing.columns["ids"]})
        if given.table is None:
            return listing, table
        context = clean_context(with_positions(given.table).filter(CONTEXT), given.name, [])
        context = context.assign(id=given.table["id"]).drop_duplicates("id")
        return listing, table.merge(context, how="left", on="id")
    from histozoo.data.slides.cohort import patch_table
    from histozoo.data.slides.fields import cut_field

    if (given.tiling.mpp, given.tiling.tissue) == ("native", "all") and kind_of(given.path) < Kind.TILED:
        _ = given.files
        listing = listing_of(cut_field(given.path, given.tiling, np.zeros(2, int)), given.tiling)
    else:
        listing = given.list_patches(each)
    table = patch_table({"id": given.id}, listing.tiled, [""] * listing.count)
    return listing, table.drop(columns="label").dropna(axis=1, how="all")
