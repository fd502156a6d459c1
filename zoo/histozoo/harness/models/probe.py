"""A model keeps its answers to a few synthetic images, and must give them again wherever it is loaded.

That catches an edited plugin, a changed library and a damaged file alike, whatever their versions say.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.engine.probe import probe_images, straying
from histozoo.harness.extractor import Batch, Extractor
from histozoo.harness.models.model import Model

_COUNT, _LARGEST_PX = 4, 256
_MOST_STRAYING = {True: 0.01, False: 0.35}  # of the features, by whether both sides ran in fp32
_MOST_CHANGE = 1e-3  # of a probability


def images_for(patch_px: int) -> Array:
    return np.stack(probe_images(_COUNT, min(patch_px, _LARGEST_PX)))


def batch_of(extractor: Extractor, images: Sequence[Image] | Array, pool: Executor) -> Batch:
    if isinstance(images, np.ndarray) and images.ndim == 2:  # for a model of stored features
        return Batch(extractor, (), pool, _table, {0: images})
    return Batch(extractor, list(map(extractor.prepare, images)), pool, _table)


def _table() -> pd.DataFrame:
    places = np.arange(_COUNT)
    names = dict.fromkeys(("group", "site", "slide"), "probe")
    return pd.DataFrame({"id": places.astype(str), **names, "x": places, "y": 0, "column": places, "row": 0})


def ask(model: Model, pool: Executor) -> dict[str, Any]:
    """Of a model whose extractors have started."""
    if stored := model.about.get("stored"):
        images: Array = np.random.default_rng(0).standard_normal((_COUNT, stored["width"]), np.float32)
    else:
        images = images_for(model.about["patches"]["px"])
    batches = {own: batch_of(own, images, pool) for own in model.extractors}
    judged = model.judge(batches)
    features = batches[model.later].features() if model.later else None
    scored = model.finish(_table(), judged, features)
    return {
        "images": images,
        "features": [own.known for own in batches.values()],
        "is_fp32": [own.precisions <= {"fp32"} for own in batches],
        "probabilities": [own for own, _ in judged],
        "final": [each.probabilities for each in (scored.patches, scored.slides) if each],
    }


def check(model: Model, answers: dict[str, Any], pool: Executor, to_the_end: bool = False) -> None:
    """The heads get the stored features, so that another precision does not count against them."""
    batches = {own: batch_of(own, answers["images"], pool) for own in model.extractors}
    for batch, known, was_fp32 in zip(batches.values(), answers["features"], answers["is_fp32"], strict=True):
        own = batch.extractor
        if 0 in known:
            now, most = batch.features(), _MOST_STRAYING[was_fp32 and own.precisions <= {"fp32"}]
            if now.shape != known[0].shape or (straying(now, known[0]) or 0) > most:
                uses: list[Any] = [*own.transforms, *own.backbones]
                names = " or ".join(use.record.name for use in uses)
                raise InputError(f"{names} no longer gives the features that it was fitted on")
        batch.known = dict(known)
    judged = model.judge(batches)
    pairs = list(zip((own for own, _ in judged), answers["probabilities"], strict=True))
    if to_the_end:
        scored = model.finish(_table(), judged, batches[model.later].features() if model.later else None)
        final = [each.probabilities for each in (scored.patches, scored.slides) if each]
        pairs += zip(final, answers["final"], strict=True)
    if not all(np.allclose(now, then, rtol=0, atol=_MOST_CHANGE) for now, then in pairs):
        raise InputError("it does not predict as it did when it was fitted")
