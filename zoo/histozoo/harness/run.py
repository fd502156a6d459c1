"""`histozoo.run`: from data and a grid of recipes to a leaderboard."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from histozoo.api.errors import count
from histozoo.api.recipe import Recipe
from histozoo.api.records import Device, Precision, SplitRule
from histozoo.api.tiling import TissueRule
from histozoo.data.portions import Portion
from histozoo.data.samples import Samples
from histozoo.harness.arguments import Names, Numbers, Parts
from histozoo.harness.asking import make_task, read_request
from histozoo.harness.grid import baselines
from histozoo.harness.parts import read_parts
from histozoo.harness.pictures import write_previews
from histozoo.harness.plan import Row
from histozoo.harness.pretraining import PRETRAINING, plan_starts, resolve_with, with_starts
from histozoo.harness.registry import Plugins
from histozoo.harness.request import Data, Request
from histozoo.harness.rows import forecast_rows, plan_rows, report_failures
from histozoo.harness.stages import Stage, execute_here
from histozoo.harness.task import Task
from histozoo.report.board import Failure, read_board
from histozoo.report.forecast import Cost, Forecast


def run(
    suite: str | os.PathLike[str] = "classify",
    data: Data = None,
    *,
    backbone: Parts = (),
    transform: Parts = (),
    strategy: Parts = (),
    head: Parts = (),
    corrector: Parts = (),
    aggregator: Parts = (),
    preset: Parts = (),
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
    executor: str | Mapping[str, Any] | None = None,
    dry_run: bool = False,
) -> Any:
    """Run every combination of the given parts, and return the `Board` of all rows in `out`.

    A part is a name, a record, or for short a torch module, a function or a scikit-learn estimator.
    Rows that `out` already holds are skipped. Bad input raises `InputError`. A row that fails is
    logged and listed in the board's `failures`, and the others are saved.
    With `dry_run`, nothing is written to `out`, and the result is a `Forecast` of time and disk.
    With an `executor`, such as "slurm:partition=gpu,gpus=1", the work is done by jobs, and this waits.
    """
    request = read_request(given := dict(locals()))
    read_board([request.out])
    if executor:
        from histozoo.harness.cluster.dispatch import execute_as_jobs, forecast_in_job

        if dry_run:
            return forecast_in_job(_forecast, request, given)
        return execute_as_jobs(_stages, request, given)
    return _forecast(request) if dry_run else execute_here(_stages, request)


def _stages(request: Request, failures: list[Failure]) -> Iterator[Stage]:
    planned, asked = list[Row](), list[str]()
    for part in read_parts(request, request.out):
        baseline, rows = yield from _plan(*part, failures)
        planned += baseline + rows
        asked += [row.id for row in rows]
    yield Stage(planned, request.out, asked)


def _plan(
    request: Request, samples: Samples, failures: list[Failure]
) -> Generator[Stage, None, tuple[list[Row], list[Row]]]:
    """Yields the in-domain starts. Returns the baselines, and the rows that were asked for."""
    write_previews(samples, out := request.out)
    task, recipes = make_task(request, samples)
    portions = request.portions(task)
    starts = plan_starts(request, task, recipes, out, failures)
    yield Stage(_distinct(starts), out / PRETRAINING)
    rows = plan_rows(task, *with_starts(recipes, starts, request, failures), portions, failures)
    rows = [replace(row, preset=request.preset_of(row.recipe.recipe)) for row in rows]
    return _baselines(request, task, rows, portions, failures), rows


def _forecast(request: Request) -> Forecast:
    failures, facts, first, costs = list[Failure](), list[str](), list[Cost](), list[Cost]()
    with TemporaryDirectory() as folder:
        for part, samples in read_parts(request, scratch := Path(folder)):
            task, recipes = make_task(part, samples)
            starts = plan_starts(part, task, recipes, scratch, failures)
            portions = part.portions(task)
            rows = plan_rows(task, *with_starts(recipes, starts, part, None), portions, failures)
            rows += _baselines(part, task, rows, portions, failures)
            first += forecast_rows(_distinct(starts), request.out / PRETRAINING, scratch, failures)
            costs += forecast_rows(rows, request.out, scratch, failures)
            facts += [fact for fact in task.facts if fact not in facts]
    facts += [f"The first {count(len(first), 'row')} below: the in-domain start."] * bool(first)
    report_failures(failures, bool(first + costs))
    return Forecast(facts, first + costs, failures)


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
