"""Fitting and applying an aggregator: from patches to one line a slide."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Predictions, offer
from histozoo.api.errors import InputError, some
from histozoo.data.folds import inner_folds
from histozoo.data.samples import positions
from histozoo.data.splits import Fold
from histozoo.harness.predictions import by_slide, checked, predictions_of, take
from histozoo.report.predictions import prediction_table
from histozoo.training.saved import Saved, Seen

if TYPE_CHECKING:
    from histozoo.harness.plan import Row


Backgrounds = Mapping[str, str | None]
"""The class without a lesion, by level."""


class SlideScorer:
    def __init__(self, aggregator: Any, row: Row, folder: Path, notes: list[str]) -> None:
        """`folder` is for checkpoints."""
        self._aggregator, self._name, self._seed = aggregator, row.recipe.recipe.aggregator, row.task.seed
        self._samples, self._trainer = row.task.samples, None
        self._labels, self._classes = self._samples.slide_labels, self._samples.slide_classes
        if row.setup and row.recipe.aggregator and "trainer" in row.recipe.aggregator.record.needs:
            from histozoo.training.trainer import FoldTrainer

            unsaved = Saved(folder, self._classes, (), Seen())
            self._trainer = FoldTrainer(row.setup, self._seed, folder, unsaved, _no_start, notes, keeps=False)

    def fit(self, patches: Predictions, units: Array) -> list[dict[str, Any]]:
        """Returns the trainer's records."""
        slides = {slide: rows for slide, rows in by_slide(patches.table).items() if slide in self._labels}
        labels = positions([self._labels[slide] for slide in slides], self._classes)
        inner = inner_folds(units[[rows[0] for rows in slides.values()]], labels, self._seed)
        extras = offer(self._aggregator.fit, classes=self._classes, inner_folds=inner, seed=self._seed)
        extras |= offer(self._aggregator.fit, trainer=self._trainer) if self._trainer else {}
        self._aggregator.fit([take(patches, rows) for rows in slides.values()], labels, **extras)
        return self._trainer.records if self._trainer else []

    def predict(self, patches: Predictions, split: str, fold: Fold) -> pd.DataFrame:
        slides = score_slides(self._aggregator, self._name, patches, self._classes, self._samples.backgrounds)
        labels = np.array([self._labels.get(slide, "") for slide in slides.table["id"]], dtype=object)
        return prediction_table(slides, labels, split, fold)

    def attend(self, patches: Predictions) -> pd.DataFrame:
        return patches.table[["slide", "x", "y"]].assign(value=attention_of(self._aggregator, patches))


def score_slides(
    aggregator: Any, name: str, patches: Predictions, classes: tuple[str, ...], backgrounds: Backgrounds
) -> Predictions:
    slides, wants_evidence = by_slide(patches.table), offer(aggregator.aggregate, evidence=None)

    def aggregate(slide: Predictions) -> Any:
        extras = {"evidence": evidence(slide, classes, backgrounds)} if wants_evidence else {}
        scores = aggregator.aggregate(slide, classes, **extras)
        return [scores.get(name, 0) for name in classes] if hasattr(scores, "keys") else scores

    scores = [aggregate(take(patches, rows)) for rows in slides.values()]
    probabilities = checked(scores, (len(slides), len(classes)), name)
    first = patches.table.iloc[[rows[0] for rows in slides.values()]]
    table = first.filter(["group", "site"]).assign(id=list(slides)).reset_index(drop=True)
    return predictions_of(table, classes, (probabilities, probabilities.argmax(axis=1)))


def attention_of(aggregator: Any, patches: Predictions) -> Array:
    """As a share of the highest on each slide."""
    values = np.empty(len(patches.table))
    for rows in by_slide(patches.table).values():
        weights = np.asarray(aggregator.attend(take(patches, rows)), float)
        values[rows] = weights / (weights.max() or 1)
    return values


def evidence(slide: Predictions, classes: tuple[str, ...], backgrounds: Backgrounds) -> dict[str, Array]:
    """For each class of slide but the background, how strongly each patch speaks for it."""
    columns = dict(zip(slide.classes, slide.probabilities.T, strict=True))
    wanted = [name for name in classes if name != backgrounds["slide"]]
    if len(wanted) == 1 and backgrounds["patch"] in columns:
        # Summed, not taken from 1: that would round the smallest chances to a tie.
        return {
            wanted[0]: np.sum([own for name, own in columns.items() if name != backgrounds["patch"]], axis=0)
        }
    if not columns.keys() & set(wanted):
        raise InputError(
            f"The slides' classes ({some(classes)}) are not the patches' "
            f"({some(slide.classes)}). Name them alike, or choose an --aggregator that works on features."
        )
    return {name: columns.get(name, np.zeros(len(slide.table))) for name in wanted}


def _no_start(models: Any) -> Saved:
    raise InputError("An aggregator cannot start from a saved model.")
