"""The seven hooks. Each returns cheap records and imports nothing heavy."""

from collections.abc import Iterable

import pluggy

from histozoo.api.records import Aggregator, Backbone, Corrector, Head, Strategy, Suite, Transform

hookspec = pluggy.HookspecMarker("histozoo")
hookimpl = pluggy.HookimplMarker("histozoo")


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
