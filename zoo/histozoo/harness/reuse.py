"""Patch predictions that come from finished rows, so that nothing is trained twice."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.contracts import Predictions
from histozoo.api.errors import InputError
from histozoo.data.splits import Fold
from histozoo.engine.extract import extract
from histozoo.harness.fitter import WORK, details_of
from histozoo.harness.patches import Pixels, Subset
from histozoo.harness.plan import Row
from histozoo.harness.predictions import combine
from histozoo.harness.predictor import Inputs, Origin, Predicted, Predictor, read_inputs
from histozoo.report.gallery import EXPLAINED, FOLDER
from histozoo.report.predictions import read_predictions
from histozoo.report.results import PREDICTIONS, RESULT, is_finished, read_result


def is_stored(row: Row, out: Path) -> bool:
    return bool(row.plain and is_finished(out, row.plain.id))


def open_predictor(row: Row, out: Path, inputs: Callable[[], Inputs]) -> Predictor:
    folder = out / "results" / row.id
    if row.members:
        for member in row.members:
            if not is_finished(out, member.id):
                raise InputError(f"Its member {member.recipe.recipe} did not finish.")
        return Ensemble(row, folder, [Stored(member, folder.parent, folder) for member in row.members])
    if row.plain and is_stored(row, out):
        return Stored(row.plain, folder.parent, folder)
    return Predictor(row, folder, inputs)


class Stored(Predictor):
    """It fits only what a row does not keep: the inner folds, for a fitted corrector or aggregator."""

    def __init__(self, row: Row, results: Path, scratch: Path) -> None:
        super().__init__(row, scratch / WORK / row.id, cache(partial(_extracted, row)))
        self.home = results / row.id
        self._result = read_result(self.home / RESULT)
        self._fits = {(fit["fold"], fit["draw"]): fit for fit in self._result["fits"]}
        picture = self.home / FOLDER / EXPLAINED
        self.explained = picture.read_bytes() if picture.exists() else None

    @cached_property
    def _parts(self) -> dict[Any, Any]:
        table = read_predictions(self.home / PREDICTIONS[self._result["level"]])
        return dict(list(table.set_index("id").groupby(["fold", "draw", "split"])))

    def origin(self, row: Row) -> Origin:
        result = self._result
        seconds = {phase: own for phase, own in result["seconds"].items() if phase != "read"}
        notes = [note.replace(f"Row {self.row.id}:", f"Row {row.id}:") for note in result["notes"]]
        return Origin(seconds, result["hardware"]["features"], notes, result["backbones"])

    def fit_together(self, folds: Sequence[Fold]) -> None:
        """They are read, not fitted."""

    def held_out(self, fold: Fold) -> Predicted:
        classes, parts = self.row.task.trained, {}
        for split, rows in fold.held_out.items():
            table = Subset(Pixels(self.row.task.samples, None), (), rows).table
            try:
                own = self._parts[fold.name, fold.draw, split].loc[table["id"]]
                chances = own[[f"p_{name}" for name in classes]].to_numpy()
                predicted = own["predicted"].to_numpy(object)
            except KeyError:
                raise InputError(
                    f"{self.home}: its predictions have been edited. Delete that folder and run again."
                ) from None
            parts[split] = Predictions(table, classes, chances, predicted, np.full(len(rows), "", object))
        return Predicted(parts, self._fits[fold.name, fold.draw], {})


def _extracted(row: Row) -> Inputs:
    """The cache may have been pruned since the row was run."""
    extract([source.job for source in row.sources if source.job], row.task.scan)
    return read_inputs(row)


class Ensemble(Predictor):
    def __init__(self, row: Row, folder: Path, members: Sequence[Predictor]) -> None:
        super().__init__(row, folder, partial(read_inputs, row))
        self._members = members

    def origin(self, row: Row) -> Origin:
        """Alone, it would have to run all its members. Those with the same features would share them."""
        origins, seconds, paid = [each.origin(each.row) for each in self._members], Counter[str](), set()
        for member, own in zip(row.members, origins, strict=True):
            shared = {"features"} if member.inputs in paid else set()
            seconds.update({phase: each for phase, each in own.seconds.items() if phase not in shared})
            paid.add(member.inputs)
        hardware = sorted({name for own in origins for name in own.hardware})
        listed = ", ".join(member.id for member in row.members)
        note = f"Row {row.id}: made from the rows {listed}, in that order. The seconds include theirs."
        return Origin(dict(seconds), hardware, [note], [each for own in origins for each in own.backbones])

    def held_out(self, fold: Fold) -> Predicted:
        if (key := (fold.name, fold.draw)) not in self._held_out:
            self._held_out[key] = self._combine([member.held_out(fold) for member in self._members])
        return self._held_out[key]

    def out_of_fold(self, fold: Fold) -> Predicted:
        return self._combine([member.out_of_fold(fold) for member in self._members])

    def _combine(self, theirs: list[Predicted]) -> Predicted:
        assert self.row.recipe.strategy
        model, name = self.row.recipe.strategy.make(), self.row.recipe.recipe.strategy
        began = time.perf_counter()
        parts = {
            split: combine(model, name, [each.parts[split] for each in theirs]) for split in theirs[0].parts
        }
        fitting = sum(each.seconds.get("fit", 0) for each in theirs)
        seconds = {"predict": time.perf_counter() - began, "fit": fitting}
        details = {"n_train": theirs[0].details.get("n_train")} | details_of("strategy", model)
        return Predicted(parts, details, seconds)
