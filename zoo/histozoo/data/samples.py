"""The one table of samples that every source yields."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.api.tiling import Tiling
from histozoo.data.background import find_background
from histozoo.data.columns import natural_key
from histozoo.data.stacks import Stacks

if TYPE_CHECKING:
    from histozoo.data.slides.pictures import Tiled
    from histozoo.data.stored.features import Storage


@dataclass(frozen=True)
class Samples:
    table: pd.DataFrame
    """In a fixed order. Always `id`, `path` and `label`; other columns only where known."""
    source: str
    """The data as the user named it, for messages."""
    notes: tuple[str, ...] = ()
    ranks: dict[str, float] | None = None
    """Where the task is ordinal: each class's place on the scale, lowest first."""
    slides: Mapping[str, Tiled] = field(default_factory=dict)
    """By id, where the samples are patches that were cut from slides."""
    tiling: Tiling | None = None
    outside: str | None = None
    """The class of tissue outside the outlines."""
    are_fields: bool = False
    """Whether the `slides` are fields, whose blocks each have a class of their own."""
    is_public: bool = False
    """Whether it is a published set, whose split the user cannot mend."""
    stored: Storage | None = None
    """Where the samples have features, and no pixels."""

    @property
    def are_cut(self) -> bool:
        """Whether the data listed whole slides or fields, and not its patches."""
        return bool(self.slides or (self.stored and self.stored.kind != "patches"))

    @property
    def are_vectors(self) -> bool:
        """Whether each sample is a whole slide."""
        return bool(self.stored and self.stored.kind == "vectors")

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.ranks or class_order(self.table["label"].unique()))

    @cached_property
    def slide_labels(self) -> dict[str, str]:
        """From `slide_label`, or else from the patches' labels if every slide has just one."""
        if "slide" not in self.table:
            return {}
        column = "slide_label" if "slide_label" in self.table else "label"
        pairs = self.table.loc[self.table[column] != "", ["slide", column]].drop_duplicates()
        return dict(pairs.to_numpy().tolist()) if pairs["slide"].is_unique else {}

    @cached_property
    def slide_classes(self) -> tuple[str, ...]:
        return class_order(self.slide_labels.values())

    @cached_property
    def backgrounds(self) -> dict[str, str | None]:
        """The class without a lesion, among the classes of each level."""
        levels = {"patch": self.classes, "slide": self.slide_classes}
        return {
            level: self.outside if self.outside in names else find_background(names)
            for level, names in levels.items()
        }

    def image(self, at: int) -> Image:
        return self.reader(at)()

    def reader(self, at: int) -> Callable[[], Image]:
        """It is small, and can go to another process."""
        if self.stored:
            raise InputError("A plugin asked for pixels, and stored features have none.")
        if not self.slides:
            return self._stacks.reader(self._places[0][at])
        slide, x, y = (column[at] for column in self._places)
        return partial(self.slides[slide].grid.read, x, y)

    @cached_property
    def _stacks(self) -> Stacks:
        return Stacks()

    @cached_property
    def _places(self) -> list[list[Any]]:
        return [self.table[name].tolist() for name in (("slide", "x", "y") if self.slides else ("path",))]

    def only(self, rows: Array, note: str) -> Samples:
        return replace(self, table=self.table.iloc[rows].reset_index(drop=True), notes=(*self.notes, note))

    def column(self, name: str) -> Array:
        """A text column, all empty if unknown."""
        if name not in self.table:
            return np.full(len(self.table), "", dtype=object)
        return self.table[name].to_numpy(dtype=object)


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names) - {""}, key=natural_key))


def positions(names: Sequence[str] | Array, classes: Sequence[str]) -> Array:
    """Where each name stands among the classes; -1 if it is none of them."""
    return pd.Index(classes, dtype=object).get_indexer(pd.Index(names, dtype=object))
