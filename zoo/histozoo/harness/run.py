"""`histozoo.run`: from data and a grid of recipes to a leaderboard."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import numpy as np
import pandas as pd

from histozoo.api.errors import InputError, suggest
from histozoo.api.recipe import Recipe
from histozoo.api.records import Device, Precision, SplitRule, Suite
from histozoo.data.samples import Samples
from histozoo.data.splits import make_split
from histozoo.engine.scan import scan
from histozoo.harness.features import Sources
from histozoo.harness.grid import grid
from histozoo.harness.plan import check_recipe, check_slides_are_whole, check_values
from histozoo.harness.registry import load_plugins
from histozoo.harness.resolve import Resolved, Use, find_one, resolve
from histozoo.harness.rows import execute_rows, forecast_rows, plan_rows, report_failures
from histozoo.harness.task import Task, read_samples, under_protocol
from histozoo.report.board import Failure, read_board

Names = str | Sequence[str]


def run(
    suite: str = "classify",
    data: str | os.PathLike[str] | pd.DataFrame | None = None,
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
    _check_arguments(
        seed, split=(split or "auto", SplitRule), precision=(precision, Precision), device=(device, Device)
    )
    out, registry = Path(out).expanduser(), load_plugins()
    chosen = under_protocol(find_one(registry, Suite, suite), protocol)
    parts = {"backbone": backbone, "transform": transform, "strategy": strategy, "head": head}
    parts |= {"corrector": corrector, "aggregator": aggregator}
    bases = [each if isinstance(each, Recipe) else Recipe.from_tree(each) for each in recipes]
    flags = {part: _texts(names) for part, names in parts.items()}
    resolved = [
        resolve(each, registry) for each in grid(chosen.record, bases, flags, _texts(option), registry)
    ]
    _check_out(out)

    names = [name.strip() for name in order.split(",")] if order and isinstance(order, str) else _texts(order)
    typed = "DataFrame" if isinstance(data, pd.DataFrame) else data and os.fspath(data)
    settings: dict[str, Any] = {"suite": suite, "data": typed, "protocol": protocol, "split": split}
    settings |= {"group_from": getattr(group_from, "pattern", group_from), "order": ",".join(names)}
    settings |= {"seed": int(seed), "device": device}
    failures: list[Failure] = []
    with TemporaryDirectory() if dry_run else nullcontext(out) as scratch:
        own = Path(scratch) if data is None else out  # where a phantom is drawn, and no sample is sought
        samples = read_samples(chosen, data, settings["group_from"], names, own)
        task = _task(chosen, samples, resolved, settings)
        rows = plan_rows(task, resolved, Sources(device, precision), failures)
        if dry_run:
            return forecast_rows(task, rows, out, Path(scratch), failures)
    try:
        execute_rows(rows, out, failures)
    finally:
        board = replace(read_board([out]), failures=failures)
        if board.results:
            board = board.write(out)
    report_failures(failures, any(row.id in board.results for row in rows))
    return board


def _texts(names: Names) -> list[str]:
    return [str(names)] if names and isinstance(names, str | os.PathLike) else list(map(str, names))


def _task(suite: Use[Suite], samples: Samples, recipes: list[Resolved], settings: dict[str, Any]) -> Task:
    for recipe in recipes:
        check_recipe(recipe, samples)
    scanned, seed = scan(samples.table["path"].tolist()), settings["seed"]
    rule = settings["split"] or suite.record.split
    split = make_split(samples, scanned.digests, rule, seed, suite.record.cross_validate)
    for recipe in recipes:
        check_slides_are_whole(recipe, samples, split)
        check_values(recipe)
    return Task(suite, samples, scanned, split, seed, settings["data"] is None, settings)


def _check_arguments(seed: int, **choices: tuple[str, Any]) -> None:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise InputError(f"The seed must be a whole number from 0 to {2**32 - 1}.")
    for name, (value, allowed) in choices.items():
        if value not in get_args(allowed):
            raise InputError(f"There is no {name} {value!r}. {suggest(str(value), get_args(allowed))}")


def _check_out(out: Path) -> None:
    """Before the work, not after it."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write results to {out}: {nearest} is not a writable folder.")
    read_board([out])
