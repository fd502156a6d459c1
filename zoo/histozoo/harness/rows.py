"""Plan, forecast or run all the rows of a task. One that fails costs no other."""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from histozoo.api.errors import InputError
from histozoo.api.recipe import Recipe
from histozoo.data.files import is_disk_full
from histozoo.data.portions import Portion
from histozoo.data.turns import turn
from histozoo.engine.extract import Job, extract
from histozoo.engine.work import progress
from histozoo.harness.cell import Cell
from histozoo.harness.features import Sources
from histozoo.harness.fitter import WORK
from histozoo.harness.forecast import Forecaster
from histozoo.harness.pictures import write_pictures
from histozoo.harness.plan import Row, check_fitted_stages
from histozoo.harness.predictor import Inputs, read_inputs
from histozoo.harness.record import declare_origins, record
from histozoo.harness.resolve import Resolved
from histozoo.harness.reuse import is_stored, open_predictor
from histozoo.harness.task import Task
from histozoo.report.board import Failure
from histozoo.report.forecast import Cost
from histozoo.report.results import is_finished
from histozoo.training.saved import FOLDER as MODELS

log = logging.getLogger("histozoo")


def plan_rows(
    task: Task,
    recipes: Sequence[Resolved],
    starts: Mapping[Recipe, dict[str, Any]],
    portions: Sequence[Portion],
    failures: list[Failure],
) -> list[Row]:
    """Quick rows come first, so that they are saved first. Rows that can share work stand together."""
    sources = Sources(task.settings["device"], task.settings["precision"], task.scan)
    planned: dict[tuple[Recipe, int], Row] = {}

    def plan(recipe: Resolved, at: int, start: dict[str, Any] | None, listed: int) -> Row:
        own = sources.of(recipe), portions[at], sources.views(recipe), sources.setup(recipe)
        for member in recipe.recipe.members:
            if (member, at) not in planned:
                raise InputError(f"Its member {member} cannot run.")
        return Row(task, recipe, *own, start, listed, [planned[each, at] for each in recipe.recipe.members])

    for listed, recipe in enumerate(recipes):
        with _survive(recipe.recipe, failures):
            for at in range(len(portions)):
                row = plan(recipe, at, start := starts.get(recipe.recipe), listed)
                if recipe.strategy and recipe.later and not row.members:
                    plain = plan(recipe.plain, at, start, listed)
                    row = replace(row, plain=plain) if plain.inputs == row.inputs else row
                _ = row.inherited  # a leak is refused now, not after the features
                check_fitted_stages(row)
                planned[recipe.recipe, at] = row
    rows: dict[str, Row] = {}
    for row in planned.values():
        rows.setdefault(row.id, row)
    keys = dict.fromkeys(key for row in rows.values() for key in (row.inputs, row.stem))
    order = {key: at for at, key in enumerate(keys)}
    together = sorted(rows.values(), key=lambda row: (order[row.inputs], order[row.stem]))
    return sorted(together, key=lambda row: (bool(row.members), row.trains_strategy))


def forecast_rows(rows: list[Row], out: Path, scratch: Path, failures: list[Failure]) -> list[Cost]:
    forecaster, costs = Forecaster(scratch / "rehearsal"), []
    with progress("Timing", len(rows), "rows") as bar:
        for row in rows:
            with _survive(row.recipe.recipe, failures):
                is_done = is_finished(out, row.id)
                free = Cost(row.id, row.recipe.recipe, finished=is_done, fraction=row.portion.fraction)
                costs.append(free if is_done or is_stored(row, out) else forecaster.cost(row))
            bar.update()
    return costs


def unfinished(planned: list[Row], out: Path) -> list[Row]:
    rows = []
    for row in planned:
        if is_finished(out, row.id):
            declare_origins(row, out)
        else:
            rows.append(row)
    if len(rows) < len(planned):
        log.info("%d of %d rows are already finished.", len(planned) - len(rows), len(planned))
    return rows


def feature_jobs(rows: Sequence[Row], out: Path) -> list[Job]:
    fitted = (row for row in rows if not is_stored(row, out))
    return list(dict.fromkeys(source.job for row in fitted for source in row.sources if source.job))


def execute_rows(planned: list[Row], out: Path, failures: list[Failure]) -> None:
    for rows in by_task(unfinished(planned, out)):
        _execute_task(rows, out, failures)


def by_task(rows: Sequence[Row]) -> list[list[Row]]:
    return [list(own) for _, own in groupby(rows, lambda row: id(row.task))]


def _execute_task(rows: list[Row], out: Path, failures: list[Failure]) -> None:
    extract(jobs := feature_jobs(rows, out), rows[0].task.scan)
    for job in jobs:
        log.debug("%s: computed features for %d images.", job.name, job.computed)
    with progress("Fitting", sum(len(row.portion.folds) for row in rows), "folds") as bar:
        for _, alike in groupby(rows, lambda row: row.inputs):
            _execute_alike(list(alike), out, failures, bar.update)


def _execute_alike(
    rows: list[Row], out: Path, failures: list[Failure], on_fold: Callable[[], object]
) -> None:
    """They have the same features, which are read once and freed afterwards."""
    inputs = cache(partial(read_inputs, rows[0]))
    for _, sharing in groupby(rows, lambda row: row.stem):
        first, *others = sharing
        with turn(out, (first.plain or first).id):  # another run would write the same checkpoints
            _execute_sharing([first, *others], out, inputs, failures, on_fold)


def _execute_sharing(
    rows: list[Row],
    out: Path,
    inputs: Callable[[], Inputs],
    failures: list[Failure],
    on_fold: Callable[[], object],
) -> None:
    """They have the same patch predictions, which are made once."""
    predictor = None
    for row in rows:
        with _survive(row.recipe.recipe, failures):
            if is_finished(out, row.id):  # by another run, meanwhile
                continue
            folder = out / "results" / row.id
            predictor = predictor or open_predictor(row, out, inputs)
            outcome = Cell(row, folder, predictor).run(on_fold)
            if folder != predictor.home and (predictor.home / MODELS).exists():
                shutil.copytree(predictor.home / MODELS, folder / MODELS, dirs_exist_ok=True)
            write_pictures(row, outcome, predictor.explained, folder)
            record(row, outcome, out)
            for own in (folder, predictor.folder):
                shutil.rmtree(own / WORK, ignore_errors=True)


def report_failures(failures: list[Failure], any_ran: bool) -> None:
    if not any_ran and all(isinstance(each.error, InputError) for each in failures):
        raise InputError("\n".join(dict.fromkeys(failure.reason for failure in failures)))
    for failure in dict.fromkeys(map(str, failures)):
        log.warning("Failed: %s", failure)


@contextmanager
def _survive(recipe: Recipe, failures: list[Failure]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise  # no later row would fare better
        log.debug("%s failed.", recipe, exc_info=True)
        failures.append(Failure(recipe, error))
