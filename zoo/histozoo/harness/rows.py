"""Plan, forecast or run all the rows of a task. One that fails costs no other."""

import errno
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from histozoo.api.errors import InputError
from histozoo.api.recipe import Recipe
from histozoo.data.portions import Portion
from histozoo.engine.extract import extract
from histozoo.engine.work import progress
from histozoo.harness.cell import Cell
from histozoo.harness.features import Sources
from histozoo.harness.fitter import WORK
from histozoo.harness.forecast import Forecaster
from histozoo.harness.pictures import write_pictures
from histozoo.harness.plan import Row
from histozoo.harness.predictor import Predictor, read_inputs
from histozoo.harness.record import record
from histozoo.harness.resolve import Resolved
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
    sources, rows = Sources(task.settings["device"], task.settings["precision"], task.scan), dict[str, Row]()
    for listed, recipe in enumerate(recipes):
        with survive(recipe.recipe, failures):
            for portion in portions:
                own = sources.of(recipe), portion, sources.views(recipe), sources.setup(recipe)
                row = Row(task, recipe, *own, starts.get(recipe.recipe), listed)
                _ = row.inherited  # a leak is refused now, not after the features
                rows.setdefault(row.id, row)
    order = {
        key: at
        for at, key in enumerate(
            dict.fromkeys(key for row in rows.values() for key in (row.inputs, row.stem))
        )
    }
    return sorted(rows.values(), key=lambda row: (row.trains_strategy, order[row.inputs], order[row.stem]))


def forecast_rows(rows: list[Row], out: Path, scratch: Path, failures: list[Failure]) -> list[Cost]:
    forecaster, costs = Forecaster(scratch / "rehearsal"), []
    with progress("Timing", len(rows), "rows") as bar:
        for row in rows:
            with survive(row.recipe.recipe, failures):
                done = Cost(row.id, row.recipe.recipe, finished=True, fraction=row.portion.fraction)
                costs.append(done if is_finished(out, row.id) else forecaster.cost(row))
            bar.update()
    return costs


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
    predictor = None
    with progress("Fitting", sum(len(row.portion.folds) for row in rows), "folds") as bar:
        for row in rows:
            with survive(row.recipe.recipe, failures):
                for source in row.sources:
                    if source.job and source.job.error:
                        raise source.job.error
                folder = out / "results" / row.id
                if predictor and predictor.row.inputs != row.inputs:
                    predictor = None  # frees its features before the next are read
                if not predictor or predictor.row.stem != row.stem:
                    predictor = Predictor(row, folder, predictor.inputs if predictor else read_inputs(row))
                outcome = Cell(row, folder, predictor).run(bar.update)
                if folder != (first := predictor.fitter.folder) and (first / MODELS).exists():
                    shutil.copytree(first / MODELS, folder / MODELS, dirs_exist_ok=True)
                write_pictures(row, outcome, predictor.explained, folder)
                record(row, outcome, out)
                for own in (folder, first):
                    shutil.rmtree(own / WORK, ignore_errors=True)


def report_failures(failures: list[Failure], any_ran: bool) -> None:
    if not any_ran and all(isinstance(each.error, InputError) for each in failures):
        raise InputError("\n".join(dict.fromkeys(failure.reason for failure in failures)))
    for failure in dict.fromkeys(map(str, failures)):
        log.warning("Failed: %s", failure)


@contextmanager
def survive(recipe: Recipe, failures: list[Failure]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # no later row would fare better
        log.debug("%s failed.", recipe, exc_info=True)
        failures.append(Failure(recipe, error))
