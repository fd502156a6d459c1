"""Fitting and applying an aggregator: from patches to one line a slide."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Predictions, offer
from histozoo.data.folds import inner_folds
from histozoo.data.samples import class_order, positions
from histozoo.harness.predictions import by_slide, checked, take
from histozoo.report.predictions import prediction_table


class SlideScorer:
    def __init__(self, aggregator: Any, name: str, slide_labels: Mapping[str, str]) -> None:
        self._aggregator, self._name, self._labels = aggregator, name, slide_labels
        self._classes = class_order(slide_labels.values())

    def fit(self, patches: Predictions, units: Array, seed: int) -> None:
        slides = {slide: rows for slide, rows in by_slide(patches.table).items() if slide in self._labels}
        labels = positions([self._labels[slide] for slide in slides], self._classes)
        inner = inner_folds(units[[rows[0] for rows in slides.values()]], labels, seed)
        extras = offer(self._aggregator.fit, classes=self._classes, inner_folds=inner, seed=seed)
        self._aggregator.fit([take(patches, rows) for rows in slides.values()], labels, **extras)

    def predict(self, patches: Predictions, split: str, fold: str) -> pd.DataFrame:
        slides, classes = by_slide(patches.table), self._classes
        scores = [self._aggregator.aggregate(take(patches, rows), classes) for rows in slides.values()]
        scores = [[each[name] for name in classes] if hasattr(each, "keys") else each for each in scores]
        probabilities = checked(scores, (len(slides), len(classes)), self._name)
        first = patches.table.iloc[[rows[0] for rows in slides.values()]]
        table = first.filter(["group", "site"]).assign(id=list(slides)).reset_index(drop=True)
        predicted = np.array(classes, dtype=object)[probabilities.argmax(axis=1)]
        labels = np.array([self._labels.get(slide, "") for slide in slides], dtype=object)
        whole = Predictions(table, classes, probabilities, predicted, np.full(len(slides), "", dtype=object))
        return prediction_table(whole, labels, split, fold)
