"""From flags, a suite's own recipes and --option to the recipes of a run, still as text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from histozoo.api.errors import InputError, suggest
from histozoo.api.recipe import Recipe, Step, parse, shorthand
from histozoo.api.records import Aggregator, Suite
from histozoo.harness.registry import Registry
from histozoo.harness.resolve import with_defaults


def grid(
    suite: Suite,
    recipes: Sequence[Recipe],
    flags: dict[str, list[str]],
    options: Sequence[str],
    registry: Registry,
    has_patch_labels: bool | None = None,
) -> list[Recipe]:
    """A typed value wins over `options`, those over a suite's recipe, and that over the suite's options.

    Until the data is read, `has_patch_labels` is None.
    """
    varied = [with_defaults(recipe, registry) for recipe in _vary(suite, recipes, flags)]
    unasked = [entry.record.name for entry in registry.of_kind(Aggregator) if vars(entry.record)["default"]]
    by_slide = [
        with_defaults(replace(recipe, aggregator=name), registry) for recipe in varied for name in unasked
    ]
    asked = [{part for part, text in vars(each).items() if text} for each in recipes]
    if set().union(filter(flags.__getitem__, flags), *asked) - {"backbone", "transform"}:
        by_slide = []
    if by_slide and has_patch_labels is False:
        varied = list(dict.fromkeys(by_slide))
    _check_used(varied + (by_slide if has_patch_labels is None else []), options)
    typed = {
        text for texts in [*flags.values(), *(vars(each).values() for each in recipes)] for text in texts
    }
    return [with_options(recipe, suite, options, typed) for recipe in varied]


def with_options(recipe: Recipe, suite: Suite, options: Sequence[str], typed: Collection[str] = ()) -> Recipe:
    given, usual = ([_option(text) for text in texts] for texts in (options, suite.options))
    parts = {part: _with_options(text, given, text in typed) for part, text in vars(recipe).items()}
    return Recipe(**{part: _with_options(text, usual, True) for part, text in parts.items()})


def _vary(suite: Suite, recipes: Sequence[Recipe], flags: dict[str, list[str]]) -> Iterator[Recipe]:
    """Flags vary the given recipes. With none given: the suite's own, or its methods for named backbones."""
    given = {part: values for part, values in flags.items() if values}
    for base in recipes or (suite.methods if "backbone" in given else suite.recipes) or [Recipe()]:
        for values in product(*given.values()):
            yield replace(base, **dict(zip(given, values, strict=True)))
    yield from suite.baselines


def _with_options(text: str, given: Sequence[Step], own_first: bool) -> str:
    """One part of a recipe. It stays as it was written unless an option changes it."""
    before = [{"name": step.name} | _keyed(step) for step in parse(text)]
    after = [dict(tree) for tree in before]
    for (own, tree), option in product(zip(before, after, strict=True), given):
        if option.name == own["name"]:
            tree |= _keyed(option) | (own if own_first else {})
    return text if after == before else shorthand(after)


def _check_used(recipes: Iterable[Recipe], options: Sequence[str]) -> None:
    names = [step.name for recipe in recipes for text in vars(recipe).values() for step in parse(text)]
    for text in options:
        if (name := _option(text).name) not in names:
            raise InputError(f"--option {text}: no recipe of this run uses {name!r}. {suggest(name, names)}")


def _option(text: str) -> Step:
    if len(steps := parse(text)) != 1 or not steps[0].options:
        raise InputError(f"--option takes name:key=value, not {text!r}.")
    return steps[0]


def _keyed(step: Step) -> dict[str, str]:
    return {key.replace("-", "_"): value for key, value in step.options.items()}
