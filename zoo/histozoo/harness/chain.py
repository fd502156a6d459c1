"""A recipe's transforms, one after the other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from histozoo.api.contracts import Image
from histozoo.api.errors import InputError
from histozoo.api.records import Transform
from histozoo.data.images import pixel_digest
from histozoo.harness.options import DRAWS, is_random
from histozoo.harness.resolve import Use

_MAX_VIEWS = 1000


class Chain:
    """A random transform's views are the image itself and some draws, which the pixels alone seed."""

    def __init__(self, transforms: Sequence[Use[Transform]]) -> None:
        self._steps = transforms
        self._counts: list[int] = []
        self.is_random = any(is_random(use.record) for use in transforms)

    def __call__(self, image: Image) -> list[Image]:
        images, counts = [image], []
        for use in self._steps:
            views = [view for each in images for view in _views(use, each)]
            counts.append(len(views) // len(images))
            if len(images := views) > _MAX_VIEWS:
                raise InputError(f"The transforms make over {_MAX_VIEWS:,} views of a patch.")
        self._counts = counts
        return [np.ascontiguousarray(each) for each in images]

    def one(self, image: Image, view: int, rng: np.random.Generator | None = None) -> Image:
        """`self(image)[view]` without making the others. With `rng`, random steps draw from that."""
        if not self._counts:
            self(image)
        for use, at in zip(self._steps, np.unravel_index(view, self._counts), strict=True):
            if not is_random(use.record):
                image = _apply(use, image)[at]
            elif rng or at:
                image = _apply(use, image, rng=rng or _fixed_rng(image, int(at)))[0]
        return image


def _views(use: Use[Transform], image: Image) -> list[Image]:
    if not is_random(use.record):
        return _apply(use, image)
    if not 0 <= (draws := use.options.get("draws", DRAWS)) < _MAX_VIEWS:
        raise InputError(f"{use.record.name}:draws must lie between 0 and {_MAX_VIEWS - 1}.")
    return [image, *(_apply(use, image, rng=_fixed_rng(image, at))[0] for at in range(1, draws + 1))]


def _fixed_rng(image: Image, draw: int) -> np.random.Generator:
    return np.random.default_rng([int.from_bytes(pixel_digest(image)), draw])


def _apply(use: Use[Transform], image: Image, **extras: Any) -> list[Image]:
    options = {name: value for name, value in use.options.items() if not (extras and name == "draws")}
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
