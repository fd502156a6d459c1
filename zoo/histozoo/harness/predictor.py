"""A strategy's predictions, fold by fold. Rows that differ only in corrector or aggregator share them."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from histozoo.api.contracts import Array, Predictions
from histozoo.api.errors import describe
from histozoo.data.folds import inner_folds
from histozoo.data.splits import Fold
from histozoo.engine import hardware
from histozoo.harness.fitter import Fitter
from histozoo.harness.patches import Pixels
from histozoo.harness.pictures import explanations
from histozoo.harness.plan import Row
from histozoo.harness.predictions import judge, predictions_of
from histozoo.harness.stored import read_stored

log = logging.getLogger("histozoo")
_AT_ONCE = 50_000  # patches
_MOST_NUMBERS = 1 << 27  # in the training features of all the folds that are fitted at once


@dataclass
class Inputs:
    """A row's features and pixels, with what the features cost."""

    pixels: Pixels
    features: list[Array] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    hardware: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Predicted:
    parts: dict[str, Predictions]
    """By split."""
    details: dict[str, Any]
    seconds: dict[str, float]
    model: Any = None
    """The fitted strategy, kept only for a fold that holds nothing out."""


@dataclass
class Origin:
    """What a row inherits with its patch predictions."""

    seconds: dict[str, float]
    """But for those that each `Predicted` carries."""
    hardware: list[str]
    notes: list[str]
    backbones: list[dict[str, Any]]


