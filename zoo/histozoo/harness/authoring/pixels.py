"""The contracts of backbones and transforms. Each clause raises `InputError`, or says what it saw."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError, count, some
from histozoo.api.records import NETWORK_SETTINGS, TRUST, Backbone, Transform
from histozoo.engine import hardware
from histozoo.engine.blueprint import Blueprint, draw_up
from histozoo.engine.probe import probe_images, straying
from histozoo.engine.runtime import MAX_STRAYING_FP32, prepare
from histozoo.harness.chain import Chain
from histozoo.harness.features import function_runner, with_settings
from histozoo.harness.resolve import Use

Clauses = dict[str, Callable[[], str]]
# Sizes differ, and blank tiles are where a division by zero hides.
_IMAGES = [*probe_images(6), *probe_images(2, 50)]
_BLANKS = [np.full((64, 64, 3), level, np.uint8) for level in (255, 0)]


def of_backbone(use: Use[Backbone]) -> Clauses:
    if use.record.stored:
        raise InputError(
            f"{use.record.name} is stored features, and has no code to check. A run checks its files."
        )
    own = _Function(use) if use.record.function else _Network(use)
    clauses: Clauses = {"shape": own.shape, "finite": own.finite, "determinism": own.determinism}
    if isinstance(own, _Network):
        clauses = (
            {"weights": own.weights, "mode": own.mode} | clauses | {"batch": own.batch, "graph": own.graph}
        )
    return clauses | {"speed": own.speed}


class _Function:
    def __init__(self, use: Use[Backbone]) -> None:
        self.use = use

    def features(self, images: Sequence[Image]) -> Array:
        with ThreadPoolExecutor(hardware.cores()) as pool:
            return function_runner(self.use)(images, pool).astype(np.float32)

    def shape(self) -> str:
        if not np.ptp(found := self.features(_IMAGES), axis=0).any():
            raise InputError("it gives every image the same features")
        record = self.use.record if self.use.record.function else with_settings(self.use)[0]
        is_as_recorded = self.use.options.keys() <= {*NETWORK_SETTINGS, TRUST}
        if is_as_recorded and record.width not in (None, found.shape[1]):
            raise InputError(
                f"it gives {count(found.shape[1], 'feature')}, and its width says {record.width}"
            )
        return count(found.shape[1], "feature")

    def finite(self) -> str:
        for name, images in (("stained", _IMAGES), ("white", _BLANKS[:1]), ("black", _BLANKS[1:])):
            if not np.isfinite(self.features(images)).all():
                raise InputError(f"it gives NaN or infinity for a {name} tile")
        return "also on blank tiles"

    def determinism(self) -> str:
        if not _agree(self.features(_IMAGES), self.features(_IMAGES)):
            raise InputError("it gives other features each time. Is there dropout, or some random step?")
        return ""

    def speed(self) -> str:
        return _rate(self.features)


class _Network(_Function):
    @cached_property
    def blueprint(self) -> Blueprint:
        return draw_up(*with_settings(self.use), self.use.identity)

    @cached_property
    def encoder(self) -> Callable[..., Array]:
        import torch

        from histozoo.engine.networks import build

        encoder = build(self.blueprint)
        return torch.no_grad()(
            lambda images: encoder(torch.tensor(np.stack(list(map(encoder.resize, images))))).numpy()
        )

    def features(self, images: Sequence[Image]) -> Array:
        return self.encoder(images)

    def weights(self) -> str:
        """What is loaded is the same whatever the seed. What is not is drawn afresh."""
        from histozoo.engine.networks.build import load

        first, second = (load(self.blueprint, seed).model.state_dict() for seed in (1, 2))
        if drawn := [name for name in first if not first[name].equal(second[name])]:
            raise InputError(
                f"{len(drawn):,} of its {len(first):,} tensors are drawn at random, and not loaded: "
                f"{some(drawn, 3)}. Give weights=FILE, which loads strictly"
            )
        return count(sum(each.numel() for each in first.values()), "number")

    def mode(self) -> str:
        from histozoo.engine.networks import build
        from histozoo.engine.networks.build import load

        if stuck := [type(each).__name__ for each in build(self.blueprint).model.modules() if each.training]:
            raise InputError(f"its {some(dict.fromkeys(stuck))} stays in training mode after eval()")
        modules = load(self.blueprint, 0).model.modules() if self.use.record.network else ()
        kinds = {type(each).__name__ for each in modules if each.training}
        if moody := sorted(name for name in kinds if "Drop" in name or "BatchNorm" in name):
            raise InputError(f"its {some(moody)} is left in training mode. Return model.eval()")
        return "evaluation"

    def batch(self) -> str:
        if not _agree(np.concatenate([self.features([each]) for each in _IMAGES]), self.features(_IMAGES)):
            raise InputError("an image's features depend on the others in its batch")
        return "features do not depend on it"

    def graph(self) -> str:
        """One that will not convert still runs, in PyTorch."""
        checked = prepare(self.blueprint, "cpu", "fp32").checked
        if checked.fallback and "disagrees" in checked.fallback:
            raise InputError(checked.fallback)
        if checked.fallback:
            return f"none, so it will run more slowly ({checked.fallback})"
        return f"strays {checked.straying['fp32']:.1e} from PyTorch"

    def speed(self) -> str:
        runtime = prepare(self.blueprint, "auto", "auto")
        runner = runtime.open()
        with ThreadPoolExecutor(hardware.cores()) as pool:
            rate = _rate(lambda images: runner(images, pool))
        return f"{rate}, in {runtime.checked.runtime} {runtime.precision}"


def of_transform(use: Use[Transform]) -> Clauses:
    def views(images: Sequence[Image]) -> list[list[Image]]:
        return list(map(Chain([use]), images))

    def shape() -> str:
        if len(numbers := {len(own) for own in views(_IMAGES + _BLANKS)}) > 1:
            raise InputError("it makes more views of one image than of another")
        return count(numbers.pop(), "view")

    def determinism() -> str:
        first, second = ([view for own in views(_IMAGES) for view in own] for _ in range(2))
        if not all(map(np.array_equal, first, second, strict=True)):
            raise InputError("it gives other pixels each time. Take an rng parameter, and draw from that")
        return ""

    return {"shape": shape, "determinism": determinism, "speed": lambda: _rate(views)}


def _agree(features: Array, reference: Array) -> bool:
    return (error := straying(features, reference)) is not None and error <= MAX_STRAYING_FP32


def _rate(work: Callable[[Sequence[Image]], object]) -> str:
    work(images := probe_images(16, 224))  # warms up
    began = time.perf_counter()
    work(images)
    return f"about {len(images) / (time.perf_counter() - began):,.0f} images of 224 px a second"
