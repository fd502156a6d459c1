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
from histozoo.engine.extract import Views


@dataclass(frozen=True)
class Subset:
    _samples: Samples
    _features: Array | None
    """(all samples, views, width)"""
    _views: Views | None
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
        return len(self._images(0)) if self._features is None else self._features.shape[1]

    def features(self, view: int = 0) -> Array:
        if self._features is None:
            raise InputError("A plugin asked for features without 'features' in its record's needs.")
        return self._features[self._rows, view]

    def pixels(self, index: int, view: int = 0) -> Image:
        return np.array(self._images(index)[view])

    def _images(self, index: int) -> list[Image]:
        image = read_image(self._samples.table["path"].iat[self._rows[index]])
        return self._views(image) if self._views else [image]
