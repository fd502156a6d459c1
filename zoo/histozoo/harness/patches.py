"""The samples as plugins see them: features and pixels, but no labels or folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.data.columns import CONTEXT
from histozoo.data.samples import Samples
from histozoo.harness.viewer import Viewer

_KEPT_BYTES = 1 << 30


@dataclass
class Pixels:
    """Keeps patches cut from slides while there is room: each fraction and draw asks for them again."""

    samples: Samples
    views: Viewer | None
    _kept: dict[Any, Image] = field(default_factory=dict)
    _room: int = _KEPT_BYTES

    @cached_property
    def n_views(self) -> int:
        return len(self.views(0, self.samples.image(0))) if self.views else 1

    def __call__(self, at: int, view: int, rng: np.random.Generator | None, network: Any) -> Image:
        keeps = self.samples.slides and not view and rng is None
        key = at, network and (network.preprocessing["size_px"], network.preprocessing["interpolation"])
        if not keeps or (image := self._kept.get(key)) is None:
            image = self.samples.image(at)
            image = self.views.one(at, image, view, rng) if self.views else image
            image = network.resize(image) if network else image
            if keeps and self._room > 0:
                self._kept[key], self._room = image, self._room - image.nbytes
        return np.array(image, order="C")


@dataclass(frozen=True)
class Subset:
    _pixels: Pixels
    _features: Sequence[Array]
    """For each backbone, (all samples, views, width)."""
    _rows: Array

    def at(self, rows: Array) -> Subset:
        return replace(self, _rows=rows)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        whole = self._pixels.samples.table
        columns = ["id", *(name for name in CONTEXT if name in whole)]
        return whole.iloc[self._rows][columns].reset_index(drop=True)

    @cached_property
    def n_views(self) -> int:
        return self._features[0].shape[1] if self._features else self._pixels.n_views

    @property
    def is_random(self) -> bool:
        return bool(self._pixels.views and self._pixels.views.chain.is_random)

    def features(self, view: int = 0) -> Array:
        if not self._features:
            raise InputError("A plugin asked for features without 'features' in its record's needs.")
        blocks = [own[self._rows, view] for own in self._features]
        return np.hstack(blocks) if blocks[1:] else blocks[0]

    def pixels(
        self, index: int, view: int = 0, rng: np.random.Generator | None = None, network: Any = None
    ) -> Image:
        return self._pixels(int(self._rows[index]), range(self.n_views)[view], rng, network)
