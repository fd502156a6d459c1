"""Where the features of each sample lie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import xxhash

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError
from histozoo.api.tiling import Tiling
from histozoo.data.stored.files import FeatureFile

if TYPE_CHECKING:
    from histozoo.data.loading import Reading

Held = Literal["patches", "bags", "vectors"]


@dataclass(frozen=True, eq=False)
class Features:
    """Of one backbone."""

    files: Sequence[FeatureFile]
    """In the order in which the samples come to them."""
    contents: Sequence[bytes]
    places: Array
    """(samples, 2): a position in `files`, and a row there."""

    @property
    def width(self) -> int:
        return self.files[0].width

    @property
    def encoder(self) -> str | None:
        return next(filter(None, (file.encoder for file in self.files)), None)

    @property
    def digests(self) -> Array:
        """For each sample, of its file's content and its row."""
        halves = np.frombuffer(b"".join(self.contents), "<i8")[::2]
        return np.column_stack([halves[self.places[:, 0]], self.places[:, 1]]).view("V16")[:, 0]

    @cached_property
    def identity(self) -> str:
        """The same wherever the files lie, and whatever else they hold."""
        return xxhash.xxh3_128_hexdigest(self.digests.tobytes())

    @cached_property
    def copies(self) -> Array:
        """Equal numbers for the same row of equal files."""
        contents = pd.factorize(np.array(self.contents, object))[0][self.places[:, 0]]
        return pd.factorize(contents * (self.places[:, 1].max() + 1) + self.places[:, 1])[0]

    def read(self) -> Array:
        """(samples, 1, width), as one view."""
        values, order = np.empty((len(self.places), self.width), np.float32), np.lexsort(self.places.T[::-1])
        by_file = np.split(order, np.bincount(self.places[:, 0]).cumsum()[:-1])
        for file, content, at in zip(self.files, self.contents, by_file, strict=True):
            if file.read(self.places[at, 1], values, at) != content:
                raise InputError(f"{file.path} changed during the run. Run again.")
        return values[:, None]


@dataclass(frozen=True)
class Storage:
    """What samples have in place of pixels."""

    backbones: Mapping[Path, Features]
    kind: Held
    """The patches that the data listed, all the patches of its slides, or one sample a slide."""
    tiling: Tiling | None
    """Only for how many patches of a slide may train."""

    @property
    def first(self) -> Features:
        return next(iter(self.backbones.values()))


def gather(files: Sequence[FeatureFile], places: Array, kind: Held, how: Reading) -> Storage:
    """Reads the files that `places` point to, so that the bad ones are named before any long work."""
    from histozoo.data.slides.cohort import for_each

    assert how.stored
    which, used = pd.factorize(places[:, 0])
    first, *others = files = [files[at] for at in used]
    for odd in (file for file in others if file.width != first.width):
        raise InputError(
            f"{first.path} has {first.width:,} features a row, and {odd.path} has {odd.width:,}. "
            "Keep each encoder's files in a folder of their own."
        )
    named = {file.encoder: file.path for file in files if file.encoder}
    if len(named) > 1:
        both = " and ".join(f"{path} is from {name}" for name, path in list(named.items())[:2])
        raise InputError(f"{both}. Keep each encoder's files in a folder of their own.")
    contents = for_each({file.path: file for file in files}, FeatureFile.read, how.each, "files")
    features = Features(files, list(contents.values()), np.column_stack([which, places[:, 1]]).astype("<i8"))
    return Storage({how.stored: features}, kind, how.tiling if kind == "bags" else None)
