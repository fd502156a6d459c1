"""The hooks. Each returns cheap records and imports nothing heavy."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, overload

import pluggy

from histozoo.api.records import Aggregator, Backbone, Corrector, Head, Preset, Strategy, Suite, Transform


class _Marker:
    """pluggy's marker, which also notes when each plugin was imported, to tell later edits by."""

    def __init__(self) -> None:
        self.imported: dict[str, float] = {}

    @overload
    def __call__[F: Callable[..., Any]](self, function: F) -> F: ...
    @overload
    def __call__[F: Callable[..., Any]](self, **options: Any) -> Callable[[F], F]: ...

    def __call__(self, function: Any = None, **options: Any) -> Any:
        if function is None:
            return partial(self, **options)
        self.imported[function.__module__] = time.time()
        return pluggy.HookimplMarker("histozoo")(function, **options)


hookspec = pluggy.HookspecMarker("histozoo")
hookimpl = _Marker()


@hookspec
def histozoo_backbones() -> Iterable[Backbone]:
    raise NotImplementedError


@hookspec
def histozoo_transforms() -> Iterable[Transform]:
    raise NotImplementedError


@hookspec
def histozoo_strategies() -> Iterable[Strategy]:
    raise NotImplementedError


@hookspec
def histozoo_heads() -> Iterable[Head]:
    raise NotImplementedError


@hookspec
def histozoo_correctors() -> Iterable[Corrector]:
    raise NotImplementedError


@hookspec
def histozoo_aggregators() -> Iterable[Aggregator]:
    raise NotImplementedError


@hookspec
def histozoo_suites() -> Iterable[Suite]:
    raise NotImplementedError


@hookspec
def histozoo_presets() -> Iterable[Preset]:
    raise NotImplementedError
