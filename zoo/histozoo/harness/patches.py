"""The samples as plugins see them: features and pixels, but no labels or folds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.data.columns import CONTEXT
from histozoo.data.images import read_image
from histozoo.data.samples import Samples
from histozoo.harness.chain import Chain


@dataclass(frozen=True)
class Subset:
    _samples: Samples
    _features: Array | None
    """(all samples, views, width)"""
    _views: Chain | None
    _rows: Array

    def at(self, rows: Array) -> "Subset":
        return replace(self, _rows=rows)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        whole = self._samples.table
        columns = ["id", *(name for name in CONTEXT if name in whole)]
        return whole.iloc[self._rows][columns].reset_index(drop=True)

    @cached_property
    def n_views(self) -> int:
        if self._features is not None:
            return self._features.shape[1]
        return len(self._views(self._read(0))) if self._views else 1

    @property
    def is_random(self) -> bool:
        return bool(self._views and self._views.is_random)

    def features(self, view: int = 0) -> Array:
        if self._features is None:
            raise InputError("A plugin asked for features without 'features' in its record's needs.")
        return self._features[self._rows, view]

    def pixels(self, index: int, view: int = 0, rng: np.random.Generator | None = None) -> Image:
        image, view = self._read(index), range(self.n_views)[view]
        return np.array(self._views.one(image, view, rng) if self._views else image, order="C")

    def _read(self, index: int) -> Image:
        return read_image(self._samples.table["path"].iat[self._rows[index]])
