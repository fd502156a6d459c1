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

from histozoo.api.contracts import Array, InnerFolds, Predictions, Training, offer
from histozoo.api.errors import InputError
from histozoo.data.folds import inner_folds
from histozoo.data.samples import positions
from histozoo.data.splits import Fold
from histozoo.harness.heads import HeadChain
from histozoo.harness.patches import Subset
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
    feature_hardware: list[str] = field(default_factory=list)


class Cell:
    def __init__(self, row: Row, folder: Path) -> None:
        self.row, self.task, self.recipe, self.folder = row, row.task, row.recipe, folder
        samples, untrained = row.task.samples, row.task.suite.record.untrained
        self.classes = tuple(name for name in samples.classes if name not in untrained)
        self.names = samples.column("label")
        self.labels = positions(self.names, self.classes)  # -1: not for training
        self.outcome = Outcome()
        self.outcome.seconds["read"] = row.task.scan.seconds
        self.columns: list[slice] = []
        self.patches = Subset(samples, self._load_features(), row.views, np.arange(len(self.names)))

    def run(self, on_fold: Callable[[], object]) -> Outcome:
        for fold in self.task.split.folds:
            self._run_fold(fold)
            on_fold()
        return self.outcome

    def _load_features(self) -> Array | None:
        keys = self.task.scan.digests.tolist()
        stored = [source.job.store.read(keys) for source in self.row.sources if source.job]
        if not stored:
            return None
        ends = np.cumsum([0] + [each.values.shape[2] for each in stored]).tolist()
        self.columns = list(map(slice, ends, ends[1:]))
        own, shared = np.transpose([each.seconds.sum(axis=0) for each in stored])
        self.outcome.seconds["features"] = float(own.sum() + shared.max())  # a+b decodes once
        self.outcome.feature_hardware = sorted({name for each in stored for name in each.hardware})
        return np.concatenate([each.values for each in stored], axis=2) if stored[1:] else stored[0].values

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.outcome.seconds[name] += time.perf_counter() - began

    def _run_fold(self, fold: Fold) -> None:
        recipe, seed = self.recipe, self.task.seed
        n_train = int((self.labels[fold.train] >= 0).sum()) if recipe.strategy else len(fold.train)
        details = {"fold": fold.name, "n_train": n_train}
        correctors = [use.make() for use in recipe.correctors]
        aggregator = recipe.aggregator.make() if recipe.aggregator else None
        folder = self.folder / str(self.task.split.folds.index(fold))

        model = None
        if recipe.strategy:
            with self._phase("fit"):
                model = self._fit(fold.train, fold.held_out.get("val"), folder, details)
        with self._phase("predict"):
            parts = {split: self._predict(model, rows) for split, rows in fold.held_out.items()}
        # What the later stages learn from: predictions for patches that the model did not train on.
        rows = fold.held_out["val"] if model and "val" in parts else fold.train
        if any(hasattr(stage, "fit") for stage in [*correctors, aggregator]):
            with self._phase("fit"):
                parts["fit"] = parts["val"] if rows is not fold.train else self._out_of_fold(rows, folder)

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
                details |= _details(use.record.name, corrector)
        if aggregator:
            with self._phase("aggregate"):
                scorer = SlideScorer(aggregator, recipe.recipe.aggregator, self.task.samples.slide_labels)
                if hasattr(aggregator, "fit"):
                    scorer.fit(parts["fit"], self.task.split.units[rows], seed)
                self.outcome.slides += [
                    scorer.predict(parts[split], split, fold.name) for split in fold.held_out
                ]
                details |= _details("aggregator", aggregator)
        if model:
            for split, rows in fold.held_out.items():
                self.outcome.patches.append(
                    prediction_table(parts[split], self.names[rows], split, fold.name)
                )
        self.outcome.fits.append(details)

    def _inner_folds(self, rows: Array) -> InnerFolds:
        return inner_folds(self.task.split.units[rows], self.labels[rows], self.task.seed)

    def _fit(self, rows: Array, validation: Array | None, folder: Path, details: dict[str, Any]) -> Any:
        assert self.recipe.strategy
        rows = rows[self.labels[rows] >= 0]
        held = None if validation is None else validation[self.labels[validation] >= 0]
        patches, labels, inner = self.patches.at(rows), self.labels[rows], self._inner_folds(rows)

        def fit_head(features: Array) -> HeadChain:
            sites = patches.table["site"].to_numpy() if "site" in patches.table else None
            own = self.columns and self.columns[-1].stop == features.shape[1]
            columns = self.columns if own else [slice(0, features.shape[1])]
            head = HeadChain(self.recipe.heads, self.classes, self.task.seed)
            head.fit(features, labels, inner, columns, sites=sites, groups=self.task.split.units[rows])
            details.update(_details("head", head))
            return head

        val = (self.patches.at(held), self.labels[held]) if held is not None and len(held) else None
        model = self.recipe.strategy.make()
        model.fit(
            Training(
                patches,
                labels.copy(),
                self.classes,
                inner,
                val,
                self.task.seed,
                folder,
                fit_head,
                self._networks,
            )
        )
        details.update(_details("strategy", model))
        return model

    def _networks(self) -> list[Any]:
        from histozoo.engine.networks import build

        return [build(source.blueprint) for source in self.row.sources if source.blueprint]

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

    def _out_of_fold(self, rows: Array, folder: Path) -> Predictions:
        whole = self._predict(None, rows)
        if not self.recipe.strategy:
            return whole
        if not (inner := self._inner_folds(rows)):
            raise InputError(
                "A fitted corrector or aggregator needs a val split, or more groups to train on."
            )
        probabilities, predicted = np.empty((len(rows), len(self.classes))), whole.predicted.copy()
        for number, (fit, check) in enumerate(inner):
            part = self._predict(self._fit(rows[fit], None, folder / f"inner-{number}", {}), rows[check])
            probabilities[check], predicted[check] = part.probabilities, part.predicted
        return replace(whole, classes=self.classes, probabilities=probabilities, predicted=predicted)


def _details(name: str, fitted: Any) -> dict[str, Any]:
    return {name: details} if (details := getattr(fitted, "details_", None)) else {}
