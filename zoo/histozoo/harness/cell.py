"""Run one row: strategy, correctors and aggregator, fold by fold. Nothing fitted sees a test label."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Predictions, offer
from histozoo.api.errors import some
from histozoo.api.records import Corrector
from histozoo.data.samples import positions
from histozoo.data.splits import Fold
from histozoo.harness.correction import apply_corrector, prepare, widen
from histozoo.harness.fitter import details_of, work_folder
from histozoo.harness.maps import field_maps
from histozoo.harness.plan import Row
from histozoo.harness.predictions import take
from histozoo.harness.predictor import Predicted, Predictor
from histozoo.harness.resolve import Use
from histozoo.harness.slides import SlideScorer
from histozoo.report.predictions import prediction_table, rounded


@dataclass
class Outcome:
    patches: list[pd.DataFrame] = field(default_factory=list)
    slides: list[pd.DataFrame] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    fits: list[dict[str, Any]] = field(default_factory=list)
    hardware: list[str] = field(default_factory=list)
    """Where features were computed, and the GPU that trained."""
    notes: list[str] = field(default_factory=list)
    backbones: list[dict[str, Any]] = field(default_factory=list)
    attention: list[pd.DataFrame] = field(default_factory=list)
    """`slide`, `x`, `y` and `value`, from an aggregator that weighs its patches."""
    maps: dict[str, Any] | None = None


@dataclass(frozen=True)
class Fitted:
    correctors: list[tuple[Any, tuple[str, ...]]]
    """Each with the classes that it gives."""
    aggregator: Any


class Cell:
    def __init__(self, row: Row, folder: Path, predictor: Predictor) -> None:
        self.row, self.task, self.recipe, self.folder = row, row.task, row.recipe, folder
        self.predictor, self.outcome = predictor, Outcome()
        self.names = row.task.samples.column("label")
        self.notes: list[str] = []

    def run(self, on_fold: Callable[[], object]) -> Outcome:
        self.predictor.fit_together(self.row.portion.folds)
        for fold in self.row.portion.folds:
            self.run_fold(fold)
            on_fold()
        row, outcome, origin = self.row, self.outcome, self.predictor.origin(self.row)
        first = {"read": self.task.scan.seconds, **origin.seconds}
        outcome.seconds = first | {phase: first.get(phase, 0) + own for phase, own in outcome.seconds.items()}
        outcome.hardware += [*origin.hardware, *([row.setup.gpu] if row.setup and row.setup.gpu else [])]
        outcome.notes += [*origin.notes, *(f"Row {row.id}: {note}" for note in self.notes)]
        outcome.backbones += origin.backbones
        if self.task.samples.are_vectors:
            outcome.patches, outcome.slides = [], outcome.slides or outcome.patches
        outcome.maps = field_maps(self.task, pd.concat(outcome.patches)) if outcome.patches else None
        return outcome

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.outcome.seconds[name] += time.perf_counter() - began

    def _take_up(self, predicted: Predicted, rows: dict[str, Any]) -> dict[str, Predictions]:
        """Charged with their time, whichever row they were first made for."""
        for phase, seconds in predicted.seconds.items():
            self.outcome.seconds[phase] += seconds
        later, parts = self.recipe.later, dict(predicted.parts)
        for name, part in parts.items() if later else ():
            # As they are stored, so that it is all one whether they were just made or read from a row.
            parts[name] = replace(part, probabilities=rounded(part.probabilities))
            if any("features" in use.record.needs for use in later):
                features = self.predictor.fitter.patches.at(rows[name]).features()
                parts[name] = replace(parts[name], features=features)
        return parts

    def run_fold(self, fold: Fold) -> Fitted:
        recipe, self.classes, given = self.recipe, self.task.trained, []
        correctors = [use.make() for use in recipe.correctors]
        aggregator = recipe.aggregator.make() if recipe.aggregator else None
        predicted = self.predictor.held_out(fold)
        parts = self._take_up(predicted, fold.held_out)
        details: dict[str, Any] = {"fold": fold.name, "draw": fold.draw, **predicted.details}
        if not self.row.portion.is_whole:
            names = self.task.samples.column(self.task.group_word.removesuffix("s"))
            details |= {"trained_on": sorted(used)} if (used := set(names[fold.train]) - {""}) else {}
        rows = self.row.fitted_on(fold)
        if any(hasattr(stage, "fit") for stage in [*correctors, aggregator]):
            if rows is fold.train:
                parts |= self._take_up(self.predictor.out_of_fold(fold), {"fit": rows})
            else:
                parts["fit"] = parts["val"]

        uncorrected = parts
        for use, corrector in zip(recipe.correctors, correctors, strict=True):
            with self._phase("correct"):
                parts = self._correct(use, corrector, parts, self.names[rows])
            given.append((corrector, self.classes))
            details |= details_of(use.record.name, corrector)
        if aggregator:
            folder = work_folder(self.row, self.folder, fold, "slides")
            scorer = SlideScorer(aggregator, self.row, folder, self.notes)
            if hasattr(aggregator, "fit"):
                with self._phase("fit"):
                    trainings = scorer.fit(parts["fit"], self.task.split.units[rows])
                    details |= {"training": [*details.get("training", []), *trainings]} if trainings else {}
            with self._phase("aggregate"):
                self.outcome.slides += [scorer.predict(parts[split], split, fold) for split in fold.held_out]
            details |= details_of("aggregator", aggregator)
            if hasattr(aggregator, "attend") and self.task.samples.slides and not fold.draw:
                tested = (parts[split] for split in fold.held_out if split != "val")
                self.outcome.attention += map(scorer.attend, tested)
        if recipe.strategy:
            for split, rows in fold.held_out.items():
                table = prediction_table(parts[split], self.names[rows], split, fold)
                changes = {"uncorrected": uncorrected[split].predicted, "changed_by": parts[split].reasons}
                self.outcome.patches.append(table.assign(**changes) if correctors else table)
        self.outcome.fits.append(details)
        return Fitted(given, aggregator)

    def _correct(
        self, use: Use[Corrector], corrector: Any, parts: dict[str, Predictions], truth: Array
    ) -> dict[str, Predictions]:
        """`truth` has the labels of the part to fit on."""
        classes = self.classes = prepare(use, corrector, self.classes, self.task.samples.classes)
        parts = {split: widen(part, classes) for split, part in parts.items()}
        if hasattr(corrector, "fit"):
            own = take(parts["fit"], np.arange(len(truth)))
            corrector.fit(own, positions(truth, classes), **offer(corrector.fit, seed=self.task.seed))
        parts = {split: apply_corrector(corrector, use.record.name, part) for split, part in parts.items()}
        self.notes += getattr(corrector, "notes_", [])
        if unscored := sorted(set(classes) - set(self.task.samples.classes)):
            self.notes.append(
                f"no patch is labelled {some(unscored)}, so each that is given it counts as wrong."
            )
        return parts
