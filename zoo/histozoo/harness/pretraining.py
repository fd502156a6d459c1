"""`--pretrain-data`: the in-domain start is trained once, for every row whose strategy asks for it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from histozoo.api.errors import InputError
from histozoo.api.recipe import Recipe, parse, shorthand
from histozoo.data.portions import make_portions
from histozoo.data.samples import Samples
from histozoo.data.splits import make_split, without_test
from histozoo.engine.scan import scan
from histozoo.harness.lineage import exposure, known_picture, seen_in
from histozoo.harness.plan import Row
from histozoo.harness.registry import Registry
from histozoo.harness.request import Request
from histozoo.harness.resolve import Resolved, resolve, with_defaults
from histozoo.harness.rows import plan_rows
from histozoo.harness.task import Task
from histozoo.report.board import Failure
from histozoo.report.results import RESULT, is_finished, read_result
from histozoo.training.saved import find_saved

log = logging.getLogger("histozoo")
IN_DOMAIN = "in-domain"
PRETRAINING = "pretraining"


def wants_start(recipe: Recipe) -> bool:
    return any(IN_DOMAIN in step.options.values() for step in parse(recipe.strategy))


def runnable(recipes: list[Recipe], request: Request) -> list[Recipe]:
    """Less a suite's own in-domain recipes, where there is nothing to train their start on."""
    plain = [recipe for recipe in recipes if not wants_start(recipe)]
    if request.pretrain_data is not None and plain == recipes:
        raise InputError(
            "No recipe of this run uses --pretrain-data. Add --strategy finetune:init=in-domain."
        )
    if request.can_pretrain:
        return recipes
    if any(wants_start(Recipe(strategy=text)) for text in request.typed_strategies):
        raise InputError("init=in-domain needs --pretrain-data: slides or patches to train that start on.")
    fewer = (replace(each, members=[own for own in each.members if not wants_start(own)]) for each in plain)
    return [with_defaults(each, request.registry) if each.members else each for each in fewer]


def resolve_with(recipe: Recipe, registry: Registry, start: Path | None = None) -> Resolved:
    """With the start's file in place of the word, or until there is one, without that option."""
    if not wants_start(recipe):
        return resolve(recipe, registry)
    resolved = resolve(replace(recipe, strategy=_filled(recipe.strategy, start)), registry)
    return replace(resolved, recipe=replace(resolved.recipe, strategy=recipe.strategy))


def _filled(strategy: str, start: Path | None) -> str:
    (step,) = parse(strategy)
    options = {key: start if value == IN_DOMAIN else value for key, value in step.options.items()}
    return shorthand({"name": step.name} | {key: own for key, own in options.items() if own is not None})


def _task(main: Task, samples: Samples, name: Any, in_part: bool) -> Task:
    """`name` is the data as typed, or None for a phantom. `in_part`: whether the run has fractions."""
    if len(samples.classes) < 2:
        raise InputError(
            f"--pretrain-data {samples.source} needs outlines or labelled patches to learn from."
        )
    scanned = scan(samples)
    samples = replace(scanned.samples, table=scanned.samples.table.drop(columns="fold", errors="ignore"))
    split = without_test(make_split(samples, scanned.copies, "auto", main.seed, cross_validate=False))
    settings = main.settings | {"data": name}
    task = replace(main, scan=scanned, split=split, synthetic=name is None, settings=settings)
    seen, trained = seen_in(task, samples.table.index.to_numpy()), seen_in(task, split.folds[0].train)
    holds = f"--pretrain-data {samples.source} holds"
    for fold in main.split.folds:
        if shared := exposure(seen, main, fold, fold.tested):
            raise InputError(f"{holds} {shared}, which this run tests on. Use other data.")
        if "val" in fold.held_out and (shared := exposure(trained, main, fold, fold.held_out["val"])):
            raise InputError(f"{holds} {shared} to train on, which this run validates on. Use other data.")
    if in_part and (shared := known_picture(seen, main, main.samples.table.index.to_numpy())):
        raise InputError(
            f"{holds} {shared} of the run's own data, so a fraction would learn from more than it says. "
            "Use other data."
        )
    return task


def plan_starts(
    request: Request, main: Task, recipes: Sequence[Recipe], scratch: Path, failures: list[Failure]
) -> dict[Recipe, Row]:
    """A recipe's start has its backbone, transform and strategy, with that strategy's usual options."""
    if not any(map(wants_start, recipes)):
        return {}
    in_part = not all(portion.is_whole for portion in request.portions(main))
    task = _task(main, request.read_pretraining(scratch), request.settings["pretrain_data"], in_part)
    log.info("The in-domain start learns from %s. %s.", task.samples.source, task.split.description)
    whole, rows = make_portions(task.samples, task.split, task.seed, [1], [], 1, {}), dict[Recipe, Row]()
    for recipe in filter(wants_start, recipes):
        (step,) = parse(request.with_options(Recipe(strategy=parse(recipe.strategy)[0].name)).strategy)
        options = {key: value for key, value in step.options.items() if key != "save" and value != IN_DOMAIN}
        plain = replace(recipe.plain, strategy=shorthand({"name": step.name} | options))
        for row in plan_rows(task, [resolve(plain, request.registry)], {}, whole, failures):
            rows[recipe] = row
    return rows


def with_starts(
    recipes: Sequence[Recipe], starts: Mapping[Recipe, Row], request: Request, failures: list[Failure] | None
) -> tuple[list[Resolved], dict[Recipe, dict[str, Any]]]:
    """Each recipe with the file of its start, and what to record of that. A dry run passes no `failures`."""
    resolved, abouts = [], dict[Recipe, dict[str, Any]]()
    for recipe in recipes:
        start, file = starts.get(recipe), None
        about: dict[str, Any] = {"row": start.id} if start else {}
        if start and is_finished(request.out / PRETRAINING, start.id):
            folder = request.out / PRETRAINING / "results" / start.id
            file, result = find_saved(folder)[0].path, read_result(folder / RESULT)
            about |= {"data": result["data"]["name"], "n_train": result["fits"][0]["n_train"]}
            about["seconds"] = round(sum(result["seconds"].values()), 1)
        elif wants_start(recipe) and failures is not None:
            failures.append(Failure(recipe, InputError("Its in-domain start could not be trained.")))
            continue
        resolved.append(resolve_with(recipe, request.registry, file))
        abouts[resolved[-1].recipe] = about
    return resolved, abouts
