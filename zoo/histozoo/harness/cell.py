"""Run one row: strategy, correctors and aggregator, fold by fold. Nothing fitted sees a test label."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Predictions, Training, offer
from histozoo.api.errors import InputError
from histozoo.data.folds import hold_out, inner_folds
from histozoo.data.order import find_ranks
from histozoo.data.samples import positions
from histozoo.data.splits import Fold
from histozoo.harness.heads import HeadChain
from histozoo.harness.lineage import inherited, seen_in, unexposed
from histozoo.harness.patches import Subset
from histozoo.harness.plan import Row
from histozoo.harness.predictions import apply_corrector, checked, take, widen
from histozoo.harness.slides import SlideScorer
from histozoo.report.predictions import prediction_table
from histozoo.training.saved import FOLDER, Saved, Seen

WORK = "work"


@dataclass
class Outcome:
    patches: list[pd.DataFrame] = field(default_factory=list)
    slides: list[pd.DataFrame] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    fits: list[dict[str, Any]] = field(default_factory=list)
    hardware: list[str] = field(default_factory=list)
    """Where features were computed, and the GPU that trained."""
    notes: list[str] = field(default_factory=list)


class Cell:
    def __init__(self, row: Row, folder: Path, features: Sequence[Array] | None = None) -> None:
        """`folder` is the row's own. `features`, one block a backbone, stand in for the cache's."""
        self.row, self.task, self.recipe, self.folder = row, row.task, row.recipe, folder
        samples, untrained = row.task.samples, row.task.suite.record.untrained
        self.classes = tuple(name for name in samples.classes if name not in untrained)
        self.names = samples.column("label")
        self.labels = positions(self.names, self.classes)  # -1: not for training
        self.outcome = Outcome()
        self.outcome.seconds["read"] = row.task.scan.seconds
        blocks = self._cached_features() if features is None else features
        ends = np.cumsum([0] + [block.shape[2] for block in blocks]).tolist()
        self.columns = list(map(slice, ends, ends[1:]))
        joined = np.concatenate(blocks, axis=2) if blocks[1:] else next(iter(blocks), None)
        self.patches = Subset(samples, joined, row.views, np.arange(len(self.names)))
        self.outcome.hardware += [row.setup.gpu] if row.setup and row.setup.gpu else []
        self.inherited = {
            fold.name: inherited(row.weights_files, self.task, fold, self.outcome.notes)
            for fold in self.task.split.folds
            if row.weights_files
        }

    def run(self, on_fold: Callable[[], object]) -> Outcome:
        if self.row.setup:  # the first row to train would otherwise be charged for the imports
            import histozoo.training.trainer  # noqa: F401
            from histozoo.engine.networks import loader_for

            for blueprint in filter(None, (source.blueprint for source in self.row.sources)):
                loader_for(blueprint)
        for fold in self.task.split.folds:
            self._run_fold(fold)
            on_fold()
        return self.outcome

    def _cached_features(self) -> list[Array]:
        keys = self.task.scan.digests.tolist()
        if stored := [source.job.store.read(keys) for source in self.row.sources if source.job]:
            own, shared = np.transpose([each.seconds.sum(axis=0) for each in stored])
            self.outcome.seconds["features"] = float(own.sum() + shared.max())  # a+b decodes once
            self.outcome.hardware += sorted({name for each in stored for name in each.hardware})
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
                model, fitted = self.fit(fold)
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

    def fit(self, fold: Fold, kind: Any = None, inner: int | None = None) -> tuple[Any, dict[str, Any]]:
        """The fitted strategy, and what to record of it. `kind` replaces the trainer's class."""
        assert self.recipe.strategy
        samples, seed, details = self.task.samples, self.task.seed, dict[str, Any]()
        held = fold.held_out.get("val", fold.train[:0]) if inner is None else fold.train[:0]
        rows, held = (each[self.labels[each] >= 0] for each in (fold.train, held))
        patches, labels, units = self.patches.at(rows), self.labels[rows], self.task.split.units[rows]
        folds = inner_folds(units, labels, seed)

        def fit_head(features: Array) -> HeadChain:
            sites = patches.table["site"].to_numpy() if "site" in patches.table else None
            columns, names = self.columns, [use.record.name for use in self.recipe.backbones]
            if not columns or columns[-1].stop != features.shape[1]:
                columns, names = [slice(0, features.shape[1])], ["+".join(names)]
            ranks = samples.ranks or find_ranks(self.classes, (), samples.source)
            head = HeadChain(self.recipe.heads, self.classes, seed)
            head.fit(features, labels, folds, columns, names, ranks, sites=sites, groups=units)
            details.update(_details("head", head))
            return head

        number = [each.name for each in self.task.split.folds].index(fold.name)
        folder = self.folder / WORK / str(number) / ("" if inner is None else f"inner-{inner}")
        model_file = (self.folder if inner is None else folder) / FOLDER / f"fold-{number}.safetensors"
        trainer = self._trainer(kind, fold, np.concatenate([rows, held]), folder, model_file)
        model = self.recipe.strategy.make()
        model.fit(
            Training(
                patches,
                labels.copy(),
                self.classes,
                folds,
                (self.patches.at(held), self.labels[held]) if len(held) else None,
                seed,
                folder,
                fit_head,
                self._networks,
                partial(hold_out, units, labels, seed),
                trainer,
            )
        )
        if trainer and trainer.records:
            details["training"] = trainer.records
            self.outcome.seconds["fit"] += trainer.earlier_seconds
        return model, details | _details("strategy", model)

    def _trainer(self, kind: Any, fold: Fold, rows: Array, folder: Path, model_file: Path) -> Any:
        if not self.row.setup:
            return None
        from histozoo.training.trainer import FoldTrainer

        seen = seen_in(self.task, rows) | self.inherited.get(fold.name, Seen())
        saved = Saved(model_file, self.classes, tuple(use.record.name for use in self.recipe.backbones), seen)
        choose = partial(unexposed, task=self.task, fold=fold, notes=self.outcome.notes)
        return (kind or FoldTrainer)(self.row.setup, self.task.seed, folder, saved, choose)

    def _networks(self, pretrained: bool = True) -> list[Any]:
        from histozoo.engine.networks import build

        seed = None if pretrained else self.task.seed
        return [build(source.blueprint, seed) for source in self.row.sources if source.blueprint]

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
            model, _ = self.fit(replace(fold, train=rows[fit]), inner=number)
            part = self._predict(model, rows[check])
            probabilities[check], predicted[check] = part.probabilities, part.predicted
        return replace(whole, classes=self.classes, probabilities=probabilities, predicted=predicted)


def _details(name: str, fitted: Any) -> dict[str, Any]:
    return {name: details} if (details := getattr(fitted, "details_", None)) else {}
