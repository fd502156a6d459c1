"""From a recipe's text to plugins with typed options. What cannot run is refused here."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from histozoo.api.errors import InputError, some
from histozoo.api.recipe import Recipe, Step, parse
from histozoo.api.records import Aggregator, Backbone, Corrector, Head, Record, Strategy, Transform
from histozoo.data.files import file_digest
from histozoo.data.stored.folder import HDF5, NO_PICKLES, holds_features
from histozoo.harness.options import bind, options_of
from histozoo.harness.registry import Entry, Registry

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


@dataclass(frozen=True)
class Use[R: Record]:
    """One plugin with the options given to it."""

    record: R
    options: dict[str, Any]
    entry: Entry | None = None
    """None for a model named by hub id or folder."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        """An option that names a file stands for the file's content. Defaults are part of the code."""
        if vars(self.record).get("stored"):  # known by their content alone, so that they can be moved
            return {"name": "stored features", "options": {}}
        defaults = options_of(self.record)
        files = {name: each.default for name, each in defaults.items() if isinstance(each.default, Path)}
        files = {} if isinstance(self.record, Backbone) else files  # weights are hashed with the network
        options = {
            name: file_digest(value) if isinstance(value, Path) else value
            for name, value in (files | self.options).items()
            if value != defaults[name].default or isinstance(value, Path)
        }
        if not self.entry:
            return {"name": self.record.name, "options": options}
        origin = {"package": self.entry.package, "version": self.entry.version, "code": self.entry.code}
        return {"name": self.record.name, "options": options, **origin}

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

    @property
    def later(self) -> list[Use[Any]]:
        """The stages after the patch predictions."""
        return [use for use in self.stages if use is not self.strategy]

    @property
    def uses(self) -> list[Use[Any]]:
        return [*self.backbones, *self.transforms, *self.heads, *self.stages]

    def needs(self, what: str) -> bool:
        return any(what in use.record.needs for use in self.stages)

    @property
    def plain(self) -> Resolved:
        return replace(self, recipe=self.recipe.plain, correctors=[], aggregator=None)

    @property
    def plugins(self) -> dict[str, list[dict[str, Any]]]:
        return identities(self.uses)


def identities(uses: Iterable[Use[Any]]) -> dict[str, list[dict[str, Any]]]:
    """By kind."""
    found: dict[str, list[dict[str, Any]]] = {}
    for use in uses:
        found.setdefault(use.record.kind, []).append(use.identity)
    return found


def with_defaults(recipe: Recipe, registry: Registry) -> Recipe:
    """With the default strategy and head filled in, and without the parts that would not run."""
    if recipe.members or combines(recipe.strategy, registry):
        return _ensemble(recipe, registry)
    if recipe.aggregator not in ("", "none"):
        aggregator = _named(registry, Aggregator, recipe.aggregator)
        if "predictions" not in aggregator.needs:
            return replace(recipe, strategy="", head="", corrector="")
    defaults = (entry.record.name for entry in registry.of_kind(Strategy) if vars(entry.record)["default"])
    name = recipe.strategy or next(defaults, "")
    head = _named(registry, Strategy, name).head
    return replace(recipe, strategy=name, head=(recipe.head or head) if head else "")


def combines(strategy: str, registry: Registry) -> bool:
    return bool(strategy) and "members" in _named(registry, Strategy, strategy).needs


def lacks_network(recipe: Recipe, registry: Registry) -> bool:
    records = (each.record for step in parse(recipe.backbone) for each in registry.named(Backbone, step.name))
    needs = _named(registry, Strategy, recipe.strategy).needs if recipe.strategy else ()
    stored = (stored_at(step.name, registry) for step in parse(recipe.backbone))
    return "network" in needs and (any(vars(record)["function"] for record in records) or any(stored))


def stored_at(name: str, registry: Registry) -> Path | None:
    """Where the backbone's features lie, if it is a stored one."""
    if entries := registry.named(Backbone, name):
        return Path(path).expanduser() if (path := vars(entries[0].record)["stored"]) else None
    return path if holds_features(path := Path(name).expanduser()) else None


