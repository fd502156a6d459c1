"""`histozoo.run`: from data and a grid of recipes to a leaderboard."""

from __future__ import annotations

import errno
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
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
from histozoo.engine.extract import extract
from histozoo.engine.scan import scan
from histozoo.engine.work import progress
from histozoo.harness.cell import WORK, Cell
from histozoo.harness.features import Sources
from histozoo.harness.forecast import Forecaster
from histozoo.harness.plan import Row, check_recipe, check_slides_are_whole, check_values
from histozoo.harness.record import record
from histozoo.harness.registry import load_plugins
from histozoo.harness.resolve import Resolved, Use, find_one, grid, resolve, with_defaults, with_options
from histozoo.harness.task import Task, read_samples, under_protocol
from histozoo.report.board import Failure, read_board
from histozoo.report.forecast import Cost, Forecast
from histozoo.report.results import is_finished

log = logging.getLogger("histozoo")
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
    varied = grid(chosen.record, bases, {part: _texts(names) for part, names in parts.items()})
    whole = with_options((with_defaults(recipe, registry) for recipe in varied), _texts(option))
    resolved = [resolve(recipe, registry) for recipe in whole]
    _check_out(out)

    names = [name.strip() for name in order.split(",")] if order and isinstance(order, str) else _texts(order)
    typed = "DataFrame" if isinstance(data, pd.DataFrame) else data and os.fspath(data)
    settings: dict[str, Any] = {"suite": suite, "data": typed, "protocol": protocol, "split": split}
    settings |= {"group_from": getattr(group_from, "pattern", group_from), "order": ",".join(names)}
    settings |= {"seed": int(seed), "device": device}
    failures: list[Failure] = []
    with TemporaryDirectory() if dry_run else nullcontext(out) as scratch:
        samples = read_samples(
            chosen, data, settings["group_from"], names, out if data is not None else Path(scratch)
        )
        task = _task(chosen, samples, resolved, settings)
        rows = _plan(task, resolved, Sources(device, precision), failures)
        if dry_run:
            return _forecast(task, rows, out, Path(scratch), failures)
    try:
        _execute(rows, out, failures)
    finally:
        board = replace(read_board([out]), failures=failures)
        if board.results:
            board = board.write(out)
    _report(failures, any(row.id in board.results for row in rows))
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


def _plan(task: Task, recipes: list[Resolved], sources: Sources, failures: list[Failure]) -> list[Row]:
    for fact in task.facts:
        log.info("%s", fact)
    rows: dict[str, Row] = {}
    for recipe in recipes:
        with _survive(recipe.recipe, failures):
            row = Row(task, recipe, sources.of(recipe), sources.views(recipe), sources.setup(recipe))
            rows.setdefault(row.id, row)
    return sorted(rows.values(), key=lambda row: bool(row.setup))  # quick rows are saved first


def _forecast(task: Task, rows: list[Row], out: Path, scratch: Path, failures: list[Failure]) -> Forecast:
    forecaster, costs = Forecaster(scratch / "rehearsal"), []
    with progress("Timing", len(rows), "rows") as bar:
        for row in rows:
            with _survive(row.recipe.recipe, failures):
                finished = is_finished(out, row.id)
                costs.append(
                    Cost(row.id, row.recipe.recipe, finished=True) if finished else forecaster.cost(row)
                )
            bar.update()
    _report(failures, bool(costs))
    return Forecast(task.facts, costs, failures)


def _execute(planned: list[Row], out: Path, failures: list[Failure]) -> None:
    rows = [row for row in planned if not is_finished(out, row.id)]
    if len(rows) < len(planned):
        log.info("%d of %d rows are already finished.", len(planned) - len(rows), len(planned))
    if not rows:
        return
    jobs = list(dict.fromkeys(source.job for row in rows for source in row.sources if source.job))
    extract(jobs, rows[0].task.scan)
    for job in jobs:
        log.debug("%s: computed features for %d images.", job.name, job.computed)
    with progress("Fitting", sum(len(row.task.split.folds) for row in rows), "folds") as bar:
        for row in rows:
            with _survive(row.recipe.recipe, failures):
                for source in row.sources:
                    if source.job and source.job.error:
                        raise source.job.error
                folder = out / "results" / row.id
                record(row, Cell(row, folder).run(bar.update), out)
                shutil.rmtree(folder / WORK, ignore_errors=True)


def _report(failures: list[Failure], any_ran: bool) -> None:
    if not any_ran and all(isinstance(each.error, InputError) for each in failures):
        raise InputError("\n".join(dict.fromkeys(failure.reason for failure in failures)))
    for failure in failures:
        log.warning("Failed: %s", failure)


@contextmanager
def _survive(recipe: Recipe, failures: list[Failure]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # no later row would fare better
        log.debug("%s failed.", recipe, exc_info=True)
        failures.append(Failure(recipe, error))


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
