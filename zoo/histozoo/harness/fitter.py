"""Fit a row's strategy on one fold, handing it all that it may learn from and nothing else."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.contracts import Array, Training
from histozoo.data.folds import hold_out, inner_folds
from histozoo.data.portions import thin
from histozoo.data.splits import Fold
from histozoo.harness.heads import HeadChain
from histozoo.harness.lineage import exposure, seen_in, unexposed
from histozoo.harness.patches import Pixels, Subset
from histozoo.harness.plan import Row
from histozoo.training.saved import FOLDER, Saved

WORK = "work"


class Fitter:
    def __init__(
        self, row: Row, folder: Path, features: Sequence[Array], pixels: Pixels, trainer_class: Any = None
    ) -> None:
        """`folder` is the row's own. `features` has one (samples, views, width) block a backbone."""
        self.row, self.task, self.folder = row, row.task, folder
        self.classes, self.labels = row.task.trained, row.task.codes
        self.patches = Subset(pixels, features, np.arange(len(self.labels)))
        self.notes: list[str] = []
        self.saved: Saved | None = None
        """What the last fit that was no inner one has learnt from, if it had the trainer."""
        self.earlier_seconds = 0.0
        """Of training that was done before a kill."""
        self.preprocessing: dict[int, dict[str, Any]] = {}
        """Of the networks that a strategy has built, by their place among the backbones."""

        ends = np.cumsum([0] + [block.shape[2] for block in features]).tolist()
        self._columns = [slice(*pair) for pair in pairwise(ends)]
        self._backbones = tuple(use.record.name for use in row.recipe.backbones)
        self._trainer_class: Any = row.trains_strategy and (trainer_class or self._import_trainer())

    def fit(self, fold: Fold, inner: int | None = None) -> tuple[Any, dict[str, Any]]:
        """The fitted strategy and its details. An `inner` fit gets no val split, and is not kept."""
        assert self.row.recipe.strategy
        seed, details, notes = self.task.seed, dict[str, Any](), list[str]()
        held = fold.held_out.get("val", fold.train[:0]) if inner is None else fold.train[:0]
        rows, held = (self.learnt_from(each) for each in (fold.train, held))
        patches, labels, units = self.patches.at(rows), self.labels[rows], self.task.split.units[rows]
        folds = inner_folds(units, labels, seed)

        def fit_head(features: Array) -> HeadChain:
            sites = patches.table["site"].to_numpy() if "site" in patches.table else None
            columns, names = self._columns, self._backbones
            if not columns or columns[-1].stop != features.shape[1]:
                columns, names = [slice(0, features.shape[1])], ("+".join(names),)
            head = HeadChain(self.row.recipe.heads, self.classes, seed)
            head.fit(features, labels, folds, columns, names, self.task.ranks, sites=sites, groups=units)
            details.update(details_of("head", head))
            if how := head.details_.get("approximation"):
                notes.append(f"with so many patches, its head is an approximation ({how}).")
            return head

        folder = work_folder(self.row, self.folder, fold, "" if inner is None else f"inner-{inner}")
        keeps = inner is None and self.row.portion.is_whole
        seen = np.r_[rows, held]
        trainer = self._trainer(fold, seen, folder, notes, keeps) if self._trainer_class else None
        model = self.row.recipe.strategy.make()
        model.fit(
            Training(
                patches=patches,
                labels=labels.copy(),
                classes=self.classes,
                inner_folds=folds,
                validation=(self.patches.at(held), self.labels[held]) if len(held) else None,
                seed=seed,
                folder=folder,
                fit_head=fit_head,
                networks=self._networks,
                hold_out=partial(hold_out, units, labels, seed),
                trainer=trainer,
                notes=notes,
            )
        )
        self.notes += notes
        self.saved = trainer.saved if trainer and inner is None else self.saved
        if trainer and trainer.records:
            details["training"] = trainer.records
            self.earlier_seconds += trainer.earlier_seconds
        return model, details | details_of("strategy", model)

    def learnt_from(self, rows: Array) -> Array:
        return thin(self.task.samples, rows[self.labels[rows] >= 0], self.task.seed)

    def _trainer(self, fold: Fold, rows: Array, folder: Path, notes: list[str], keeps: bool) -> Any:
        """`rows` are all that it will see."""
        task, number = self.task, self.task.fold_number(fold)
        whole = task.split.folds[number]

        def choose(models: Sequence[Saved]) -> Saved:
            start = unexposed(models, task, whole)
            if "val" in whole.held_out and exposure(start.seen, task, whole, whole.held_out["val"]):
                notes.append("its start has seen some of the val split, so only its test scores are fair.")
            return start

        seen = seen_in(task, rows) + self.row.inherited[number]
        targets = self.row.views.chain.targets if self.row.views else {}
        file = self.folder / FOLDER / f"fold-{number}.safetensors"
        saved = Saved(file, self.classes, self._backbones, seen, targets=targets)
        return self._trainer_class(self.row.setup, task.seed, folder, saved, choose, notes, keeps=keeps)

    def _import_trainer(self) -> Any:
        """With the networks' libraries, so that the first row to train is not charged for the imports."""
        from histozoo.engine.networks import loader_for
        from histozoo.training.trainer import FoldTrainer

        for blueprint in filter(None, (source.blueprint for source in self.row.sources)):
            loader_for(blueprint)
        return FoldTrainer

    def _networks(self, pretrained: bool = True) -> list[Any]:
        from histozoo.engine.networks import build

        seed, sources = None if pretrained else self.task.seed, enumerate(self.row.sources)
        built = {at: build(source.blueprint, seed) for at, source in sources if source.blueprint}
        self.preprocessing = {at: network.preprocessing for at, network in built.items()}
        return list(built.values())


def work_folder(row: Row, folder: Path, fold: Fold, part: str) -> Path:
    return folder / WORK / f"{row.task.fold_number(fold)}-{fold.draw}" / part


def details_of(name: str, fitted: Any) -> dict[str, Any]:
    return {name: details} if (details := getattr(fitted, "details_", None)) else {}
