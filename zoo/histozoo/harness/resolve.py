"""From a recipe's text to plugins with typed options. What cannot run is refused here."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from histozoo.api.errors import InputError, some
from histozoo.api.recipe import Recipe, Step, parse
from histozoo.api.records import Aggregator, Backbone, Corrector, Head, Record, Strategy, Transform
from histozoo.data.files import file_digest
from histozoo.harness.options import bind, options_of
from histozoo.harness.registry import Entry, Registry

R = TypeVar("R", bound=Record)
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


@dataclass(frozen=True)
class Use(Generic[R]):
    """One plugin with the options given to it."""

    record: R
    options: dict[str, Any]
    entry: Entry | None = None
    """None for a model named by hub id or folder."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        """An option that names a file stands for the file's content. Defaults are part of the code."""
        defaults = options_of(self.record)
        options = {
            name: file_digest(value) if isinstance(value, Path) else value
            for name, value in self.options.items()
            if value != defaults[name].default or isinstance(value, Path)
        }
        if not self.entry:
            return {"name": self.record.name, "options": options}
        origin = {"package": self.entry.package, "version": self.entry.version}
        return {
            "name": self.record.name,
            "options": options,
            **origin,
            "code": self.entry.code,
        }

    def make(self) -> Any:
        return vars(self.record)["make"](**self.options)


@dataclass(frozen=True)
class Resolved:
    recipe: Recipe
    """As typed, with the default strategy and head filled in."""
    backbones: list[Use[Backbone]]
    transforms: list[Use[Transform]]
    strategy: Use[Strategy] | None
    """None where an aggregator works on features alone."""
    heads: list[Use[Head]]
    correctors: list[Use[Corrector]]
    aggregator: Use[Aggregator] | None

    @property
    def stages(self) -> list[Use[Any]]:
        """The parts that declare `needs`."""
        return [use for use in (self.strategy, *self.correctors, self.aggregator) if use]

    def needs(self, what: str) -> bool:
        return any(what in use.record.needs for use in self.stages)

    @property
    def plugins(self) -> dict[str, list[dict[str, Any]]]:
        """The identity of each part, by kind."""
        found: dict[str, list[dict[str, Any]]] = {}
        uses: list[Use[Any]] = [*self.backbones, *self.transforms, *self.heads, *self.stages]
        for use in uses:
            found.setdefault(use.record.kind, []).append(use.identity)
        return found


def with_defaults(recipe: Recipe, registry: Registry) -> Recipe:
    """With the default strategy and head filled in, and without the parts that would not run."""
    if recipe.aggregator not in ("", "none"):
        aggregator = _named(registry, Aggregator, recipe.aggregator)
        if "predictions" not in aggregator.needs:
            return replace(recipe, strategy="", head="", corrector="")
    defaults = (entry.record.name for entry in registry.of_kind(Strategy) if vars(entry.record)["default"])
    name = recipe.strategy or next(defaults, "")
    head = _named(registry, Strategy, name).head
    return replace(recipe, strategy=name, head=(recipe.head or head) if head else "")


def _named(registry: Registry, kind: type[R], text: str) -> R:
    return cast(R, registry.find(kind, _only_step(kind, text).name).record)


def resolve(recipe: Recipe, registry: Registry) -> Resolved:
    """The recipe has been through `with_defaults`."""

    def uses(kind: type[R], text: str) -> list[Use[R]]:
        return [] if text == "none" else [_use(registry, kind, step) for step in parse(text)]

    if not (backbones := uses(Backbone, recipe.backbone)):
        raise InputError("Name a backbone with -b. `histozoo list backbones` shows some.")
    aggregator = (
        find_one(registry, Aggregator, recipe.aggregator) if uses(Aggregator, recipe.aggregator) else None
    )
    strategy = find_one(registry, Strategy, recipe.strategy) if recipe.strategy else None
    transforms, heads = uses(Transform, recipe.transform), uses(Head, recipe.head)
    if recipe.head and not heads:
        raise InputError(f"The strategy {recipe.strategy} needs a head.")
    recipe = Recipe(**{part: "" if text == "none" else text for part, text in vars(recipe).items()})
    resolved = Resolved(
        recipe, backbones, transforms, strategy, heads, uses(Corrector, recipe.corrector), aggregator
    )
    if resolved.needs("network") and (plain := [use.record.name for use in backbones if use.record.function]):
        raise InputError(
            f"{recipe} needs a network, not {some(plain)}. Name one with -b, or use --strategy frozen."
        )
    return resolved


def find_one(registry: Registry, kind: type[R], text: str) -> Use[R]:
    return _use(registry, kind, _only_step(kind, text))


def _only_step(kind: type[Record], text: str) -> Step:
    if len(steps := parse(text)) != 1:
        raise InputError(f"Name one {kind.kind}, not {text!r}.")
    return steps[0]


def _use(registry: Registry, kind: type[R], step: Step) -> Use[R]:
    hint = ""
    if kind is Backbone and not registry.named(kind, step.name):
        source = step.name.removeprefix("hf-hub:").removeprefix("hf_hub:")
        if Path(source).expanduser().is_dir() or _HUB_ID.fullmatch(source):
            record = cast(R, Backbone(source, source=source))
            return Use(record, bind(record, step.options))
        if Path(source).is_file():
            raise InputError(f"{source} is a file. Pass its model's folder, or NAME:weights={source}.")
        if re.search(r"[/\\]", source):
            raise InputError(f"{source}: no such model folder.")
        hint = " Other models go by hub id (timm/convnext_tiny.fb_in22k) or by folder."
    entry = registry.find(kind, step.name, hint)
    return Use(cast(R, entry.record), bind(entry.record, step.options), entry)
