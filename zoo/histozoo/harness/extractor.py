"""The way from pixels to features, on a few patches at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.api.recipe import Recipe
from histozoo.api.records import Backbone, Transform
from histozoo.engine.extract import Job, run_job
from histozoo.engine.runtime import Runner
from histozoo.harness.chain import Chain, Estimates
from histozoo.harness.features import Source, Sources
from histozoo.harness.resolve import Resolved, Use

if TYPE_CHECKING:
    import pandas as pd


class Prepared(NamedTuple):
    image: Image
    estimates: Estimates
    first_view: Image


@dataclass(eq=False)
class Extractor:
    backbones: Sequence[Use[Backbone]]
    """Empty where only the pixels are used, or the features are stored."""
    transforms: Sequence[Use[Transform]]
    precision: str
    """That its networks were fitted in."""
    sources: Sequence[Source] = ()
    _runners: list[tuple[Job, Future[Runner]]] = field(default_factory=list)

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.transforms)

    @property
    def precisions(self) -> set[str]:
        return {own for source in self.sources if (own := source.about.get("precision"))}

    def start(self, device: str, precision: str) -> None:
        """`auto` keeps the precision of the fit, where this machine has it."""
        recipe = Resolved(Recipe(), list(self.backbones), list(self.transforms), None, [], [], None)
        try:
            self.sources = Sources(device, precision.replace("auto", self.precision)).of(recipe, True)
        except InputError:
            if precision != "auto" or self.precision == "auto":
                raise
            self.sources = Sources(device, "auto").of(recipe, True)

    def warm(self, pool: Executor) -> None:
        """The graphs compile meanwhile."""
        jobs = (each.job for each in self.sources if each.job)
        self._runners = self._runners or [(job, pool.submit(job.open)) for job in jobs]

    def prepare(self, image: Image, of_slide: Estimates | None = None) -> Prepared:
        own = of_slide or self.chain.estimate(image)
        return Prepared(image, own, self.chain.one(image, 0, None, own) if own else image)

    def run(self, images: Sequence[Image], pool: Executor) -> Array:
        self.warm(pool)
        if not self._runners:
            raise InputError("A plugin asked for features without 'features' in its record's needs.")
        views = [[image] for image in images]
        features = np.hstack([run_job(job, own.result(), views, pool)[:, 0] for job, own in self._runners])
        if not np.isfinite(features).all():
            raise InputError(f"{'+'.join(use.record.name for use in self.backbones)} gave NaN or infinity")
        return features


@dataclass
class Batch:
    """`Patches` for a strategy. A view that it does not ask for costs nothing."""

    extractor: Extractor
    prepared: Sequence[Prepared]
    pool: Executor
    make_table: Callable[[], pd.DataFrame]
    known: dict[int, Array] = field(default_factory=dict)
    """Features, by view."""

    def __len__(self) -> int:
        return len(self.prepared or self.known[0])

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.make_table()

    @property
    def n_views(self) -> int:
        return self.extractor.chain.n_views

    @property
    def is_random(self) -> bool:
        return self.extractor.chain.is_random

    @cached_property
    def _views(self) -> list[list[Image]]:
        return list(self.pool.map(lambda own: self.extractor.chain(own.image, own.estimates), self.prepared))

    def features(self, view: int = 0) -> Array:
        if (view := range(self.n_views)[view]) not in self.known:
            images = [own[view] for own in self._views] if view else [own.first_view for own in self.prepared]
            self.known[view] = self.extractor.run(images, self.pool)
        return self.known[view].copy()

    def pixels(
        self, index: int, view: int = 0, rng: np.random.Generator | None = None, network: Any = None
    ) -> Image:
        image, estimates, _ = self.prepared[index]
        image = self.extractor.chain.one(image, range(self.n_views)[view], rng, estimates)
        return np.array(network.resize(image) if network else image, order="C")
