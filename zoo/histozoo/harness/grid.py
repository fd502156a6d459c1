"""From flags, a suite's own recipes and --option to the recipes of a run, still as text."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from histozoo.api.errors import InputError, suggest
from histozoo.api.recipe import Recipe, Step, parse, shorthand
from histozoo.api.records import Suite
from histozoo.harness.registry import Registry
from histozoo.harness.resolve import with_defaults


def grid(
    suite: Suite,
    recipes: Sequence[Recipe],
    flags: dict[str, list[str]],
    options: Sequence[str],
    registry: Registry,
) -> list[Recipe]:
    """A value typed in a recipe goes before `options`, and those before the suite's own."""
    varied = [with_defaults(recipe, registry) for recipe in _vary(suite, recipes, flags)]
    _check_used(varied, options)
    typed = {
        text for texts in [*flags.values(), *(vars(each).values() for each in recipes)] for text in texts
    }
    return _with_options(varied, [*suite.options, *options], typed)


def _vary(suite: Suite, recipes: Sequence[Recipe], flags: dict[str, list[str]]) -> Iterator[Recipe]:
    """Flags vary the given recipes. With none given: the suite's own, or its methods for named backbones."""
    given = {part: values for part, values in flags.items() if values}
    for base in recipes or (suite.methods if "backbone" in given else suite.recipes) or [Recipe()]:
        for values in product(*given.values()):
            yield replace(base, **dict(zip(given, values, strict=True)))
    yield from suite.baselines


def _with_options(recipes: Iterable[Recipe], options: Sequence[str], typed: Container[str]) -> list[Recipe]:
    """Each `name:key=value` reaches every step of that name. In a `typed` part, the step's own value wins."""
    parts = [vars(recipe).copy() for recipe in recipes]
    for recipe, part in product(parts, vars(Recipe())):
        steps, is_typed, trees = parse(recipe[part]), recipe[part] in typed, []
        for step in steps:
            given = {
                key: value
                for each in map(_option, options)
                if each.name == step.name
                for key, value in _keyed(each).items()
            }
            trees.append({"name": step.name} | _keyed(step) | given | (_keyed(step) if is_typed else {}))
        if any(tree != {"name": step.name} | _keyed(step) for tree, step in zip(trees, steps, strict=True)):
            recipe[part] = shorthand(trees)
    return [Recipe(**recipe) for recipe in parts]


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
