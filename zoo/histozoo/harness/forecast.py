"""`--dry-run`: what each row would cost, from a few images timed on this machine."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from histozoo.api.contracts import Array
from histozoo.data.folds import INNER_FOLDS
from histozoo.engine import hardware
from histozoo.engine.extract import Job, run_job
from histozoo.engine.scan import Scan
from histozoo.harness.fitter import Fitter
from histozoo.harness.patches import Pixels
from histozoo.harness.plan import Row
from histozoo.report.forecast import Cost

_BYTES_A_PROBABILITY, _BYTES_A_PREDICTION = 10, 100


@dataclass(frozen=True)
class _Timed:
    seconds: float
    bytes: int
    features: Array
    """Of the timed images."""


class Forecaster:
    """Features that several rows share are charged to the first."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._jobs: dict[Job, _Timed] = {}
        self._stems: set[str] = set()

    def cost(self, row: Row) -> Cost:
        task, jobs = row.task, [source.job for source in row.sources if source.job]
        new = {job: _time_job(job, task.scan) for job in jobs if job not in self._jobs}
        self._jobs |= new
        seconds, kept = sum(each.seconds for each in new.values()), sum(each.bytes for each in new.values())
        n_scored = sum(len(rows) for fold in row.portion.folds for rows in fold.held_out.values())
        kept += n_scored * (_BYTES_A_PREDICTION + _BYTES_A_PROBABILITY * len(task.samples.classes))
        cost = partial(Cost, row.id, row.recipe.recipe, fraction=row.portion.fraction)
        if not row.trains_strategy or row.stem in self._stems:
            return cost(seconds, kept)
        self._stems.add(row.stem)

        from histozoo.training.rehearsal import Rehearsal, Rehearsed

        # Speed does not depend on the values, so one image's features stand in for all.
        blocks = [self._jobs[job].features[:1] for job in jobs]
        blocks += [np.zeros((1, 1, own.stored.width), np.float32) for own in row.sources if own.stored]
        blocks = [np.broadcast_to(each, (len(task.samples.table), *each.shape[1:])) for each in blocks]
        folds = row.portion.folds
        try:
            Fitter(row, self._scratch, blocks, Pixels(task.samples, row.views), Rehearsal).fit(folds[0])
        except Rehearsed as timed:
            later = [use.make() for use in row.recipe.later]
            # To fit those, a fold with no val split trains on each of its inner folds as well.
            is_nested = any(hasattr(each, "fit") for each in later) and "val" not in folds[0].held_out
            repeats = INNER_FOLDS if is_nested else 1
            seconds += repeats * timed.seconds * sum(len(fold.train) for fold in folds) / len(folds[0].train)
            seconds += timed.seconds_a_prediction * n_scored
            # Each fold's best weights wait in the work folder until the row is saved.
            passing = timed.checkpoint_bytes * 2 + timed.model_bytes * (len(folds) - 1)
            kept += timed.model_bytes * len(folds) * row.portion.is_whole
            return cost(seconds, kept, passing, timed.epochs)
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
        return cost(seconds, kept)


def _time_job(job: Job, scan: Scan) -> _Timed:
    keys = job.keys(scan)
    missing = len({key for key in keys if key not in job.store})
    if not missing:
        return _Timed(0, 0, job.store.read(keys[:1]).values)
    rows = np.linspace(0, len(keys) - 1, 4 * hardware.cores()).astype(int).tolist()
    runner, views = job.open(), job.views or (lambda at, image: [image])
    with ThreadPoolExecutor(hardware.cores()) as pool:
        for some in (rows[:1], rows):  # the first warms up
            began = time.perf_counter()
            features = run_job(
                job, runner, list(pool.map(lambda at: views(at, scan.samples.image(at)), some)), pool
            )
    return _Timed(missing * (time.perf_counter() - began) / len(rows), missing * features[0].nbytes, features)
