"""`histozoo.run`: from data and a grid of recipes to a leaderboard."""

from __future__ import annotations

import errno
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from histozoo.api.errors import InputError, suggest
from histozoo.api.recipe import Recipe
from histozoo.api.records import Device, Precision, SplitRule, Suite
from histozoo.data.samples import Samples, load_samples
from histozoo.data.splits import make_split
from histozoo.engine.extract import extract
from histozoo.engine.scan import scan
from histozoo.engine.work import progress
from histozoo.harness.cell import Cell
from histozoo.harness.features import Sources
from histozoo.harness.plan import Row, Task, check_recipe, check_slides_are_whole, check_values
from histozoo.harness.record import record
from histozoo.harness.registry import load_plugins
from histozoo.harness.resolve import Use, find_one, grid, resolve
from histozoo.report.board import Board, Failure, read_board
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
    split: SplitRule | None = None,
    group_from: str | None = None,
    seed: int = 0,
    precision: Precision = "auto",
    device: Device = "auto",
    out: str | os.PathLike[str] = "histozoo-results",
) -> Board:
    """Run every combination of the given parts, and return the board of all rows in `out`.

    Rows that `out` already holds are skipped. Bad input raises `InputError`. A row that fails is
    logged and listed in the board's `failures`, and the others are saved.
    """
    _check_arguments(
        seed, split=(split or "auto", SplitRule), precision=(precision, Precision), device=(device, Device)
    )
    out, seed = Path(out).expanduser(), int(seed)
    group_from = getattr(group_from, "pattern", group_from)
    registry = load_plugins()
    chosen = find_one(registry, Suite, suite)
    parts = {"backbone": backbone, "transform": transform, "strategy": strategy, "head": head}
    parts |= {"corrector": corrector, "aggregator": aggregator}
    flags = {
        part: [str(names)] if isinstance(names, str | os.PathLike) else list(map(str, names))
        for part, names in parts.items()
    }
    bases = [each if isinstance(each, Recipe) else Recipe.from_tree(each) for each in recipes]
    resolved = [resolve(recipe, registry) for recipe in grid(chosen.record, bases, flags)]
    _check_out(out)

    samples = _samples(chosen, data, group_from, out)
    for recipe in resolved:
        check_recipe(recipe, samples)
    scanned = scan(samples.table["path"].tolist())
    folds = make_split(samples, scanned.digests, split or chosen.record.split, seed)
    for recipe in resolved:
        check_slides_are_whole(recipe, samples, folds)
        check_values(recipe)
    typed = "DataFrame" if isinstance(data, pd.DataFrame) else data and os.fspath(data)
    settings: dict[str, Any] = {"suite": suite, "data": typed, "split": split, "group_from": group_from}
    settings |= {"seed": seed, "device": device}
    task = Task(chosen, samples, scanned, folds, seed, data is None, settings)
    log.info(
        "%s samples, %d classes. %s.", f"{len(samples.table):,}", len(samples.classes), folds.description
    )
    for note in (*samples.notes, *folds.notes):
        log.info("%s", note)

    failures: list[Failure] = []
    sources, rows = Sources(device, precision), dict[str, Row]()
    for recipe in resolved:
        with _survive(recipe.recipe, failures):
            row = Row(task, recipe, sources.of(recipe), sources.views(recipe))
            rows.setdefault(row.id, row)
    try:
        _execute(list(rows.values()), out, failures)
    finally:
        board = replace(read_board([out]), failures=failures)
        if board.results:
            board = board.write(out)
    if not rows.keys() & board.results and all(isinstance(each.error, InputError) for each in failures):
        raise InputError("\n".join(dict.fromkeys(failure.reason for failure in failures)))
    for failure in failures:
        log.warning("Failed: %s", failure)
    return board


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
                work = out / "results" / row.id / "work"
                record(row, Cell(row, work).run(bar.update), out)
                shutil.rmtree(work, ignore_errors=True)


@contextmanager
def _survive(recipe: Recipe, failures: list[Failure]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # no later row would fare better
        log.debug("%s failed.", recipe, exc_info=True)
        failures.append(Failure(recipe, error))


def _samples(suite: Use[Suite], data: Any, group_from: str | None, out: Path) -> Samples:
    if data is None:
        if not suite.record.phantom:
            raise InputError(
                f"The suite {suite.record.name} needs --data: class folders, or a table of path and label."
            )
        (out / "phantom").mkdir(parents=True, exist_ok=True)
        data = suite.record.phantom(out / "phantom")
    if isinstance(data, pd.DataFrame):
        return load_samples(data, group_from)
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"The data must be a path or a DataFrame, not a {type(data).__name__}.")
    path = Path(data).expanduser()
    if suite.record.read and path.exists():
        root = path if path.is_dir() else path.parent
        return replace(
            load_samples(suite.record.read(path, **suite.options), group_from, root), source=str(path)
        )
    return load_samples(path, group_from, skip=out)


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
