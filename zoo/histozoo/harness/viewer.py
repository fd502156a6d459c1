"""A chain of transforms on one task's samples. What it estimates, it estimates once a slide."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from cachetools import cached

from histozoo.api.contracts import Array, Image
from histozoo.engine import hardware
from histozoo.engine.store import Store
from histozoo.harness.chain import SURVEYED_PATCHES, Chain, Estimates, spaced

if TYPE_CHECKING:
    from histozoo.engine.scan import Scan


class Viewer:
    def __init__(self, chain: Chain, scan: Scan) -> None:
        self.chain, self._scan = chain, scan
        table = scan.samples.table
        by_slide = table.groupby("slide").indices if chain.adapting and "slide" in table else {}
        self._surveyed = {name: rows[spaced(len(rows), SURVEYED_PATCHES)] for name, rows in by_slide.items()}
        self._slides = scan.samples.column("slide")
        self._of_slide = cached({}, condition=threading.Condition())(self._survey)
        self._passed: dict[int, bool] = {}

    @cached_property
    def keys(self) -> list[bytes]:
        """A patch's own pixels, and those from which its slide's stain is estimated."""
        digests: list[bytes] = self._scan.digests.tolist()
        if not self._surveyed:
            return digests
        salts = {
            name: xxhash.xxh3_128_digest(self._scan.digests[rows].tobytes())
            for name, rows in self._surveyed.items()
        }
        return [
            xxhash.xxh3_128_digest(own + salts[name]) for own, name in zip(digests, self._slides, strict=True)
        ]

    def __call__(self, at: int, image: Image) -> list[Image]:
        return self.chain(image, self._estimates(at, image))

    def one(self, at: int, image: Image, view: int, rng: np.random.Generator | None) -> Image:
        return self.chain.one(image, view, rng, self._estimates(at, image))

    @cached_property
    def notes(self) -> list[str]:
        """How many patches pass unchanged. That is cached too, as the features may be."""
        if not self.chain.adapting:
            return []
        store = Store(["passed", self.chain.identity], "stain checks", hardware.cpu_summary())
        keys = self.keys
        if missing := [at for at, key in enumerate(keys) if key not in store]:
            with ThreadPoolExecutor(hardware.cores()) as pool:
                flags: Array = np.array(list(pool.map(self._passes, missing)))
            store.add([keys[at] for at in missing], flags, (0, 0))
            store.flush()
        if not (passed := store.read(keys).values).any():
            return []
        slides = f" on {len(set(self._slides[passed])):,} slides" if self._surveyed else ""
        names = "+".join(self.chain.adapting)
        return [
            f"{names} left {passed.sum():,} of {len(keys):,} patches{slides} as they were: "
            "too little stain to measure."
        ]

    def _passes(self, at: int) -> bool:
        if self._surveyed:
            return self.chain.passes(self._of_slide(self._slides[at]))
        if at not in self._passed:
            self._estimates(at, self._scan.samples.image(at))
        return self._passed[at]

    def _estimates(self, at: int, image: Image) -> Estimates:
        if self._surveyed:
            return self._of_slide(self._slides[at])
        estimates = self.chain.estimate(image)
        self._passed[at] = self.chain.passes(estimates)
        return estimates

    def _survey(self, slide: str) -> Estimates:
        return self.chain.survey([self._scan.samples.image(at) for at in self._surveyed[slide]])
