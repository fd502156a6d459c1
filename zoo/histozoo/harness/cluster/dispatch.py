"""The submitting process's part of a run. It reads no image, and plans no row."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, mkdtemp
from typing import Any

from histozoo.api.errors import InputError, describe
from histozoo.data.files import digest, is_disk_full
from histozoo.engine import cache
from histozoo.engine.blueprint import draw_up
from histozoo.harness.cluster.executor import read_executor
from histozoo.harness.cluster.order import Order, place_order
from histozoo.harness.cluster.pieces import Outline, Piece, outline, portable_failures
from histozoo.harness.cluster.pool import Pool
from histozoo.harness.features import with_settings
from histozoo.harness.pretraining import resolve_with, runnable
from histozoo.harness.request import Request
from histozoo.harness.stages import Stages, finish
from histozoo.report.board import Board, Failure
from histozoo.report.forecast import Forecast
from histozoo.report.results import is_finished

log = logging.getLogger("histozoo")
_JOBS = "jobs"


def execute_as_jobs(stages: Stages, request: Request, given: Mapping[str, Any]) -> Board:
    """`given` has the arguments of `run` that made the request."""
    failures: list[Failure] = []
    with _pool(request, given, request.out / _JOBS) as pool:
        plan = pool.one("Planning", partial(outline, stages, [], pool.executor.jobs))
        while plan.asked is None:
            _carry_out(plan, pool, failures)
            plan = pool.one("Planning", partial(outline, stages, plan.planned, pool.executor.jobs))
        failures += plan.failures
        return finish(partial(_carry_out, plan, pool, failures), plan.asked, request.out, failures)


def forecast_in_job(
    forecast: Callable[[Request], Forecast], request: Request, given: Mapping[str, Any]
) -> Forecast:
    """Its log lies in the cache, and stays only if it fails."""
    with _pool(request, given, cache.root() / _JOBS) as pool:
        found = pool.one("Timing", partial(_forecast, forecast))
    shutil.rmtree(pool.order.folder, ignore_errors=True)
    return found


def _forecast(forecast: Callable[[Request], Forecast], request: Request, _: Order) -> Forecast:
    return replace(found := forecast(request), failures=portable_failures(found.failures))


def _carry_out(plan: Outline, pool: Pool, failures: list[Failure]) -> None:
    def left(piece: Piece) -> list[Piece]:
        """One for each group that is not finished, so that a row that kills its job costs no other."""
        groups = (group for group in piece.groups if not all(is_finished(plan.out, row) for row in group))
        return [replace(piece, groups=[group]) for group in groups]

    lost: set[str] = set()

    def hear(answers: list[tuple[Piece, list[Failure] | Exception]]) -> None:
        for piece, answer in answers:
            if isinstance(answer, list):
                failures.extend(answer)
                continue
            for row, recipe in piece.rows.items():
                if row not in lost and not is_finished(plan.out, row):
                    lost.add(row)
                    failures.append(Failure(recipe, answer))

    hear(pool.map("Features", plan.shards))
    for wave in plan.waves:
        kept = [[group for group in piece.groups if lost.isdisjoint(group)] for piece in wave]
        pieces = [replace(piece, groups=own) for piece, own in zip(wave, kept, strict=True) if own]
        hear(pool.map("Rows", pieces, left))


@contextmanager
def _pool(request: Request, given: Mapping[str, Any], home: Path) -> Iterator[Pool]:
    executor, home = read_executor(given["executor"]), home.absolute()
    if not str(home).isprintable() or {"%", "\\"} & set(str(home)):
        raise InputError(f"Jobs cannot log to {str(home)!r}: a % or a backslash in it would be read as code.")
    _download_weights(request)
    cache.make(cache.root())
    home.mkdir(parents=True, exist_ok=True)
    # Only the user may write pickles there.
    folder = Path(mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M-"), dir=home))
    try:
        with NamedTemporaryFile(prefix=".run-", dir=cache.root().absolute()) as token:
            order = place_order(given, request, folder, Path(token.name))
            log.info("The jobs' logs are in %s.", folder)
            yield Pool(executor, order)
    finally:
        for file in folder.glob("*.pkl"):
            file.unlink(missing_ok=True)


def _download_weights(request: Request) -> None:
    """Compute nodes may have no internet. A row whose weights cannot be had fails there, as in any run."""
    recipes = (resolve_with(each, request.registry) for each in runnable(request.recipes(), request))
    for use in {digest(use.identity): use for recipe in recipes for use in recipe.backbones}.values():
        try:
            if use.record.source or use.record.network:
                record, options = with_settings(use)
                if record.source:
                    draw_up(record, options, None)
                elif not record.weights:  # only the factory knows where its weights are
                    from histozoo.engine.networks import state_digest

                    state_digest(record, options)
        except Exception as error:
            if is_disk_full(error):
                raise
            log.warning("%s", describe(error))
