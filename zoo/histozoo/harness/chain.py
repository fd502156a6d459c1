"""A recipe's transforms, one after the other."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.contracts import Image
from histozoo.api.errors import InputError
from histozoo.api.records import Transform
from histozoo.data.images import pixel_digest, read_image
from histozoo.harness.options import DRAWS, is_random, options_of
from histozoo.harness.resolve import Use

Estimates = tuple[Any, ...]
"""For each step, what its `estimate` measured. None where it has none, or could measure nothing."""
SURVEYED_PATCHES = 32
_SURVEYED_SIDE_PX = 48
_MAX_VIEWS = 1000


class Chain:
    """A random transform's views are the image itself and some draws, which the pixels alone seed."""

    def __init__(self, transforms: Sequence[Use[Transform]]) -> None:
        self.identity = [use.identity for use in transforms]
        self.steps = list(map(_with_target, transforms))
        self._counts: list[int] = []
        self.is_random = any(is_random(use.record) for use in transforms)
        self.adapting = [use.record.name for use in transforms if use.record.estimate]
        self.targets = {
            use.record.name: list(use.options["target"])
            for use in self.steps
            if use.record.estimate and use.options.get("target") is not None
        }

    @property
    def n_views(self) -> int:
        """Once it has seen an image."""
        return int(np.prod(self._counts))

    def estimate(self, image: Image) -> Estimates:
        """Each step measures what the steps before it make of the image."""
        found: list[Any] = []
        for at, use in enumerate(self.steps):
            found.append(use.record.estimate and use.record.estimate(image.copy()))
            if any(later.record.estimate for later in self.steps[at + 1 :]) and not is_random(use.record):
                image = _apply(use, image, found[-1])[0]
        return tuple(found)

    def survey(self, patches: Sequence[Image]) -> Estimates:
        """For a whole slide, from pixels spread evenly over some of its patches."""
        side = _SURVEYED_SIDE_PX
        grids = ([np.linspace(0, n - 1, side).astype(int) for n in patch.shape[:2]] for patch in patches)
        thinned = [patch[np.ix_(*grid)] for patch, grid in zip(patches, grids, strict=True)]
        return self.estimate(np.concatenate(thinned))

    def passes(self, estimates: Estimates) -> bool:
        """Whether some step leaves the image as it is, for want of an estimate."""
        pairs = zip(self.steps, estimates, strict=True)
        return any(use.record.estimate and own is None for use, own in pairs)

    def __call__(self, image: Image, estimates: Estimates | None = None) -> list[Image]:
        images, counts = [image], []
        for use, own in zip(self.steps, estimates or self.estimate(image), strict=True):
            views = [view for each in images for view in _views(use, each, own)]
            counts.append(len(views) // len(images))
            if len(images := views) > _MAX_VIEWS:
                raise InputError(f"The transforms make over {_MAX_VIEWS:,} views of a patch.")
        self._counts = counts
        return [np.ascontiguousarray(each) for each in images]

    def one(
        self,
        image: Image,
        view: int,
        rng: np.random.Generator | None = None,
        estimates: Estimates | None = None,
    ) -> Image:
        """`self(image)[view]` without making the others. With `rng`, random steps draw from that."""
        estimates = estimates or self.estimate(image)
        if not self._counts:
            self(image, estimates)
        for use, own, at in zip(self.steps, estimates, np.unravel_index(view, self._counts), strict=True):
            if not is_random(use.record):
                image = _apply(use, image, own)[at]
            elif rng or at:
                image = _apply(use, image, own, rng=rng or _fixed_rng(image, int(at)))[0]
        return image


def spaced(count: int, most: int) -> list[int]:
    """Up to `most` of the numbers below `count`, evenly apart."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _with_target(use: Use[Transform]) -> Use[Transform]:
    """As numbers, which can travel with a model where an image's path could not."""
    if not (use.record.estimate and (option := options_of(use.record).get("target"))):
        return use
    target = use.options.get("target", option.default)
    if isinstance(target, Path):
        if (measured := use.record.estimate(read_image(str(target)).copy())) is None:
            raise InputError(
                f"{target} cannot be the target of {use.record.name}: it shows too little stain."
            )
        target = tuple(round(float(number), 6) for number in measured)
    return replace(use, options=use.options | {"target": target})


def _views(use: Use[Transform], image: Image, own: Any) -> list[Image]:
    if not is_random(use.record):
        return _apply(use, image, own)
    if not 0 <= (draws := use.options.get("draws", DRAWS)) < _MAX_VIEWS:
        raise InputError(f"{use.record.name}:draws must lie between 0 and {_MAX_VIEWS - 1}.")
    return [image, *(_apply(use, image, own, rng=_fixed_rng(image, at))[0] for at in range(1, draws + 1))]


def _fixed_rng(image: Image, draw: int) -> np.random.Generator:
    return np.random.default_rng([int.from_bytes(pixel_digest(image)), draw])


def _apply(use: Use[Transform], image: Image, own: Any, **extras: Any) -> list[Image]:
    if use.record.estimate and own is None:
        return [image]
    options = {name: value for name, value in use.options.items() if not (extras and name == "draws")}
    options |= {"own": own} if use.record.estimate else {}
    result: Any = use.record.function(image.copy(), **options, **extras)
    views = list(result) if isinstance(result, Sequence) else [result]
    for odd in (each for each in views or [result] if not _is_image(each)):
        got = f"{odd.dtype} {odd.shape}" if isinstance(odd, np.ndarray) else type(odd).__name__
        raise InputError(f"{use.record.name} must return (height, width, 3) uint8 arrays, not {got}.")
    if extras and len(views) > 1:
        raise InputError(f"{use.record.name} takes an rng, so it must return one image, not {len(views)}.")
    return views


def _is_image(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,)
