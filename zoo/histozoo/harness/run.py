"""`histozoo.run`: from data and a grid of recipes to a leaderboard."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeAlias

import pandas as pd

from histozoo.api.errors import InputError
from histozoo.api.recipe import Recipe
from histozoo.api.records import Device, Precision, SplitRule, Suite
from histozoo.api.tiling import Tiling, TissueRule
from histozoo.data.loading import Reading
from histozoo.data.portions import make_portions
from histozoo.data.samples import Samples
from histozoo.data.splits import make_split
from histozoo.engine.scan import scan
from histozoo.harness import arguments, pretraining
from histozoo.harness.arguments import Names, Numbers, listed, texts
from histozoo.harness.grid import grid, with_options
from histozoo.harness.pictures import write_previews
from histozoo.harness.plan import Row, check_recipe, check_slides_are_whole, check_values
from histozoo.harness.pretraining import resolve_with, wants_start
from histozoo.harness.registry import load_plugins
from histozoo.harness.resolve import Resolved, Use, find_one
from histozoo.harness.rows import execute_rows, forecast_rows, plan_rows, report_failures
from histozoo.harness.task import Task, read_samples, under_protocol
from histozoo.report.board import Failure, read_board
from histozoo.report.forecast import Forecast

log = logging.getLogger("histozoo")
Data: TypeAlias = str | os.PathLike[str] | pd.DataFrame | None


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
    recipes: Sequence[Recipe | Mapping[str, Any]] = (),
    option: Names = (),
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
    shares, counts = arguments.read_shares(fractions, train_groups)
    out, registry = Path(out).expanduser(), load_plugins()
    chosen = under_protocol(find_one(registry, Suite, suite), protocol)
    own = chosen.record
    own = own if data is not None else replace(own, options=[*own.options, *own.phantom_options])
    parts = {"backbone": backbone, "transform": transform, "strategy": strategy, "head": head}
    parts |= {"corrector": corrector, "aggregator": aggregator}
    bases = [each if isinstance(each, Recipe) else Recipe.from_tree(each) for each in recipes]
    lay_out = partial(
        grid, own, bases, {part: texts(names) for part, names in parts.items()}, texts(option), registry
    )
    has_start = pretrain_data is not None or (data is None and own.pretrain_phantom is not None)
    typed = [*texts(strategy), *texts(option), *(each.strategy for each in bases)]
    runnable = partial(
        pretraining.runnable, typed=typed, has_data=has_start, was_given=pretrain_data is not None
    )
    for recipe in runnable(lay_out()):
        resolve_with(recipe, registry)  # a misspelt name is refused before any data is read
    arguments.check_out(out)
    read_board([out])

    cutting: dict[str, Any] = {"mpp": mpp, "patch_px": patch_px, "stride_px": stride_px}
    cutting |= {"slide_mpp": slide_mpp, "tissue": tissue}
    tiling = (own.tiling or Tiling()).changed(**cutting, outlines=tuple(listed(outlines)) or None)
    settings: dict[str, Any] = {"suite": suite, "data": _typed(data), "pretrain_data": _typed(pretrain_data)}
    settings |= {
        "protocol": protocol,
        "split": split,
        "group_from": getattr(group_from, "pattern", group_from),
    }
    settings |= {"order": ",".join(listed(order)), **cutting, "outlines": ",".join(listed(outlines))}
    settings |= {"draws": draws, "seed": int(seed), "device": device, "precision": precision}
    only_slides = any(value is not None for value in cutting.values())
    failures: list[Failure] = []
    with TemporaryDirectory() if dry_run else nullcontext(out) as scratch:
        drawn = Path(scratch) / "phantom"
        how = Reading(settings["group_from"], out, tiling, bool(own.tiling) or only_slides, only_slides)
        samples = read_samples(chosen, _or_phantom(data, own, own.phantom, drawn), how, listed(order))
        if not dry_run:
            write_previews(samples, out)
        if (wanted := runnable(every := lay_out(len(samples.classes) > 1))) != every:
            log.warning("The rows with an in-domain start are left out: they need --pretrain-data.")
        task = _task(chosen, samples, [resolve_with(recipe, registry) for recipe in wanted], settings)
        published = dict(zip(own.fractions, own.train_groups, strict=False))
        shares = shares or ([] if counts else list(own.fractions))
        portions = make_portions(
            task.samples, task.split, task.seed, shares, counts, draws or own.draws, published
        )

        starts: dict[Recipe, Row] = {}
        if any(map(wants_start, wanted)):
            how = replace(how, group_from=None, only_slides=False, only_training=True, tiling=tiling)
            earlier = read_samples(
                chosen, _or_phantom(pretrain_data, own, own.pretrain_phantom, drawn / "pretrain"), how, ()
            )
            before = pretraining.pretraining_task(task, earlier, settings["pretrain_data"])
            usual = partial(with_options, suite=own, options=texts(option))
            starts = pretraining.plan_starts(before, wanted, usual, registry, failures)
        if (first := list({row.id: row for row in starts.values()}.values())) and not dry_run:
            pretraining.train_starts(first, out, failures)
        resolved, abouts = pretraining.with_starts(
            wanted, starts, registry, out, None if dry_run else failures
        )
        rows = plan_rows(task, resolved, portions, abouts, failures)
        if dry_run:
            costs = forecast_rows(first, out / pretraining.FOLDER, Path(scratch), failures)
            costs += forecast_rows(rows, out, Path(scratch), failures)
            report_failures(failures, bool(costs))
            return Forecast(
                task.facts + ["The first rows train the in-domain start."] * bool(first), costs, failures
            )
    try:
        execute_rows(rows, out, failures)
    finally:
        board = replace(read_board([out]), failures=failures)
        if board.results:
            board = board.write(out)
    report_failures(failures, any(row.id in board.results for row in rows))
    return board


def _typed(data: Data) -> str | None:
    return "DataFrame" if isinstance(data, pd.DataFrame) else None if data is None else str(data)


def _or_phantom(data: Data, suite: Suite, draw: Callable[[Path], Path] | None, folder: Path) -> Data:
    if data is not None:
        return data
    if not draw:
        raise InputError(f"The suite {suite.name} needs --data: class folders, or a table of path and label.")
    folder.mkdir(parents=True, exist_ok=True)
    return draw(folder)


def _task(suite: Use[Suite], samples: Samples, recipes: list[Resolved], settings: dict[str, Any]) -> Task:
    for recipe in recipes:
        check_recipe(recipe, samples)
    scanned, seed = scan(samples), settings["seed"]
    rule = settings["split"] or suite.record.split
    split = make_split(scanned.samples, scanned.digests, rule, seed, suite.record.cross_validate)
    for recipe in recipes:
        check_slides_are_whole(recipe, scanned.samples, split)
        check_values(recipe)
    task = Task(suite, scanned, split, seed, settings["data"] is None, settings)
    for fact in task.facts:
        log.info("%s", fact)
    return task