def _ensemble(recipe: Recipe, registry: Registry) -> Recipe:
    """Its `backbone` only names those of its members, for the board."""
    if not combines(recipe.strategy, registry):
        raise InputError(
            "A recipe with members needs a strategy that combines them. See `histozoo list strategies`."
        )
    if any(each.members or {each.corrector, each.aggregator} - {"", "none"} for each in recipe.members):
        raise InputError(
            f"The members of {recipe.strategy} can have no corrector, aggregator or members. "
            "Give a corrector or aggregator to the whole."
        )
    members = list(dict.fromkeys(with_defaults(each.plain, registry) for each in recipe.members))
    if len(members) < 2:
        raise InputError(f"{recipe.strategy} needs two or more other recipes. Name more backbones or heads.")
    uses = Counter("+".join(step.name for step in parse(each.backbone)) for each in members)
    names = (f"{name} x{number}" if number > 1 else name for name, number in uses.items())
    return replace(recipe, backbone=", ".join(names), transform="", head="", members=members)


def _named[R: Record](registry: Registry, kind: type[R], text: str) -> R:
    return cast(R, registry.find(kind, _only_step(kind, text).name).record)


def resolve(recipe: Recipe, registry: Registry) -> Resolved:
    """The recipe has been through `with_defaults`."""

    def uses[R: Record](kind: type[R], text: str) -> list[Use[R]]:
        return [] if text == "none" else [_use(registry, kind, step) for step in parse(text)]

    backbones = [] if recipe.members else uses(Backbone, recipe.backbone)
    if not (backbones or recipe.members):
        raise InputError("Name a backbone with -b. `histozoo list backbones` shows some.")
    aggregator = (
        None if recipe.aggregator in ("", "none") else find_one(registry, Aggregator, recipe.aggregator)
    )
    strategy = find_one(registry, Strategy, recipe.strategy) if recipe.strategy else None
    transforms, heads = uses(Transform, recipe.transform), uses(Head, recipe.head)
    if recipe.head and not heads:
        raise InputError(f"The strategy {recipe.strategy} needs a head.")
    recipe = recipe.mapped(lambda text: "" if text == "none" else text)
    correctors = uses(Corrector, recipe.corrector)
    resolved = Resolved(recipe, backbones, transforms, strategy, heads, correctors, aggregator)
    if recipe.members and resolved.needs("features"):
        raise InputError(f"{recipe} needs features, and {recipe.strategy} has only its members' predictions.")
    if resolved.needs("network") and (plain := [use.record.name for use in backbones if use.record.function]):
        raise InputError(
            f"{recipe} needs a network, not {some(plain)}. Name one with -b, or use --strategy frozen."
        )
    _check_stored(resolved)
    return resolved


def _check_stored(recipe: Resolved) -> None:
    for name in (use.record.name for use in recipe.backbones if use.record.stored):
        for use in recipe.transforms:
            raise InputError(
                f"The transform {use.record.name} needs pixels, and {name} has only stored features. "
                "Use --transform none."
            )
        for stage in recipe.stages:
            for need in (need for need in ("network", "pixels") if need in stage.record.needs):
                raise InputError(
                    f"The {stage.record.kind} {stage.record.name} needs the {need}, and {name} has only "
                    "stored features. Use one that works on features."
                )


def find_one[R: Record](registry: Registry, kind: type[R], text: str) -> Use[R]:
    return _use(registry, kind, _only_step(kind, text))


def _only_step(kind: type[Record], text: str) -> Step:
    if len(steps := parse(text)) != 1:
        raise InputError(f"Name one {kind.kind}, not {text!r}.")
    return steps[0]


def _use[R: Record](registry: Registry, kind: type[R], step: Step) -> Use[R]:
    hint = ""
    if kind is Backbone and not registry.named(kind, step.name):
        if stored := stored_at(step.name, registry):
            record = cast(R, Backbone(step.name, stored=stored))
            return Use(record, bind(record, step.options))
        source = step.name.removeprefix("hf-hub:").removeprefix("hf_hub:")
        if source.lower().endswith(HDF5):
            raise InputError(f"{source}: no such file.")
        if Path(source).expanduser().is_dir() or _HUB_ID.fullmatch(source):
            record = cast(R, Backbone(source, source=source))
            return Use(record, bind(record, step.options))
        if Path(source).is_file():
            raise InputError(
                f"{source} is a file. Pass its model's folder, or NAME:weights={source}."
                + f" {NO_PICKLES}" * source.endswith(".pt")
            )
        if re.search(r"[/\\]", source):
            raise InputError(f"{source}: no such model folder, or folder of features.")
        hint = " Other models go by hub id (timm/convnext_tiny.fb_in22k) or by folder."
    entry = registry.find(kind, step.name, hint)
    return Use(cast(R, entry.record), bind(entry.record, step.options), entry)
