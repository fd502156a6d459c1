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

from histozoo.api.contracts import Predictions, offer
from histozoo.data.samples import positions
from histozoo.data.splits import Fold
from histozoo.harness.fitter import details_of, work_folder
from histozoo.harness.plan import Row
from histozoo.harness.predictions import apply_corrector, take, widen
from histozoo.harness.predictor import Predicted, Predictor
from histozoo.harness.slides import SlideScorer
from histozoo.report.predictions import prediction_table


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


class Cell:
    def __init__(self, row: Row, folder: Path, predictor: Predictor) -> None:
        self.row, self.task, self.recipe, self.folder = row, row.task, row.recipe, folder
        self.predictor, self.outcome = predictor, Outcome()
        self.outcome.seconds |= {"read": row.task.scan.seconds, **predictor.inputs.seconds}
        self.names = row.task.samples.column("label")
        self._notes: list[str] = []

    def run(self, on_fold: Callable[[], object]) -> Outcome:
        for fold in self.row.portion.folds:
            self._run_fold(fold)
            on_fold()
        row, outcome, inputs, fitter = self.row, self.outcome, self.predictor.inputs, self.predictor.fitter
        outcome.hardware += [*inputs.hardware, *([row.setup.gpu] if row.setup and row.setup.gpu else [])]
        outcome.notes += [note for source in row.sources for note in source.notes]
        outcome.notes += row.views.notes if row.views else []
        outcome.notes += [f"Row {row.id}: {note}" for note in (*inputs.notes, *fitter.notes, *self._notes)]
        trained = (
            {"runtime": f"torch-{row.setup.device}", "precision": row.setup.precision} if row.setup else {}
        )
        for at, source in enumerate(row.sources):
            built = fitter.preprocessing.get(at)
            outcome.backbones.append(source.about | (built | trained if built else {}))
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
        later = (use for use in self.recipe.stages if use is not self.recipe.strategy)
        if not any("features" in use.record.needs for use in later):
            return dict(predicted.parts)
        patches = self.predictor.fitter.patches
        return {
            name: replace(part, features=patches.at(rows[name]).features())
            for name, part in predicted.parts.items()
        }

    def _run_fold(self, fold: Fold) -> None:
        recipe, seed = self.recipe, self.task.seed
        correctors = [use.make() for use in recipe.correctors]
        aggregator = recipe.aggregator.make() if recipe.aggregator else None
        predicted = self.predictor.held_out(fold)
        parts = self._take_up(predicted, fold.held_out)
        details: dict[str, Any] = {"fold": fold.name, "draw": fold.draw, **predicted.details}
        if not self.row.portion.is_whole:
            names = self.task.samples.column(
                {"slides": "slide", "groups": "group"}.get(self.task.group_word, "")
            )
            details |= {"trained_on": sorted(used)} if (used := set(names[fold.train]) - {""}) else {}
        # What the later stages learn from: predictions for patches that the model did not train on.
        rows = fold.held_out["val"] if recipe.strategy and "val" in parts else fold.train
        if any(hasattr(stage, "fit") for stage in [*correctors, aggregator]):
            is_inner = rows is fold.train
            parts |= (
                self._take_up(self.predictor.out_of_fold(fold), {"fit": rows})
                if is_inner
                else {"fit": parts["val"]}
            )

        for use, corrector in zip(recipe.correctors, correctors, strict=True):
            with self._phase("correct"):
                parts = {split: widen(part, use.record.adds) for split, part in parts.items()}
                if hasattr(corrector, "fit"):
                    own = take(parts["fit"], np.arange(len(rows)))
                    corrector.fit(
                        own, positions(self.names[rows], own.classes), **offer(corrector.fit, seed=seed)
                    )
                parts = {
                    split: apply_corrector(corrector, use.record.name, part) for split, part in parts.items()
                }
                details |= details_of(use.record.name, corrector)
        if aggregator:
            scorer = SlideScorer(
                aggregator, self.row, work_folder(self.row, self.folder, fold, "slides"), self._notes
            )
            if hasattr(aggregator, "fit"):
                with self._phase("fit"):
                    trainings = scorer.fit(parts["fit"], self.task.split.units[rows])
                    details |= {"training": [*details.get("training", []), *trainings]} if trainings else {}
            with self._phase("aggregate"):
                self.outcome.slides += [scorer.predict(parts[split], split, fold) for split in fold.held_out]
            details |= details_of("aggregator", aggregator)
            if hasattr(aggregator, "attend") and self.task.samples.slides and not fold.draw:
                self.outcome.attention += [
                    scorer.attend(parts[split]) for split in fold.held_out if split != "val"
                ]
        if recipe.strategy:
            for split, rows in fold.held_out.items():
                self.outcome.patches.append(prediction_table(parts[split], self.names[rows], split, fold))
        self.outcome.fits.append(details)
