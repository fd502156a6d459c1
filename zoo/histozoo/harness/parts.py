"""A run falls into parts with samples of their own: the pixels, and each grid of stored features."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from histozoo.api.errors import InputError, some
from histozoo.api.recipe import Recipe, parse
from histozoo.data.samples import Samples
from histozoo.harness.arguments import CUTTING
from histozoo.harness.registry import Registry
from histozoo.harness.request import Request
from histozoo.harness.resolve import stored_at

Origins = Collection[Path | None]
"""Where features are stored. None stands for all the backbones that take pixels."""


def read_parts(request: Request, scratch: Path) -> list[tuple[Request, Samples]]:
    """Each request has only the recipes that run on its samples."""
    suite = replace(request.suite, record=replace(request.suite.record, baselines=()))
    used = {recipe: _origins(recipe, request.registry) for recipe in replace(request, suite=suite).recipes()}
    origins = list(dict.fromkeys(each for own in used.values() for each in own))
    if not any(origins):
        return [(request, request.read(scratch))]
    for recipe in (recipe for recipe, own in used.items() if None in own and own[1:]):
        raise InputError(
            f"{recipe} joins stored features to those of pixels. `histozoo embed` can store both."
        )
    unused = {name: None for name in (*CUTTING, "mask_classes") if request.settings[name]}
    if unused and None not in origins:
        flag = next(iter(unused)).replace("_", "-")
        raise InputError(
            f"--{flag} is for cutting slides, and stored features are cut already. Leave it out."
        )
    own = replace(request, suite=suite, baseline=False, settings=request.settings | unused)

    found: list[tuple[list[Path], Samples]] = []
    for path in filter(None, origins):
        samples = own.read(scratch, path)
        at = next((at for at, (_, each) in enumerate(found) if _are_alike(each, samples)), None)
        if at is None:
            found.append(([path], samples))
        else:
            found[at] = [*found[at][0], path], _joined(found[at][1], samples)
    for recipe, paths in used.items():
        if any(paths) and not any(set(paths) <= set(together) for together, _ in found):
            raise InputError(f"{recipe} needs features of the same patches, and {some(paths)} have others.")
    if len({frozenset(samples.column("slide")) for _, samples in found}) > 1:
        logging.getLogger("histozoo").warning(
            "The stored backbones lack different slides, so they are ranked in separate tables. "
            "For one table, list only the slides that all of them have."
        )
    parts: list[tuple[Request, Origins, Samples]] = [(own, *each) for each in found]
    parts += [(request, [None], request.read(scratch))] if None in origins else []
    if not parts[1:]:
        return [(own, found[0][1])]
    return [
        (replace(each, takes=partial(_is_among, paths, request.registry)), samples)
        for each, paths, samples in parts
    ]


def _origins(recipe: Recipe, registry: Registry) -> list[Path | None]:
    steps = (step for each in recipe.members or [recipe] for step in parse(each.backbone))
    return list(dict.fromkeys(stored_at(step.name, registry) for step in steps))


def _is_among(origins: Origins, registry: Registry, recipe: Recipe) -> bool:
    return _origins(recipe, registry)[0] in origins


def _are_alike(first: Samples, second: Samples) -> bool:
    """Whether they have the same folds, so that it is all one to a row whether they are joined."""
    assert first.stored and second.stored
    copies = first.stored.first.copies, second.stored.first.copies
    return first.table.equals(second.table) and np.array_equal(*copies)


def _joined(first: Samples, second: Samples) -> Samples:
    assert first.stored and second.stored
    stored = replace(first.stored, backbones={**first.stored.backbones, **second.stored.backbones})
    return replace(first, stored=stored, notes=tuple(dict.fromkeys([*first.notes, *second.notes])))
