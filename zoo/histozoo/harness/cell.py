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
from histozoo.api.errors import InputError
from histozoo.data.folds import inner_folds
from histozoo.data.samples import positions
from histozoo.data.splits import Fold
from histozoo.harness.fitter import Fitter, details_of
from histozoo.harness.plan import Row
from histozoo.harness.predictions import apply_corrector, checked, take, widen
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


class Cell:
    def __init__(self, row: Row, folder: Path) -> None:
        self.row, self.task, self.recipe = row, row.task, row.recipe
        self.outcome = Outcome()
        self.outcome.seconds["read"] = row.task.scan.seconds
        self.fitter = Fitter(row, folder, self._cached_features())
        self.patches, self.classes, self.labels = self.fitter.patches, self.fitter.classes, self.fitter.labels
        self.names = row.task.samples.column("label")

    def run(self, on_fold: Callable[[], object]) -> Outcome:
        for fold in self.task.split.folds:
            self._run_fold(fold)
            on_fold()
        outcome, setup = self.outcome, self.row.setup
        outcome.seconds["fit"] += self.fitter.earlier_seconds
        outcome.hardware += [setup.gpu] if setup and setup.gpu else []
        outcome.notes += [*(note for source in self.row.sources for note in source.notes), *self.fitter.notes]
        trained = {"runtime": f"torch-{setup.device}", "precision": setup.precision} if setup else {}
        for at, source in enumerate(self.row.sources):
            built = self.fitter.preprocessing.get(at)
            outcome.backbones.append(source.about | (built | trained if built else {}))
        return outcome

    def _cached_features(self) -> list[Array]:
        keys = self.task.scan.digests.tolist()
        if stored := [source.job.store.read(keys) for source in self.row.sources if source.job]:
            own, shared = np.transpose([each.seconds.sum(axis=0) for each in stored])
            self.outcome.seconds["features"] = float(own.sum() + shared.max())  # a+b decodes once
            self.outcome.hardware += sorted({name for each in stored for name in each.hardware})
        for use, each in zip(self.recipe.backbones, stored, strict=False):
            if not np.ptp(each.values[:, 0], axis=0).any():
                self.outcome.notes.append(
                    f"Row {self.row.id}: {use.record.name} is the same for every patch."
                )
        return [each.values for each in stored]

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.outcome.seconds[name] += time.perf_counter() - began

    def _run_fold(self, fold: Fold) -> None:
        recipe, seed = self.recipe, self.task.seed
        n_train = int((self.labels[fold.train] >= 0).sum()) if recipe.strategy else len(fold.train)
        details: dict[str, Any] = {"fold": fold.name, "n_train": n_train}
        correctors = [use.make() for use in recipe.correctors]
        aggregator = recipe.aggregator.make() if recipe.aggregator else None

        model = None
        if recipe.strategy:
            with self._phase("fit"):
                model, fitted = self.fitter.fit(fold)
            details |= fitted
        with self._phase("predict"):
            parts = {split: self._predict(model, rows) for split, rows in fold.held_out.items()}
        # What the later stages learn from: predictions for patches that the model did not train on.
        rows = fold.held_out["val"] if model and "val" in parts else fold.train
        if any(hasattr(stage, "fit") for stage in [*correctors, aggregator]):
            with self._phase("fit"):
                parts["fit"] = parts["val"] if rows is not fold.train else self._out_of_fold(fold)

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
            with self._phase("aggregate"):
                scorer = SlideScorer(aggregator, recipe.recipe.aggregator, self.task.samples.slide_labels)
                if hasattr(aggregator, "fit"):
                    scorer.fit(parts["fit"], self.task.split.units[rows], seed)
                self.outcome.slides += [
                    scorer.predict(parts[split], split, fold.name) for split in fold.held_out
                ]
                details |= details_of("aggregator", aggregator)
        if model:
            for split, rows in fold.held_out.items():
                self.outcome.patches.append(
                    prediction_table(parts[split], self.names[rows], split, fold.name)
                )
        self.outcome.fits.append(details)

    def _predict(self, model: Any, rows: Array) -> Predictions:
        """With no model: the patches and their features alone."""
        patches, blank = self.patches.at(rows), np.full(len(rows), "", dtype=object)
        wanted = any(
            "features" in use.record.needs for use in self.recipe.stages if use is not self.recipe.strategy
        )
        features = patches.features() if wanted else None
        if model is None:
            return Predictions(patches.table, (), np.empty((len(rows), 0)), blank, blank, features)
        probabilities = checked(
            model.predict_proba(patches), (len(rows), len(self.classes)), str(self.recipe.recipe)
        )
        chosen = model.predict(patches) if hasattr(model, "predict") else probabilities.argmax(axis=1)
        predicted = np.array(self.classes, dtype=object)[chosen]
        return Predictions(patches.table, self.classes, probabilities, predicted, blank, features)

    def _out_of_fold(self, fold: Fold) -> Predictions:
        rows = fold.train
        whole = self._predict(None, rows)
        if not self.recipe.strategy:
            return whole
        if not (inner := inner_folds(self.task.split.units[rows], self.labels[rows], self.task.seed)):
            raise InputError(
                "A fitted corrector or aggregator needs a val split, or more groups to train on."
            )
        probabilities, predicted = np.empty((len(rows), len(self.classes))), whole.predicted.copy()
        for number, (fit, check) in enumerate(inner):
            model, _ = self.fitter.fit(replace(fold, train=rows[fit]), inner=number)
            part = self._predict(model, rows[check])
            probabilities[check], predicted[check] = part.probabilities, part.predicted
        return replace(whole, classes=self.classes, probabilities=probabilities, predicted=predicted)