def read_inputs(row: Row) -> Inputs:
    inputs = Inputs(Pixels(row.task.samples, row.views))
    jobs = [source.job for source in row.sources if source.job]
    for job in jobs:
        if job.error:
            raise job.error
    if stored := [job.store.read(job.keys(row.task.scan), may_map=True) for job in jobs]:
        own, shared = np.transpose([each.seconds.sum(axis=0) for each in stored])
        inputs.seconds["features"] = float(own.sum() + shared.max())  # a+b decodes once
        inputs.hardware = sorted({name for each in stored for name in each.hardware})
    blocks = [each.values for each in stored] or read_stored(row, inputs.seconds)
    for use, values in zip(row.recipe.backbones, blocks, strict=False):
        inputs.features.append(values)
        first, parts = values[[0], 0], np.array_split(np.arange(len(values)), len(values) // 1024 + 1)
        if all((values[rows, 0] == first).all() for rows in parts):
            inputs.notes.append(f"{use.record.name} is the same for every patch.")
    return inputs


class Predictor:
    def __init__(self, row: Row, folder: Path, inputs: Callable[[], Inputs]) -> None:
        """`row` and `folder` are those of the first row to use it."""
        self.row, self.folder, self._inputs = row, folder, inputs
        self.home = folder
        """Where its trained models lie."""
        self.explained: bytes | None = None
        """A picture of what the first model looks at."""
        self._held_out: dict[tuple[str, int], Predicted] = {}
        self._inner: dict[tuple[str, int], Predicted] = {}

    @cached_property
    def fitter(self) -> Fitter:
        return Fitter(self.row, self.folder, self._inputs().features, self._inputs().pixels)

    def origin(self, row: Row) -> Origin:
        """Once every fold is predicted."""
        inputs, fitter = self._inputs(), self.fitter
        notes = [note for source in row.sources for note in source.notes]
        notes += row.views.notes if row.views else []
        notes += [f"Row {row.id}: {note}" for note in (*inputs.notes, *fitter.notes)]
        trained = (
            {"runtime": f"torch-{row.setup.device}", "precision": row.setup.precision} if row.setup else {}
        )
        backbones = [
            source.about | (built | trained if (built := fitter.preprocessing.get(at)) else {})
            for at, source in enumerate(row.sources)
        ]
        return Origin(inputs.seconds, inputs.hardware, notes, backbones)

    def fit_together(self, folds: Sequence[Fold]) -> None:
        """A head's products are too thin to share well among cores, so whole folds share them, if small."""
        uses: list[Any] = [self.row.recipe.strategy, *self.row.recipe.heads]
        folds = [fold for fold in folds if (fold.name, fold.draw) not in self._held_out]
        if not (folds and all(use and use.record.concurrent for use in uses)):
            return
        width = sum(math.prod(block.shape[1:]) for block in self._inputs().features)
        room = _MOST_NUMBERS // max(1, width * max(len(fold.train) for fold in folds))
        if (n_threads := min(hardware.cores(), len(folds), room)) < 2:
            return
        _, began = self.fitter, time.perf_counter()
        with threadpool_limits(hardware.cores() // n_threads), ThreadPoolExecutor(n_threads) as pool:
            done = list(pool.map(self.held_out, folds))
        share = (time.perf_counter() - began) / sum(sum(each.seconds.values()) for each in done)
        for each in done:  # together they cost what the clock shows
            each.seconds = {phase: seconds * share for phase, seconds in each.seconds.items()}

    def held_out(self, fold: Fold) -> Predicted:
        if (key := (fold.name, fold.draw)) not in self._held_out:
            model, seconds, details = None, {}, {"n_train": len(fold.train)}
            earlier = self.fitter.earlier_seconds
            if self.row.recipe.strategy:
                began = time.perf_counter()
                model, fitted = self.fitter.fit(fold)
                seconds["fit"] = time.perf_counter() - began + self.fitter.earlier_seconds - earlier
                details = {"n_train": len(self.fitter.learnt_from(fold.train))} | fitted
            began = time.perf_counter()
            parts = {split: self._predict(model, rows) for split, rows in fold.held_out.items()}
            seconds["predict"] = time.perf_counter() - began
            first = self.row.portion.folds[0]
            if hasattr(model, "explain") and key == (first.name, first.draw) and len(fold.tested):
                self._explain(model, fold, parts)
            self._held_out[key] = Predicted(parts, details, seconds, None if parts else model)
        return self._held_out[key]

    def out_of_fold(self, fold: Fold) -> Predicted:
        """For the training patches, each by a model that did not train on it."""
        if (key := (fold.name, fold.draw)) not in self._inner:
            earlier, began = self.fitter.earlier_seconds, time.perf_counter()
            part = self._by_inner_folds(fold)
            seconds = time.perf_counter() - began + self.fitter.earlier_seconds - earlier
            self._inner[key] = Predicted({"fit": part}, {}, {"fit": seconds})
        return self._inner[key]

    def _explain(self, model: Any, fold: Fold, parts: dict[str, Predictions]) -> None:
        chances = np.concatenate([part.probabilities for split, part in parts.items() if split != "val"])
        try:
            self.explained = explanations(model, self.fitter, fold, chances)
        except Exception as error:  # a picture is not worth a trained row
            log.debug("No Grad-CAM.", exc_info=True)
            self.fitter.notes.append(f"it has no Grad-CAM picture ({describe(error)}).")

    def _predict(self, model: Any, rows: Array) -> Predictions:
        """With no model: the patches alone."""
        patches, classes, who = self.fitter.patches, self.fitter.classes, str(self.row.recipe.recipe)
        starts = range(0, len(rows), _AT_ONCE) if model is not None else ()
        judged = [judge(model, patches.at(rows[at : at + _AT_ONCE]), classes, who) for at in starts]
        joined = [np.concatenate(parts) for parts in zip(*judged, strict=True)]
        return predictions_of(patches.at(rows).table, classes, joined)

    def _by_inner_folds(self, fold: Fold) -> Predictions:
        rows, task, classes = fold.train, self.row.task, self.fitter.classes
        whole = self._predict(None, rows)
        if not self.row.recipe.strategy:
            return whole
        inner = inner_folds(task.split.units[rows], task.codes[rows], task.seed)
        probabilities, predicted = np.empty((len(rows), len(classes))), whole.predicted.copy()
        for number, (fit, check) in enumerate(inner):
            model, _ = self.fitter.fit(replace(fold, train=rows[fit]), inner=number)
            part = self._predict(model, rows[check])
            probabilities[check], predicted[check] = part.probabilities, part.predicted
        return replace(whole, classes=classes, probabilities=probabilities, predicted=predicted)
