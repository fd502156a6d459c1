"""Plan, forecast or run all the rows of a task. One that fails costs no other."""

import errno
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from histozoo.api.errors import InputError
from histozoo.api.recipe import Recipe
from histozoo.engine.extract import extract
from histozoo.engine.work import progress
from histozoo.harness.cell import Cell
from histozoo.harness.features import Sources
from histozoo.harness.fitter import WORK
from histozoo.harness.forecast import Forecaster
from histozoo.harness.plan import Row
from histozoo.harness.record import record
from histozoo.harness.resolve import Resolved
from histozoo.harness.task import Task
from histozoo.report.board import Failure
from histozoo.report.forecast import Cost, Forecast
from histozoo.report.results import is_finished

log = logging.getLogger("histozoo")


def plan_rows(task: Task, recipes: list[Resolved], sources: Sources, failures: list[Failure]) -> list[Row]:
    for fact in task.facts:
        log.info("%s", fact)
    rows: dict[str, Row] = {}
    for recipe in recipes:
        with _survive(recipe.recipe, failures):
            row = Row(task, recipe, sources.of(recipe), sources.views(recipe), sources.setup(recipe))
            _ = row.inherited  # a leak is refused now, not after the features
            rows.setdefault(row.id, row)
    return sorted(rows.values(), key=lambda row: bool(row.setup))  # quick rows are saved first


def forecast_rows(task: Task, rows: list[Row], out: Path, scratch: Path, failures: list[Failure]) -> Forecast:
    forecaster, costs = Forecaster(scratch / "rehearsal"), []
    with progress("Timing", len(rows), "rows") as bar:
        for row in rows:
            with _survive(row.recipe.recipe, failures):
                finished = is_finished(out, row.id)
                costs.append(
                    Cost(row.id, row.recipe.recipe, finished=True) if finished else forecaster.cost(row)
                )
            bar.update()
    report_failures(failures, bool(costs))
    return Forecast(task.facts, costs, failures)


def execute_rows(planned: list[Row], out: Path, failures: list[Failure]) -> None:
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


def report_failures(failures: list[Failure], any_ran: bool) -> None:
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
