"""From the arguments of `run` or `fit` to a request, and from that and its samples to a task."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, get_args

from histozoo.api.errors import InputError, check_choice
from histozoo.api.recipe import PARTS, Recipe
from histozoo.api.records import Preset, SplitRule
from histozoo.data.samples import Samples
from histozoo.data.splits import Split, make_split
from histozoo.engine.scan import scan
from histozoo.harness import arguments
from histozoo.harness.arguments import listed, texts
from histozoo.harness.correction import obstacle
from histozoo.harness.grid import check_trust
from histozoo.harness.inline import name_parts, several
from histozoo.harness.plan import check_recipe, check_task
from histozoo.harness.pretraining import resolve_with, runnable
from histozoo.harness.registry import files_of, load_plugins
from histozoo.harness.request import Request, as_typed
from histozoo.harness.resolve import Resolved, find_one
from histozoo.harness.suite_file import open_suite
from histozoo.harness.task import Task, under_protocol

log = logging.getLogger("histozoo")

_AS_GIVEN = ("protocol", "split", "draws", *arguments.CUTTING)


def read_request(given: Mapping[str, Any]) -> Request:
    """`given` has every argument of `run`. A misspelt name is refused before any data is read."""
    parts, records = name_parts({part: given[part] for part in (*PARTS, "preset")})
    registry = load_plugins([*several(given["plugin"]), *records])
    suite, own = open_suite(given["suite"], registry)
    given = {**given, **{name: value for name, value in own.items() if _is_unset(given[name])}}
    check_choice("split", given["split"] or "auto", get_args(SplitRule))
    arguments.check_hardware(given["precision"], given["device"])
    arguments.check_whole("The seed", given["seed"], 0, 2**32 - 1)
    arguments.check_whole("--draws", 1 if given["draws"] is None else given["draws"], 1, arguments.MAX_DRAWS)

    settings: dict[str, Any] = {"suite": str(given["suite"])}
    settings |= {name: as_typed(given[name]) for name in ("data", "pretrain_data")}
    settings |= {name: given[name] for name in _AS_GIVEN}
    settings |= {name: ",".join(listed(given[name])) for name in ("order", "outlines", "data_origin")}
    settings["group_from"] = getattr(given["group_from"], "pattern", given["group_from"])
    settings["mask_classes"] = arguments.pairs(given["mask_classes"])
    settings["plugin"] = files_of(given["plugin"])
    settings |= {"seed": int(given["seed"]), "device": given["device"], "precision": given["precision"]}
    request = Request(
        registry=registry,
        suite=under_protocol(suite, str(given["protocol"])),
        data=given["data"],
        pretrain_data=given["pretrain_data"],
        bases=list(map(arguments.read_recipe, several(given["recipes"]))),
        presets=[find_one(registry, Preset, name).record for name in parts.pop("preset")],
        flags=parts,
        options=texts(given["option"]),
        shares=arguments.read_shares(given["fractions"], given["train_groups"]),
        baseline=given["baseline"],
        settings=settings,
        out=arguments.output_folder(given["out"]),
    )
    objects = [
        own for each in several(given["recipes"]) if isinstance(each, Recipe) for own in (each, *each.members)
    ]
    typed = [*parts["backbone"], *request.options, *(each.backbone for each in objects if not each.members)]
    for recipe in runnable(request.recipes(), request):
        check_trust(resolve_with(recipe, registry), typed)
    return request


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str | tuple) and not value)


def make_task(
    request: Request, samples: Samples, divide: Callable[..., Split] = make_split
) -> tuple[Task, list[Recipe]]:
    """With the recipes that suit these samples, each checked against them."""
    suite, settings = request.suite, request.settings
    if (recipes := runnable(every := request.recipes(len(samples.classes) > 1), request)) != every:
        log.warning("The rows with an in-domain start are left out: they need --pretrain-data.")
    resolved = [resolve_with(recipe, request.registry) for recipe in recipes]
    for recipe in resolved:
        check_recipe(recipe, samples)
    scanned, seed, rule = scan(samples), settings["seed"], settings["split"] or suite.record.split
    split = divide(scanned.samples, scanned.copies, rule, seed, suite.record.cross_validate)
    task = Task(suite, scanned, split, seed, request.data is None, settings)
    for recipe in resolved:
        check_task(recipe, task)
    task, recipes = _correctable(request, task, dict(zip(recipes, resolved, strict=True)))
    for fact in task.facts:
        log.info("%s", fact)
    return task, recipes


def _correctable(
    request: Request, task: Task, recipes: Mapping[Recipe, Resolved]
) -> tuple[Task, list[Recipe]]:
    """A corrector that the user asked for must work. A suite's own is left out, and the board says why."""
    kept, left_out = list[Recipe](), dict[str, list[str]]()
    for recipe, resolved in recipes.items():
        if found := obstacle(resolved, task):
            name, why = found
            if request.asks_for(recipe.corrector):
                raise InputError(f"{name} cannot correct {task.samples.source}. {why}")
            left_out.setdefault(why, []).append(name)
        kept.append(replace(recipe, corrector="") if found else recipe)
    notes = [
        f"No row is corrected by {' or '.join(dict.fromkeys(own))}. {why}" for why, own in left_out.items()
    ]
    samples = replace(task.samples, notes=(*task.samples.notes, *notes))
    task = replace(task, scan=replace(task.scan, samples=samples)) if notes else task
    return task, list(dict.fromkeys(kept))
