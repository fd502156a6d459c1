"""From flags, a suite's own recipes and --option to the recipes of a run, still as text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from histozoo.api.errors import InputError, suggest
from histozoo.api.recipe import Recipe, Step, parse, shorthand
from histozoo.api.records import TRUST, Aggregator, Backbone, Suite
from histozoo.harness.registry import Registry
from histozoo.harness.resolve import Resolved, combines, lacks_network, with_defaults

_LATER = ("corrector", "aggregator")


def grid(
    suite: Suite,
    recipes: Sequence[Recipe],
    flags: dict[str, list[str]],
    options: Sequence[str],
    registry: Registry,
    has_patch_labels: bool | None = None,
    presets: Sequence[Recipe] = (),
    is_part: bool = False,
) -> list[Recipe]:
    """A typed value wins over `options`, those over a suite's recipe, and that over the suite's options.

    Until the data is read, `has_patch_labels` is None. `is_part`: other samples of the run may use an option.
    """
    pooling = [text for text in flags.get("strategy", []) if combines(text, registry)]
    alone = flags | {"strategy": [text for text in flags.get("strategy", []) if text not in pooling]}
    # Presets stand in for the suite's own recipes. They take only what follows the patch predictions.
    usual = next(iter(suite.methods), Recipe()).aggregator
    named = [replace(each, aggregator=each.aggregator or usual) for each in presets]
    chosen = list(_vary(suite, named, {part: flags.get(part, []) for part in _LATER})) if named else []
    if not named or recipes or any(values for part, values in alone.items() if part not in _LATER):
        chosen += _vary(suite, recipes, alone)
    varied = [with_defaults(recipe, registry) for recipe in chosen]
    # Of a suite's methods, those that the named backbones can have.
    if flags.get("backbone") and not (recipes or alone["strategy"]):
        varied = [recipe for recipe in varied if not lacks_network(recipe, registry)] or varied
    varied += [with_defaults(each, registry) for text in pooling for each in _ensembles(text, varied)]
    varied += [with_defaults(recipe, registry) for recipe in suite.baselines]
    asked = [{part for part, text in each.parts.items() if text} for each in recipes]
    by_slide = []
    if not set().union(filter(flags.__getitem__, flags), *asked) - {"backbone", "transform"}:
        unasked = [each.record.name for each in registry.of_kind(Aggregator) if vars(each.record)["default"]]
        singles = [recipe for recipe in varied if not recipe.members]
        by_slide = [
            with_defaults(replace(each, aggregator=name), registry) for each in singles for name in unasked
        ]
    if by_slide and has_patch_labels is False:
        varied = by_slide
    varied = [each for recipe in varied for each in (*recipe.members, recipe)]
    _check_used(varied + (by_slide if has_patch_labels is None else []), () if is_part else options)
    typed = {text for texts in flags.values() for text in texts}
    written = (own for each in (*recipes, *presets) for own in (each, *each.members))
    typed |= {text for own in written for text in own.parts.values()}
    return list(dict.fromkeys(with_options(recipe, suite, options, typed) for recipe in varied))


def with_options(recipe: Recipe, suite: Suite, options: Sequence[str], typed: Collection[str] = ()) -> Recipe:
    given, usual = ([_option(text) for text in texts] for texts in (options, suite.options))
    return recipe.mapped(lambda text: _with_options(_with_options(text, given, text in typed), usual, True))


def baselines(recipes: Sequence[Recipe], registry: Registry) -> list[Recipe]:
    """Each baseline backbone alone, for each level at which these recipes are scored without it."""
    found = []
    for name in (each.record.name for each in registry.of_kind(Backbone) if vars(each.record)["baseline"]):
        for by_slide in dict.fromkeys(bool(recipe.aggregator) for recipe in recipes):
            own = [recipe for recipe in recipes if bool(recipe.aggregator) == by_slide]
            plain = ([step.name for step in parse(each.backbone)] for each in own if not each.transform)
            if [name] not in plain:
                found.append(with_defaults(Recipe(name, aggregator=own[0].aggregator), registry))
    return found


def sets_options(options: Sequence[str], part: str) -> bool:
    return any(_applies(_option(text), step.name) for text in options for step in parse(part))


def check_trust(recipe: Resolved, typed: Iterable[str]) -> None:
    """A result, a recipe or a suite may be anyone's, so only what is `typed` lets a model's code run."""
    words = [step for text in typed for step in parse(text)]
    for step, use in zip(parse(recipe.recipe.backbone), recipe.backbones, strict=False):
        said = [_keyed(word).get(TRUST) for word in words if _applies(word, step.name)]
        if use.options.get(TRUST) and _keyed(step)[TRUST] not in said:
            option = shorthand({"name": step.name, TRUST: _keyed(step)[TRUST]})
            raise InputError(
                f"{step.name} would run code that comes with it, and no file can give your word for that. "
                f"If you have read and trust it, add --option {option}"
            )


def _vary(suite: Suite, recipes: Sequence[Recipe], flags: dict[str, list[str]]) -> Iterator[Recipe]:
    """Flags vary the given recipes. With none given: the suite's own, or its methods for named backbones."""
    given = {part: values for part, values in flags.items() if values}
    for base in recipes or (suite.methods if "backbone" in given else suite.recipes) or [Recipe()]:
        for values in product(*given.values()):
            changes: dict[str, Any] = dict(zip(given, values, strict=True))
            if base.members:  # what comes before the patch predictions is theirs
                theirs = {part: changes.pop(part) for part in list(changes) if part not in _LATER}
                changes["members"] = [replace(member, **theirs) for member in base.members]
            yield replace(base, **changes)


def _ensembles(strategy: str, recipes: Sequence[Recipe]) -> Iterator[Recipe]:
    """Of all the other recipes, once for each way in which those go on."""
    members = [recipe.plain for recipe in recipes if recipe.strategy and not recipe.members]
    endings = dict.fromkeys((each.corrector, each.aggregator) for each in recipes if each.strategy)
    for corrector, aggregator in endings:
        yield Recipe(strategy=strategy, corrector=corrector, aggregator=aggregator, members=members)


def _applies(option: Step, name: str) -> bool:
    return option.name == name or (option.name.endswith("*") and name.startswith(option.name[:-1]))


def _with_options(text: str, given: Sequence[Step], own_first: bool) -> str:
    """One part of a recipe. It stays as it was written unless an option changes it."""
    before = [{"name": step.name} | _keyed(step) for step in parse(text)]
    after = [dict(tree) for tree in before]
    for (own, tree), option in product(zip(before, after, strict=True), given):
        if _applies(option, own["name"]):
            tree |= _keyed(option) | (own if own_first else {})
    return text if after == before else shorthand(after)


def _check_used(recipes: Iterable[Recipe], options: Sequence[str]) -> None:
    names = [step.name for recipe in recipes for text in recipe.parts.values() for step in parse(text)]
    for text in options:
        if not any(_applies(_option(text), name) for name in names):
            name = _option(text).name
            raise InputError(f"--option {text}: no recipe of this run uses {name!r}. {suggest(name, names)}")


def _option(text: str) -> Step:
    if len(steps := parse(text)) != 1 or not steps[0].options:
        raise InputError(f"--option takes name:key=value, not {text!r}.")
    return steps[0]


def _keyed(step: Step) -> dict[str, str]:
    return {key.replace("-", "_"): value for key, value in step.options.items()}
