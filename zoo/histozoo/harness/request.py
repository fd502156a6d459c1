"""What a run is asked for, checked, with the suite's defaults behind it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.errors import InputError
from histozoo.api.recipe import Recipe
from histozoo.api.records import Preset, Suite
from histozoo.api.tiling import Tiling
from histozoo.data.files import digest
from histozoo.data.loading import Reading
from histozoo.data.portions import Portion, make_portions
from histozoo.data.samples import Samples
from histozoo.data.slides.kinds import Kind
from histozoo.data.slides.marking import Marking
from histozoo.harness.arguments import cutting, listed
from histozoo.harness.fetch import fetched_copy
from histozoo.harness.grid import grid, sets_options, with_options
from histozoo.harness.phantoms import drawn
from histozoo.harness.registry import Registry
from histozoo.harness.resolve import Use, with_defaults
from histozoo.harness.task import Task, public_copy, read_samples

type Data = str | os.PathLike[str] | pd.DataFrame | None


@dataclass(frozen=True)
class Request:
    registry: Registry
    suite: Use[Suite]
    data: Data
    pretrain_data: Data
    bases: Sequence[Recipe]
    presets: Sequence[Preset]
    flags: dict[str, list[str]]
    options: Sequence[str]
    shares: tuple[list[float], list[int]]
    """Fractions, and counts of groups."""
    baseline: bool
    settings: dict[str, Any]
    """As the command line would take them."""
    out: Path
    takes: Callable[[Recipe], bool] | None = None
    """Which of the recipes are its own, where a run has several parts."""

    def __post_init__(self) -> None:
        """The settings keep no path for a fetched copy, so a row's command holds on any machine."""
        if self.data is None and (download := self.suite.record.download):
            object.__setattr__(self, "data", fetched_copy(self.suite.record, download))

    @cached_property
    def _defaults(self) -> Suite:
        own = self.suite.record
        return own if self.data is not None else replace(own, options=[*own.options, *own.phantom_options])

    @cached_property
    def tiling(self) -> Tiling:
        outlines = tuple(listed(self.settings["outlines"])) or None
        return (self._defaults.tiling or Tiling()).changed(**cutting(self.settings), outlines=outlines)

    @property
    def can_pretrain(self) -> bool:
        return self.pretrain_data is not None or (self.data is None and bool(self._defaults.pretrain_phantom))

    @property
    def typed_strategies(self) -> list[str]:
        return [*self.flags["strategy"], *self.options, *(each.strategy for each in self.bases)]

    def asks_for(self, corrector: str) -> bool:
        """Whether it is the user's wish, and not only the suite's."""
        return bool(self.flags["corrector"] or self.bases) or sets_options(self.options, corrector)

    def recipes(self, has_patch_labels: bool | None = None) -> list[Recipe]:
        presets = [each.recipe for each in self.presets]
        own = self.bases, self.flags, self.options, self.registry, has_patch_labels, presets
        return list(filter(self.takes, grid(self._defaults, *own, is_part=bool(self.takes))))

    def preset_of(self, recipe: Recipe) -> str:
        """As far as the patch predictions go."""
        named = {with_defaults(each.recipe, self.registry).plain: each.name for each in self.presets}
        return named.get(recipe.plain, "")

    def with_options(self, recipe: Recipe) -> Recipe:
        return with_options(recipe, self._defaults, self.options)

    def portions(self, task: Task) -> list[Portion]:
        own, (fractions, counts) = self._defaults, self.shares
        fractions = fractions or ([] if counts else list(own.fractions))
        published, draws = dict(zip(own.fractions, own.train_groups, strict=False)), self.settings["draws"]
        made = make_portions(
            task.samples, task.split, task.seed, fractions, counts, draws or own.draws, published
        )
        # With few groups, several of a suite's own fractions come to the same subsets.
        return (
            made
            if any(self.shares)
            else [next(same) for _, same in groupby(made, lambda each: each.n_groups)]
        )

    def read(self, scratch: Path, stored: Path | None = None) -> Samples:
        """`scratch` is where a phantom is drawn. `stored` has features, which then stand for the pixels."""
        data = self._or_phantom(self.data, self._defaults.phantom, scratch / "phantom")
        how = replace(self._reading, group_from=self.settings["group_from"], stored=stored)
        how = replace(how, slides_from=Kind.SMALL) if how.typed or how.marking.given else how
        data = public_copy(download, data) if (download := self._defaults.download) else data
        samples = read_samples(self.suite, data, how, listed(self.settings["order"]))
        return replace(samples, is_public=True) if download else samples

    def read_pretraining(self, scratch: Path) -> Samples:
        data = self._or_phantom(
            self.pretrain_data, self._defaults.pretrain_phantom, scratch / "phantom/pretrain"
        )
        suite = self.suite
        if suite.record.download:  # its reader knows that one set only
            suite = replace(suite, record=replace(suite.record, read=None))
        return read_samples(suite, data, replace(self._reading, only_training=True), ())

    @property
    def _reading(self) -> Reading:
        own, typed = self._defaults, set(cutting(self.settings))
        least = Kind.LARGE if own.tiling or typed else Kind.SLIDE
        marking = Marking.of(listed(self.settings["mask_classes"]), own.colours, own.untrained)
        return Reading(
            skip=self.out,
            tiling=self.tiling,
            slides_from=least,
            shares_outlines=self.can_pretrain,
            typed=typed,
            has_own_size=bool(own.tiling),
            marking=marking,
        )

    def _or_phantom(self, data: Data, draw: Any, folder: Path) -> Data:
        if data is not None:
            return data
        if not draw:
            raise InputError(
                f"The suite {self._defaults.name} needs --data: class folders, or a table of path and label."
            )
        return drawn(draw, folder, digest([self.suite.identity, self.settings["protocol"]]))


def as_typed(data: Data) -> str | None:
    return "DataFrame" if isinstance(data, pd.DataFrame) else None if data is None else str(data)
