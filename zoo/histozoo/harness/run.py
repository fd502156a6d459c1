"""`histozoo.run`: from data and a grid of recipes to a leaderboard."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from histozoo.api.errors import InputError, count
from histozoo.api.recipe import Recipe
from histozoo.api.records import Device, Precision, Preset, SplitRule, Suite
from histozoo.api.tiling import TissueRule
from histozoo.data.portions import Portion
from histozoo.data.samples import Samples
from histozoo.data.splits import make_split
from histozoo.engine.scan import scan
from histozoo.harness import arguments
from histozoo.harness.arguments import Names, Numbers, listed, texts
from histozoo.harness.correction import obstacle
from histozoo.harness.grid import baselines
from histozoo.harness.pictures import write_previews
from histozoo.harness.plan import Row, check_recipe, check_slides_are_whole, check_values
from histozoo.harness.pretraining import PRETRAINING, plan_starts, resolve_with, runnable, with_starts
from histozoo.harness.registry import Plugins, load_plugins, sources_of
from histozoo.harness.request import Data, Request, as_typed
from histozoo.harness.resolve import Resolved, find_one
from histozoo.harness.rows import execute_rows, forecast_rows, plan_rows, report_failures
from histozoo.harness.task import Task, under_protocol
from histozoo.report.board import Board, Failure, read_board
from histozoo.report.forecast import Forecast

log = logging.getLogger("histozoo")


def run(
    suite: str = "classify",
    data: Data = None,
    *,
    backbone: Names = (),
    transform: Names = (),
    strategy: Names = (),
    head: Names = (),
    corrector: Names = (),
    aggregator: Names = (),
    preset: Names = (),
    recipes: Sequence[Recipe | Mapping[str, Any] | str | os.PathLike[str]] = (),
    option: Names = (),
    plugin: Plugins = (),
    protocol: str = "default",
    split: SplitRule | None = None,
    group_from: str | None = None,
    order: Names = (),
    fractions: Numbers = (),
    train_groups: Numbers = (),
    draws: int | None = None,
    pretrain_data: Data = None,
    mpp: float | Literal["native"] | None = None,
    patch_px: int | None = None,
    stride_px: int | None = None,
    slide_mpp: float | None = None,
    tissue: TissueRule | None = None,
    outlines: Names = (),
    mask_classes: Names | Mapping[Any, str] = (),
    data_origin: Names = (),
    baseline: bool = True,
    seed: int = 0,
    precision: Precision = "auto",
    device: Device = "auto",
    out: str | os.PathLike[str] = "histozoo-results",
    dry_run: bool = False,
) -> Any:
    """Run every combination of the given parts, and return the `Board` of all rows in `out`.

    Rows that `out` already holds are skipped. Bad input raises `InputError`. A row that fails is
    logged and listed in the board's `failures`, and the others are saved.
    With `dry_run`, nothing is written to `out`, and the result is a `Forecast` of time and disk.
    """
    arguments.check_choices(
        split=(split or "auto", SplitRule), precision=(precision, Precision), device=(device, Device)
    )
    arguments.check_whole("The seed", seed, 0, 2**32 - 1)
    arguments.check_whole("--draws", 1 if draws is None else draws, 1, arguments.MAX_DRAWS)
    settings: dict[str, Any] = {
        "suite": suite,
        "data": as_typed(data),
        "pretrain_data": as_typed(pretrain_data),
    }
    settings |= {"protocol": protocol, "split": split, "order": ",".join(listed(order))}
    settings |= {"group_from": getattr(group_from, "pattern", group_from), "draws": draws}
    settings |= {"mpp": mpp, "patch_px": patch_px, "stride_px": stride_px, "slide_mpp": slide_mpp}
    settings |= {"tissue": tissue, "outlines": ",".join(listed(outlines))}
    settings |= {"mask_classes": arguments.pairs(mask_classes), "data_origin": ",".join(listed(data_origin))}
    settings["plugin"] = [str(getattr(each, "__file__", each)) for each in sources_of(plugin)]
    settings |= {"seed": int(seed), "device": device, "precision": precision}
    parts = {"backbone": backbone, "transform": transform, "strategy": strategy, "head": head}
    parts |= {"corrector": corrector, "aggregator": aggregator}
    request = Request(
        registry=(registry := load_plugins(plugin)),
        suite=under_protocol(find_one(registry, Suite, suite), protocol),
        data=data,
        pretrain_data=pretrain_data,
        bases=list(map(arguments.read_recipe, recipes)),
        presets=[find_one(registry, Preset, name).record for name in texts(preset)],
        flags={part: texts(names) for part, names in parts.items()},
        options=texts(option),
        shares=arguments.read_shares(fractions, train_groups),
        baseline=baseline,
        settings=settings,
        out=Path(out).expanduser(),
    )
    for recipe in runnable(request.recipes(), request):
        resolve_with(recipe, registry)  # a misspelt name is refused before any data is read
    arguments.check_out(request.out)
    read_board([request.out])
    return _forecast(request) if dry_run else _execute(request)


def _execute(request: Request) -> Board:
    out, failures = request.out, list[Failure]()
    write_previews(samples := request.read(out), out)
    task, recipes = _task(request, samples)
    portions = request.portions(task)
    starts = plan_starts(request, task, recipes, out, failures)
    execute_rows(_distinct(starts), out / PRETRAINING, failures)
    rows = plan_rows(task, *with_starts(recipes, starts, request, failures), portions, failures)
    rows = [replace(row, preset=request.preset_of(row.recipe.recipe)) for row in rows]
    try:
        execute_rows(_baselines(request, task, rows, portions, failures) + rows, out, failures)
    finally:
        board = replace(read_board([out]), failures=failures)
        if board.results:
            board = board.write(out)
    report_failures(failures, any(row.id in board.results for row in rows))
    return board


def _forecast(request: Request) -> Forecast:
    failures: list[Failure] = []
    with TemporaryDirectory() as folder:
        task, recipes = _task(request, request.read(scratch := Path(folder)))
        starts = plan_starts(request, task, recipes, scratch, failures)
        portions = request.portions(task)
        rows = plan_rows(task, *with_starts(recipes, starts, request, None), portions, failures)
        rows += _baselines(request, task, rows, portions, failures)
        costs = forecast_rows(_distinct(starts), request.out / PRETRAINING, scratch, failures)
        first = [f"The first {count(len(costs), 'row')} below: the in-domain start."] * bool(costs)
        costs += forecast_rows(rows, request.out, scratch, failures)
    report_failures(failures, bool(costs))
    return Forecast(task.facts + first, costs, failures)


def _baselines(
    request: Request, task: Task, rows: Sequence[Row], portions: Sequence[Portion], failures: list[Failure]
) -> list[Row]:
    """For each table that lacks one. By slide, it takes the first aggregator of the run."""
    rows = sorted(rows, key=lambda row: row.listed)
    recipes = baselines([row.recipe.recipe for row in rows], request.registry) if request.baseline else []
    resolved = [resolve_with(request.with_options(recipe), request.registry) for recipe in recipes]
    return [
        replace(row, listed=rows[-1].listed + 1) for row in plan_rows(task, resolved, {}, portions, failures)
    ]


def _distinct(starts: Mapping[Recipe, Row]) -> list[Row]:
    return list({row.id: row for row in starts.values()}.values())


def _task(request: Request, samples: Samples) -> tuple[Task, list[Recipe]]:
    """With the recipes that suit these samples, each checked against them."""
    suite, settings = request.suite, request.settings
    if (recipes := runnable(every := request.recipes(len(samples.classes) > 1), request)) != every:
        log.warning("The rows with an in-domain start are left out: they need --pretrain-data.")
    resolved = [resolve_with(recipe, request.registry) for recipe in recipes]
    for recipe in resolved:
        check_recipe(recipe, samples)
    scanned, seed, rule = scan(samples), settings["seed"], settings["split"] or suite.record.split
    split = make_split(scanned.samples, scanned.copies, rule, seed, suite.record.cross_validate)
    task = Task(suite, scanned, split, seed, request.data is None, settings)
    for recipe in resolved:
        check_slides_are_whole(recipe, task)
        check_values(recipe)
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
    return replace(task, scan=replace(task.scan, samples=samples)) if notes else task, list(
        dict.fromkeys(kept)
    )
